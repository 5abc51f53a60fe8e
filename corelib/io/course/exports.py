"""A course as a clinic exports it: scans, doses, plans, structures and online matches, in any folders."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.io.course.listing import ListedFraction, Listing, Scan
from corelib.io.dicom import doses, objects
from corelib.io.dicom.objects import ImageRecord, References
from corelib.io.dicom.reading import series_uids
from corelib.io.dicom.slices import Folder, Slice, scanned
from corelib.io.dicom.structure_sets import structure_references
from corelib.results.names import COURSE_FILE, RESULT_FILE

_A_TABLE = "List the fractions in a table with the columns image and dose."
_FEWEST_SLICES = 4
# Two fractions of one day lie at least six hours apart.
_ONE_SESSION = timedelta(hours=4)

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Series:
    slices: list[Slice]
    record: dict[str, Any]
    when: datetime | None
    doses: list[Path]

    @property
    def title(self) -> str:
        first = self.slices[0]
        return (
            f"{first.text('Modality')} series {first.text('SeriesNumber') or '?'} ({first.text('SeriesDescription')})"
        )


def read_export(folder: Path, planning: ImageRecord) -> Listing:
    """A fraction is each scan that has a dose, and each CT that was made after the planning CT, in their order."""
    with reading(folder):
        found, results = scanned(folder), _result_folders(folder)
        others = {file for file in folder.rglob("*") if file.is_file() and results.isdisjoint(file.parents)}
        others -= {*found.broken, *found.others, *(one.path for slices in found.series.values() for one in slices)}
        files = defaultdict[str, list[Path]](list)
        for file in sorted(file for file in others if not file.name.startswith(".")):
            files[objects.modality_of(file)].append(file)
        if broken := [file.name for file, uid in found.broken.items() if uid not in found.series]:
            raise ChronoRegError(f"The file {broken[0]} is damaged, and may be a fraction's.", "Export it again.")
        own = _Series([], dict(planning), _when(planning), [])
        daily = [
            _Series(slices, record := series_uids(slices), _when(record), [])
            for uid, slices in found.series.items()
            if uid != planning.get("series_uid") and len(slices) >= _FEWEST_SLICES
            if results.isdisjoint(slices[0].path.parents)
        ]
        plans = doses.by_uid([*files["RTPLAN"], *files["RTSTRUCT"]])
        for file, header in _distinct(files["RTDOSE"]):
            if owner := _owner(file, doses.dose_references(header, file.parent, plans), own, daily):
                owner.doses.append(file)
        fractions = list(_fractions(_in_order(_treated(daily, own)), own, files["REG"], found))
        if not fractions:
            raise ChronoRegError("It holds no daily scan in DICOM.", _A_TABLE)
        drawn = [file for file, header in _distinct(files["RTSTRUCT"]) if structure_references(header).is_on(planning)]
    if len(drawn) > 1:
        _log.info("The export holds %d structure sets of the planning CT, so none is taken by itself.", len(drawn))
    return Listing(fractions, drawn[0] if len(drawn) == 1 else None, tuple(own.doses), plans)


def _result_folders(folder: Path) -> set[Path]:
    """An accumulated dose must not pass for a fraction's."""
    return {file.parent for name in (COURSE_FILE, RESULT_FILE) for file in folder.rglob(name)} - {folder}


def _distinct(files: Sequence[Path]) -> Iterator[tuple[Path, Dataset]]:
    """An export often holds one object in several folders."""
    seen = set()
    for file in files:
        with reading(file), objects.parsing():
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            key = header.get("SOPInstanceUID"), file.stat().st_size, header.get("DoseGridScaling")
        if key not in seen and (header.Modality != "RTDOSE" or header.get("Rows")):
            seen.add(key)
            yield file, header


def _when(series: ImageRecord) -> datetime | None:
    names = "Acquisition", "Content", "Series", "Study"
    with suppress(KeyError, OSError, ChronoRegError), objects.parsing():
        tags = [f"{name}{part}" for name in names for part in ("Date", "Time")]
        header = pydicom.dcmread(series["first_file"], specific_tags=tags, force=True)
        for name in names:
            if date := str(header.get(f"{name}Date") or ""):
                time = str(header.get(f"{name}Time") or "").replace(":", "").partition(".")[0]
                return datetime.strptime(date.replace(".", "") + time.ljust(6, "0"), "%Y%m%d%H%M%S")
    return None


