"""A finished registration, as a way from one of its images to the other."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError, OccupiedError
from corelib.files import checked_path, naming, reading
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import field_in_3d, inverted
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.structures import Structure, pulled, share_beyond
from corelib.geometry.volume import adopt_volume
from corelib.io import read_field, read_volume
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord
from corelib.io.structures import ANY_SERIES
from corelib.io.transforms.fields import OTHER_PATIENT_WARNING
from corelib.quality.structures import cut_off
from corelib.radiotherapy.margins import with_margin
from corelib.results.names import FIELD_FILE, RESULT_FILE, UNCERTAINTY_FILE
from corelib.results.passed_verdicts import verdict_lines
from corelib.results.records import Record, RegistrationRecord, TuningRecord, read_result
from corelib.results.verdict import GOOD

_LEAST_VOLUME_KEPT = 0.5
_TOP_FOLDERS = {"tune-lungs": "left or right", "phases": "that of one phase", "batch": "that of one pair"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredRegistration:
    """From the moving image to the fixed one or, with `inverse`, back."""

    record: RegistrationRecord
    field: DisplacementField
    inverse: bool

    @property
    def roles(self) -> tuple[str, str]:
        return ("fixed", "moving") if self.inverse else ("moving", "fixed")

    @property
    def source(self) -> ImageRecord:
        return self.record.inputs[self.roles[0]]

    @property
    def target(self) -> ImageRecord:
        return self.record.inputs[self.roles[1]]

    @property
    def source_name(self) -> str:
        return f"the {self.roles[0]} image"

    @cached_property
    def joins_patients(self) -> bool:
        """An old result does not say, but its series may still be there."""
        return self.record.different_patients or objects.are_different_patients(self.source, self.target)

    @cached_property
    def resampling(self) -> DisplacementField:
        """The field on the target's grid that leads to the source."""
        if not self.inverse:
            return self.field
        inverse, residual = inverted(self.field, Grid(**self.target["grid"]))
        _log.info("The inverse field's residual is %.4f mm mean, %.4f mm largest.", residual.mean_mm, residual.max_mm)
        if residual.unresolved:
            _log.warning("The field has no inverse at %d voxels, where it folds or tears.", residual.unresolved)
        return inverse

    def points(self, points_mm: Doubles) -> Doubles:
        fixed = points_mm if self.inverse else self.field.to_fixed(points_mm)
        if beyond := int((~self.field.grid.contains(fixed)).sum()):
            _log.warning("%d of %d points lie beyond the field, and follow only the start.", beyond, len(fixed))
        if self.inverse:
            return self.field.to_moving(fixed)
        misses = np.linalg.norm(self.field.to_moving(fixed) - points_mm, axis=1)[self.field.grid.contains(fixed)]
        level = logging.WARNING if misses.max(initial=0) > 0.1 * self.field.grid.spacing_mm.min() else logging.INFO
        _log.log(level, "The inverse's residual at the points is at most %.4f mm.", misses.max(initial=0))
        return fixed

    def structures(self, structures: Iterable[Structure]) -> list[Structure]:
        field, moved = field_in_3d(self.resampling), []
        for structure in structures:
            points = None if structure.points_mm is None else self.points(structure.points_mm)
            moved.append(new := replace(structure, coverage=pulled(structure, field), points_mm=points))
            self.warn_if_cut_off(structure)
            if new.millilitres < _LEAST_VOLUME_KEPT * structure.millilitres:
                _log.warning("%r has lost most of its volume.", structure.name)
        return moved

    def margins(self, moved: Iterable[Structure], radius: Volume) -> list[Structure]:
        """Each of those that have a volume, grown by the radius."""
        field = field_in_3d(self.resampling)
        return [with_margin(own, field.grid, radius, field if self.inverse else None) for own in moved if own.coverage]

    def say_verdict(self) -> None:
        """For a command that makes a file, and has no summary for it to head."""
        if verdict := self.record.verdict:
            level = logging.INFO if verdict["grade"] == GOOD else logging.WARNING
            _log.log(level, "%s", "\n".join(verdict_lines(verdict)))

    def warn_if_cut_off(self, structure: Structure) -> None:
        field = field_in_3d(self.field)
        mapped = field.to_moving if self.inverse else field.to_fixed
        if concern := cut_off(structure.name, share_beyond(structure, mapped, grid_in_3d(Grid(**self.target["grid"])))):
            _log.warning("%s", concern)

    def remedy(self, any_series: bool) -> str | None:
        """For an object that belongs to another image. None accepts it."""
        other_way = f"If it belongs to the {self.roles[1]} image, {'leave out' if self.inverse else 'pass'} --inverse."
        return None if any_series else f"{other_way} {ANY_SERIES}"


