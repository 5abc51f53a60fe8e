"""A finished result folder, as an object."""

from __future__ import annotations

import csv
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from corelib.api.origins import ImageRecord, remember, stamp_of
from corelib.api.structures import own_grid
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path, reading
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.grid import grid_record
from corelib.geometry.structure_set import Structures, adopt_structures
from corelib.io import read_field, read_volume
from corelib.io.course.listing import Scan, folder_name
from corelib.io.dicom import objects
from corelib.io.stored_registration import finished_record
from corelib.io.structures import SEGMENTATION_SUFFIX, read_structures
from corelib.io.tables.delimited import unescaped
from corelib.results import names
from corelib.results.records import (
    CohortRecord,
    CourseRecord,
    DoseRecord,
    PhasesRecord,
    Record,
    RegistrationRecord,
    SegmentationRecord,
    TrackRecord,
    tracks,
)
from corelib.settings.checking import checked

Content = TypeVar("Content")
_OF_TEXT = {"name", "phase", "fraction", "label", "subject", "structure", "worst_structure", "date", "folder"}

_log = logging.getLogger(__name__)


class _Files(Mapping[str, Content]):
    """Each is read when it is asked for, and not kept."""

    def __init__(self, paths: Mapping[str, Path], read: Callable[[Path], Content]) -> None:
        self._paths, self._read = paths, read

    def __getitem__(self, name: str) -> Content:
        if name not in self:
            raise KeyError(f"There is no {name!r}. There are {', '.join(self) or 'none'}.")
        return self._read(self._paths[name])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"<{', '.join(self)}>"


class Result:
    """A finished result. It prints as the command's summary, and stands for its `folder` wherever a path is taken.

    `verdict` is "good", "check" or "failed", for its `reasons`. `report` is the path of its HTML file, and `record`
    the content of result.json. `volumes`, `structures` and `tables` hold its files, by their names without the ending.
    A table is a dictionary of columns.
    """

    def __init__(self, folder: Path, record: Record) -> None:
        self.folder, self._record, self._stamp = folder.absolute(), record, stamp_of(folder / names.RESULT_FILE)
        self.report, self.record = self.folder / names.REPORT_FILE, record.content()
        self.verdict = record.verdict["grade"] if record.verdict else None
        self.reasons = record.verdict["reasons"] if record.verdict else []
        self.warnings = record.warnings or []

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        warned = [f"Warnings: {len(self.warnings)}; see .warnings."] * bool(self.warnings)
        return "\n".join([*self._record.summary(), *warned, f"Report: {self.report}"])

    @cached_property
    def volumes(self) -> Mapping[str, Volume]:
        paths = self._paths(".nrrd").items()
        return _Files(
            {name: path for name, path in paths if "." not in name and path.name != names.FIELD_FILE}, self._volume
        )

    @cached_property
    def structures(self) -> Mapping[str, Structures]:
        return _Files(self._paths(SEGMENTATION_SUFFIX), self._structures)

    @cached_property
    def tables(self) -> Mapping[str, dict[str, list[Any]]]:
        return _Files(self._paths(".csv"), self._table)

    def _paths(self, ending: str) -> dict[str, Path]:
        return {path.name.removesuffix(ending): path for path in sorted(self.folder.glob(f"*{ending}"))}

    def _current(self, path: Path) -> Path:
        """A course goes on in its folder, and its new doses must not pass for those of this summary."""
        if stamp_of(self.folder / names.RESULT_FILE) != self._stamp:
            raise ChronoRegError(f"{self.folder}: It has changed since.", "Open it again with corelib.read_result.")
        return path

    def _scan(self, path: Path) -> ImageRecord:
        """That which a file lies on. Only a registration's structures lie on its moving image."""
        if not isinstance(self._record, RegistrationRecord):
            return {}
        return self._record.inputs["moving" if path.name == names.STRUCTURES_FILE else "fixed"]

    def _volume(self, path: Path) -> Volume:
        volume = read_volume(self._current(path))
        remember(volume, image=self._scan(path), verdict=self._record.verdict, **self._dose_facts(path, volume))
        return volume

    def _dose_facts(self, path: Path, volume: Volume) -> dict[str, Any]:
        """Its RTDOSE's header says which plan it is of, and whether it is an EQD2."""
        if not (twin := path.with_suffix(".dcm")).is_file():
            return {}
        with reading(twin):
            header = objects.read_object(twin, "RTDOSE")
        header.pop("PixelData", None)
        return {"header": header}

    def _structures(self, path: Path) -> Structures:
        scan = self._scan(self._current(path)) or {"grid": grid_record(own_grid(path))}
        found = read_structures(path, scan, "its image", remedy=None).structures
        remember(structures := adopt_structures(found, Grid(**scan["grid"])), image=scan, verdict=self._record.verdict)
        return structures

    def _table(self, path: Path) -> dict[str, list[Any]]:
        with reading(self._current(path)), path.open(encoding="utf-8-sig", newline="") as file:
            columns = zip(*csv.reader(file), strict=True)
            return {unescaped(name): _column(name, cells) for name, *cells in columns}

    def _inner(self, folders: Mapping[str, Path]) -> Mapping[str, Result]:
        finished = {name: folder for name, folder in folders.items() if (folder / names.RESULT_FILE).is_file()}
        return _Files(finished, lambda folder: result_in(self._current(folder)))