def _owner(file: Path, references: References, planning: _Series, daily: Sequence[_Series]) -> _Series | None:
    """By its UIDs; where scans share a frame and those name none, by the folder that it lies in."""
    everyone = [planning, *daily]
    framed = [one for one in everyone if one.record.get("frame_uid") in references.frames]
    framed = [one for one in framed if references.is_on(one.record) is not False]
    if not framed:
        _log.warning("The dose %s belongs to none of the scans, and is left out.", file.name)
        return None
    choices = [one for one in framed if references.is_on(one.record)] or framed
    for parent in file.absolute().parents:
        near = [one for one in choices if parent in Path(one.record["first_file"]).parents]
        if near or len(choices) == 1:
            choices = near or choices
            break
    if len(choices) > 1:
        raise ChronoRegError(
            f"The dose {file.name} could be that of {len(choices)} scans, which share its frame of reference.", _A_TABLE
        )
    return choices[0]


def _treated(daily: Sequence[_Series], planning: _Series) -> list[_Series]:
    """Not the 4DCT, MR or PET that the plan was made on."""

    def is_fraction(series: _Series) -> bool:
        if series.doses:
            return True
        if series.when and planning.when and series.when.date() != planning.when.date():
            return series.record["modality"] == "CT" and series.when > planning.when
        return series.record["modality"] == "CT" and series.record["frame_uid"] != planning.record.get("frame_uid")

    if others := [series.title for series in daily if not is_fraction(series)]:
        _log.warning(
            "These have no dose and are no CT of a later day, so they are not fractions: %s.", "; ".join(others)
        )
    return list(filter(is_fraction, daily))


def _in_order(daily: Sequence[_Series]) -> list[_Series]:
    """A session's scans without a dose count once, by the last, and not at all beside one that has a dose."""
    ordered = sorted(daily, key=lambda series: (series.when or datetime.max, series.record["first_file"]))

    def is_spare(number: int, series: _Series) -> bool:
        return not series.doses and any(
            series.when and other.when and timedelta() < abs(other.when - series.when) < _ONE_SESSION
            and not objects.are_different_patients(series.record, other.record)
            for place, other in enumerate(ordered)
            if other.doses or place > number
        )  # fmt: skip

    if spare := [series for number, series in enumerate(ordered) if is_spare(number, series)]:
        titles = "; ".join(series.title for series in spare)
        _log.warning("These are further scans of a session, and are not counted as fractions: %s.", titles)
    return [series for series in ordered if series not in spare]


def _fractions(
    daily: Sequence[_Series], planning: _Series, matches: Sequence[Path], found: Folder
) -> Iterator[ListedFraction]:
    framed, seen = [(file, _frames_of_match(header)) for file, header in _distinct(matches)], Counter[str]()
    for number, series in enumerate(daily, 1):
        name = f"{series.when:%Y-%m-%d}" if series.when else f"{number:02d}"
        seen[name] += 1
        frames = {series.record["frame_uid"], planning.record.get("frame_uid")}
        own = [file for file, related in framed if len(frames) == 2 and related == frames]
        problem = ""
        if series.when and planning.when and series.when.date() < planning.when.date():
            problem = "It is older than the planning CT. List an earlier course as such, with its fractions."
        try:
            found.require_whole(series.slices)
        except ChronoRegError as error:
            problem = str(error)
        yield ListedFraction(
            name=name if seen[name] == 1 else f"{name}_{seen[name]}",
            scan=Scan(series.slices[0].path.parent, series.record["series_uid"]).found_as(series.slices),
            doses=tuple(series.doses),
            match=own[0] if len(own) == 1 else None,
            problem=problem,
            is_exported=True,
        )


def _frames_of_match(header: Dataset) -> frozenset[str]:
    """Empty for a deformable registration."""
    with objects.parsing():
        entries = header.get("RegistrationSequence") or ()
        return objects.uids_in([header, *entries] if entries else (), "FrameOfReferenceUID")
