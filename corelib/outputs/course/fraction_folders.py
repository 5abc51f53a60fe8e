"""Each fraction's own folder. It appears whole, and is known again by its scan, whatever it is then named."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from corelib import files
from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField
from corelib.geometry.field import inverted
from corelib.geometry.structures import pulled
from corelib.io.course.listing import ListedFraction, digest_of
from corelib.io.course.planning import Planning
from corelib.io.course.screening import content_of
from corelib.io.dicom import objects
from corelib.io.pairs import LoadedImage, LoadedPair, joins_patients
from corelib.io.stored_registration import registration_record_in
from corelib.io.structures import write_structures
from corelib.io.transforms.matrices import write_matrix
from corelib.json_files import read_record, write_record
from corelib.outputs.registration import RegistrationFiles, registration_record
from corelib.progress import Progress, portion
from corelib.radiotherapy.couch import couch_matrix, deformation_mm
from corelib.radiotherapy.delivery import scan_view
from corelib.registration.methods import Method
from corelib.registration.qa.assessing import assess
from corelib.results import names
from corelib.results.folder import ResultFolder
from corelib.results.records import RegistrationRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.quality import QualitySettings

_FORMAT_VERSION = 1
_SET_ASIDE = "unlisted-"


@dataclass(frozen=True)
class Registered:
    """`stamp` is the content of its fraction.json."""

    folder: Path
    record: RegistrationRecord
    stamp: dict[str, Any]


class FractionFolders:
    """`run` tells apart all that was made with another planning CT or other settings."""

    def __init__(self, course: Path, run: str, planning: Planning, method: Method, quality: QualitySettings) -> None:
        self._home, self._planning = course / names.FRACTIONS_FOLDER, planning
        self._run, self._method, self._quality = run, method, quality

    def arrange(self, fractions: Sequence[ListedFraction]) -> list[str]:
        """Give each finished folder the name that its scan now has, and set the others aside. It returns their keys."""
        keys = [digest_of([self._run, self._planning.structures_digest, one.scan.digest()]) for one in fractions]
        wanted = {self._home / one.folder: key for one, key in zip(fractions, keys, strict=True)}
        with files.naming(self._home, "written"):
            files.remove_staging(self._home)
            ours = {folder: stamp for folder in self._home.glob("*") if (stamp := _stamp_in(folder))}
            if foreign := [folder for folder in wanted if folder.exists() and folder not in ours]:
                raise ChronoRegError(f"Its {foreign[0].name} is not a course's own.", "Choose another folder.")
            inputs = {parent for one in fractions for path in one.paths for parent in path.resolve().parents}
            for folder, stamp in ours.items():
                aside = self._aside(stamp["key"])
                if wanted.get(folder) == stamp["key"] or folder == aside:
                    continue
                if folder.resolve() in inputs:
                    raise ChronoRegError(
                        f"Its {folder.name} holds an input, and is out of date.", "Copy that elsewhere."
                    )
                shutil.rmtree(aside, ignore_errors=True)
                folder.rename(aside)
            for folder, key in wanted.items():
                if self._aside(key).exists() and not folder.exists():
                    self._aside(key).rename(folder)
        return keys

    def clear_outdated(self) -> None:
        """What was made with other structures or settings can never be used again."""
        for folder in self._home.glob(f"{_SET_ASIDE}*"):
            if (stamp := _stamp_in(folder)) and stamp["made_with"] != self._made_with:
                shutil.rmtree(folder, ignore_errors=True)

    def finished(self, fraction: ListedFraction) -> Registered | None:
        folder = self._home / fraction.folder
        with suppress(ChronoRegError):
            if (stamp := _stamp_in(folder)) and (folder / names.FIELD_FILE).is_file():
                return Registered(folder, registration_record_in(folder), stamp)
        return None

    def register(self, fraction: ListedFraction, key: str, daily: LoadedImage, progress: Progress) -> Registered:
        folder, planning, quality = self._home / fraction.folder, self._planning, self._quality
        with files.staging(self._home) as draft, collecting_warnings() as warnings:
            place = ResultFolder(made := draft / "fraction", RegistrationRecord)
            drawn = [(structure, None) for structure in planning.structures if structure.coverage]
            pair = LoadedPair(planning.image, daily, joins_patients(planning.image, daily), structures=drawn)
            solution = self._method.solve(pair.images, portion(progress, 0, 0.3), both_ways=quality.consistency)
            written, field = RegistrationFiles(made, solution), solution.result.field
            assessment = assess(solution, quality, portion(progress, 0.3, 0.7), files=written)
            asked = self._method.settings.record() | vars(quality)
            record = registration_record(RegistrationRecord, pair, asked, assessment, warnings=warnings)
            progress(0.7, "Finding the couch shift")
            couch = couch_matrix(planning.image.volume, daily.volume, field)
            write_matrix(couch, made / names.COUCH_FILE)
            progress(0.85, "Propagating the structures")
            stamp = {
                "key": key,
                "made_with": self._made_with,
                "content": content_of(daily.volume),
                "couch_matrix": couch.tolist(),
                "deformation_mm": deformation_mm(planning.image.volume, scan_view(daily.volume), field, couch),
                "volumes_ml": self._propagate(field, daily, record, made),
            }
            record = place.finish(record, written.finish(record, assessment))
            write_record(stamp, made / names.FRACTION_FILE, _FORMAT_VERSION)
            with files.naming(folder, "written"):
                files.move_all([(folder, draft / "incomplete")] * folder.exists() + [(made, folder)])
        return Registered(folder, record, stamp)

    @property
    def _made_with(self) -> str:
        return digest_of([self._run, self._planning.structures_digest])

    def _aside(self, key: str) -> Path:
        return self._home / f"{_SET_ASIDE}{key[:12]}"

    def _propagate(
        self, field: DisplacementField, daily: LoadedImage, record: RegistrationRecord, folder: Path
    ) -> dict[str, float]:
        """Their volumes, by their numbers."""
        if not (stored := self._planning.stored):
            return {}
        back = inverted(field, daily.volume.grid)[0]
        moved = [
            replace(
                own,
                coverage=pulled(own, back),
                points_mm=None if own.points_mm is None else field.to_moving(own.points_mm),
            )
            for own in stored.structures
        ]
        for name in [names.STRUCTURES_FILE, *[names.STRUCTURES_DICOM_FILE] * objects.is_referable(daily.record)]:
            write_structures(replace(stored, structures=moved), back.grid, daily.record, folder / name, record.verdict)
        return {str(own.number): own.millilitres for own in moved}


def _stamp_in(folder: Path) -> dict[str, Any] | None:
    return read_record(path, _FORMAT_VERSION) if (path := folder / names.FRACTION_FILE).is_file() else None