class Study(Result):
    """What `corelib.phases` wrote: the `reference`'s name, each structure's `itv`, and the `phases`."""

    _record: PhasesRecord

    @property
    def reference(self) -> str:
        return self._record.reference

    @cached_property
    def phases(self) -> Mapping[str, Result]:
        """Each is a registration, in which the reference is the fixed image."""
        return self._inner({name: self.folder / name for name in self._record.names})

    @cached_property
    def itv(self) -> Structures | None:
        """None without structures."""
        return self.structures.get(names.ITV_FILE.removesuffix(SEGMENTATION_SUFFIX))

    def _scan(self, path: Path) -> ImageRecord:
        """The mid-position, the average and the MIP are series of their own."""
        own = names.SERIES_FOLDERS.get(path.name.replace(SEGMENTATION_SUFFIX, ".nrrd"))
        if own:
            return Scan(self.folder / own).loaded().record if (self.folder / own).is_dir() else {}
        return _reference_of(self.folder, self.reference)


class Accumulation(Result):
    """What `corelib.accumulate` wrote: the accumulated `dose`, and each structure's `figures`, such as "d95"."""

    _record: DoseRecord | CourseRecord

    @cached_property
    def dose(self) -> Volume:
        return self._volume(self.folder / names.DOSE_FILE)

    @property
    def figures(self) -> dict[str, dict[str, Any]]:
        return {row["name"]: row for row in self._record.structures}

    def _scan(self, path: Path) -> ImageRecord:
        return _reference_of(Path(self.record["inputs"]["study"]), self.record["reference"])


class Course(Accumulation):
    """What `corelib.course` wrote: also the `eqd2`, the result of each of the `fractions`, and those `left_out`."""

    _record: CourseRecord

    @cached_property
    def eqd2(self) -> Volume:
        return self._volume(self.folder / names.EQD2_FILE)

    @cached_property
    def fractions(self) -> Mapping[str, Result]:
        """Each is a registration, in which the planning CT is the fixed image."""
        parent = self.folder / names.FRACTIONS_FOLDER
        return self._inner({row["name"]: parent / folder_name(row["name"]) for row in self._record.fractions})

    @property
    def left_out(self) -> dict[str, str]:
        """Why each of them is not in the sum."""
        return {row["name"]: row["problem"] for row in self._record.fractions if row["problem"]}

    def _scan(self, path: Path) -> ImageRecord:
        return self._record.inputs["planning"]

    def _dose_facts(self, path: Path, volume: Volume) -> dict[str, Any]:
        if path.name not in (names.DOSE_FILE, names.EQD2_FILE):
            return {}
        count = self._record.summed_fractions + self._record.earlier_fractions
        unknown = (volume.array == 0) & (read_volume(self.folder / names.COVERAGE_FILE).array < count)
        return super()._dose_facts(path, volume) | {"unknown": unknown}


class VisitChange:
    """From the first visit to a later one. Its maps lie on the first image's grid, and are read when asked for."""

    def __init__(self, tracking: Tracking, row: Mapping[str, Any]) -> None:
        self._tracking, self.visit, self.days, self.overall = tracking, row["visit"], row["days"], row["overall"]

    def __repr__(self) -> str:
        return f"VisitChange(visit={self.visit})"

    @property
    def growth(self) -> Volume:
        """Local volume, later over first."""
        return self._map(names.GROWTH)

    @property
    def aligned(self) -> Volume:
        return self._map(names.ALIGNED)

    @property
    def difference(self) -> Volume:
        return self._map(names.DIFFERENCE)

    @property
    def findings(self) -> Volume:
        """1 is new, 2 gone, 3 grown and 4 shrunk."""
        return self._map(names.FINDINGS)

    @property
    def field(self) -> DisplacementField:
        """The first image is its fixed one."""
        return read_field(self._tracking._current(self._tracking.folder / names.visit_file(names.FIELD, self.visit)))

    def _map(self, kind: str) -> Volume:
        return self._tracking._volume(self._tracking.folder / names.visit_file(kind, self.visit))