def registration_record_in(folder: Path) -> RegistrationRecord:
    record = finished_record(folder, "registration")
    if not isinstance(record, RegistrationRecord):
        inner = _TOP_FOLDERS.get(record.task)
        remedy = f"Give a folder in it: {inner}." if inner else "Give the folder of a registration."
        raise ChronoRegError(f"{folder}: It holds no field.", remedy)
    return record


def read_registration(folder: Path, *, inverse: bool = False) -> StoredRegistration:
    record = registration_record_in(folder)
    checks = record.quality["checks"] if record.quality else {}
    if failed := [name for name, check in checks.items() if check["status"] == "failed"]:
        _log.warning(
            "The registration in %r failed these checks: %s. See its report.", folder.resolve().name, ", ".join(failed)
        )
    for text in record.warnings or ():
        _log.warning("The registration in %r warned: %s", folder.resolve().name, text)
    if isinstance(record, TuningRecord) and record.lung:
        _log.warning("This field is valid only in the %s lung.", record.lung)
    registration = StoredRegistration(record, read_field(folder / FIELD_FILE), inverse)
    if registration.joins_patients and not record.different_patients:
        _log.warning(OTHER_PATIENT_WARNING)
    return registration


def why_no_radius(folder: Path, record: RegistrationRecord) -> str | None:
    """A sentence, or None where the result has one."""
    if not record.uncertainty:
        return "An earlier release made it."
    if "median_mm" not in record.uncertainty:
        return record.uncertainty["basis"]
    return None if (folder / UNCERTAINTY_FILE).is_file() else f"Its {UNCERTAINTY_FILE} is gone."


def read_radius(folder: Path, record: RegistrationRecord) -> Volume:
    """On the fixed grid, as float32."""
    if reason := why_no_radius(folder, record):
        raise ChronoRegError(
            f"{folder}: It has no uncertainty radius. {reason}", "Register again, or leave out --margin."
        )
    radius = read_volume(path := folder / UNCERTAINTY_FILE)
    if (
        radius.grid != Grid(**record.inputs["fixed"]["grid"])
        or not 0 <= radius.array.min() <= radius.array.max() < np.inf
    ):
        raise ChronoRegError(f"{path}: It is not this result's radius.", "Register again.")
    return adopt_volume(radius.array.astype(np.float32, copy=False), radius.grid)


def check_output(out: Path, result: Path, source: Path, *, overwrite: bool) -> None:
    """For a file that is made of `source` and the registration in the folder `result`."""
    with naming(checked_path(out), "written"):
        if out.resolve() in {source.resolve(), *((result / name).resolve() for name in TuningRecord.FILES)}:
            raise ChronoRegError("It would replace its own input.", "Choose another name.")
        if out.is_dir() and any(out.iterdir()):
            raise ChronoRegError(
                "It is a folder with files.", "Give a file's name or, for a DICOM series, a new folder."
            )
        if out.is_file() and not overwrite:
            raise OccupiedError("It is already there.", "Choose another name.")


def finished_record(folder: Path, kind: str) -> Record:
    with reading(folder):
        if not (folder / RESULT_FILE).is_file():
            raise ChronoRegError(
                f"It has no {RESULT_FILE}, so it is not a finished {kind}.",
                "chronoreg import makes one from another program's field.",
            )
    return read_result(folder)