class Tracking(Result):
    """What `corelib.track` found in one patient: the `changes`, the `findings`, and each structure's `figures`."""

    _record: TrackRecord

    @property
    def changes(self) -> dict[int, VisitChange]:
        """By the later visit's number, from 2."""
        return {row["visit"]: VisitChange(self, row) for row in self._record.visits[1:]}

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The rows of findings.csv."""
        table = self.tables[Path(names.FINDINGS_FILE).stem]
        rows = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
        return [row | {name: int(row[name]) for name in ("visit", "finding")} for row in rows]

    @property
    def figures(self) -> dict[str, list[dict[str, Any]]]:
        """By each structure's name, a row for each visit."""
        return self._record.courses

    def _paths(self, ending: str) -> dict[str, Path]:
        return {name: path for name, path in super()._paths(ending).items() if not name.startswith(names.FIELD)}

    def _scan(self, path: Path) -> ImageRecord:
        return self._record.inputs["images"][0]


class CohortTracking(Result):
    """What `corelib.track` found in a cohort: its one `table`, the finished `subjects`, and those that `failed`."""

    _record: CohortRecord

    @property
    def table(self) -> dict[str, list[Any]]:
        """A dictionary of columns, as `pandas.DataFrame` takes it."""
        return self.tables[Path(names.SUMMARY_FILE).stem]

    @cached_property
    def subjects(self) -> Mapping[str, Result]:
        return self._inner(
            {row["subject"]: self.folder / row["folder"] for row in self._record.subjects if row["folder"]}
        )

    @property
    def failed(self) -> dict[str, str]:
        """Why, by subject."""
        return {row["subject"]: row["error"] for row in self._record.subjects if row["status"] == tracks.FAILED}


class Segmentation(Result):
    """What `corelib.segment` wrote: the `labels`, their `segments` by name, and each structure's `figures`."""

    _record: SegmentationRecord

    @property
    def labels(self) -> Volume:
        return self._volume(self.folder / names.LABELS_FILE)

    @property
    def segments(self) -> Structures:
        """Unlike in the label map, they may overlap."""
        return self._structures(self.folder / names.STRUCTURES_FILE)

    @property
    def disagreement(self) -> Volume:
        """The part of the atlases that label each voxel otherwise."""
        return self._volume(self.folder / names.DISAGREEMENT_FILE)

    @property
    def figures(self) -> dict[str, dict[str, Any]]:
        return {row["name"]: row for row in self._record.structures}

    @property
    def left_out(self) -> dict[str, str]:
        """Why, by atlas."""
        return {row["subject"]: row["problem"] for row in self._record.with_status(tracks.LEFT_OUT)}

    def _scan(self, path: Path) -> ImageRecord:
        return self._record.inputs["image"]


@checked
def read_result(folder: AnyPath) -> Result:
    """Open any finished result folder, from Python, the command line or Slicer.

    Those of `phases`, `accumulate` and `course` come as a `Study`, an `Accumulation` and a `Course`.

        print(corelib.read_result("course"))
    """
    if isinstance(result := result_in(checked_path(folder)), Course) and result.left_out:
        _log.warning("These fractions are not in the sum: %s.", ", ".join(result.left_out))
    return result


def result_in(folder: Path) -> Result:
    record = finished_record(folder, "result")
    kinds: dict[type[Record], type[Result]] = {PhasesRecord: Study, DoseRecord: Accumulation, CourseRecord: Course}
    kinds |= {TrackRecord: Tracking, CohortRecord: CohortTracking, SegmentationRecord: Segmentation}
    return kinds.get(type(record), Result)(folder, record)


def _reference_of(study: Path, name: str) -> ImageRecord:
    """Empty where the study is gone."""
    with suppress(ChronoRegError):
        return finished_record(study / name, "phase").inputs["fixed"]
    return {}


def _column(name: str, cells: list[str]) -> list[Any]:
    """Numbers where all cells are; a name stays text, even if it is 007. An empty cell is None."""
    with suppress(ValueError):
        if name not in _OF_TEXT:
            return [float(cell) if cell else None for cell in cells]
    return [unescaped(cell) or None for cell in cells]
