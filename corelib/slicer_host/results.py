"""The nodes of a finished job, and their place in the parameter node."""

# ruff: noqa: N802, N815

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import slicer

from corelib.errors import ChronoRegError
from corelib.execution import host_tasks  # noqa: F401 (It adds a kind of record.)
from corelib.results.names import MIP_FILE
from corelib.results.records import record_of
from corelib.results.verdict import Verdict
from corelib.slicer_host.sequences import Frames, frames_of
from corelib.slicer_host.state import store_node, store_value, stored_value


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """`record` is the content of result.json. A node is None where there is none, or where it was deleted."""

    _PREFIX: ClassVar[str]
    _VALUES: ClassVar[tuple[str, ...]] = ("record",)
    _LISTS: ClassVar[tuple[str, ...]] = ()
    """Of nodes."""

    record: dict[str, Any]
    report: Any

    @property
    def summary(self) -> str:
        # A scene has nodes in place of the files that a study's summary lists.
        lines = [line for line in record_of(self.record).summary() if MIP_FILE not in line]
        return "\n".join([*lines, *(f"Warning: {text}" for text in self.record["warnings"])])

    @property
    def verdict(self) -> Verdict | None:
        return self.record.get("verdict")

    def store(self, state: Any) -> None:
        with slicer.util.NodeModify(state):
            for name, value in vars(self).items():
                key = f"{self._PREFIX}.{name}"
                if name in self._LISTS:
                    store_value(state, key, len(value))
                    for number, node in enumerate(value):
                        store_node(state, f"{key}.{number}", node)
                else:
                    (store_value if name in self._VALUES else store_node)(state, key, value)

    @classmethod
    def stored(cls, state: Any) -> Self | None:
        def content(name: str) -> Any:
            key = f"{cls._PREFIX}.{name}"
            if name in cls._LISTS:
                return [state.GetNodeReference(f"{key}.{number}") for number in range(stored_value(state, key, 0))]
            return stored_value(state, key, None) if name in cls._VALUES else state.GetNodeReference(key)

        return cls(**{field.name: content(field.name) for field in fields(cls)}) if content("record") else None


@dataclass(frozen=True, kw_only=True)
class PairResult(JobResult):
    """`fixed` and `moving` are the user's own nodes. `places` is a point list.

    `_placement` says where those volumes and the transform were, so that a later change to them is noticed.
    """

    _PREFIX = "result"
    _VALUES = ("record", "_placement")

    _placement: dict[str, Any] | None
    fixed: Any
    moving: Any
    checks: Any
    transform: Any
    warped: Any
    jacobian: Any
    uncertainty: Any
    places: Any
    landmarkErrors: Any
    trials: Any
    convergence: Any


@dataclass(frozen=True, kw_only=True)
class SequenceResult(JobResult):
    """`transforms`, `uncertainties` and `phaseStructures` are sequences. `transform`, `uncertainty` and
    `shownStructures` show them, and follow the volumes' browser.

    `sequence` or `volumes`, and `structures`, are the user's own nodes. `_placement` has each phase's record too.
    """

    _PREFIX = "phases"
    _VALUES = ("record", "_placement")
    _LISTS = ("volumes",)

    _placement: dict[str, Any] | None
    sequence: Any
    volumes: list[Any]
    structures: Any
    transforms: Any
    transform: Any
    uncertainties: Any
    uncertainty: Any
    ventilation: Any
    phases: Any
    motion: Any
    envelopes: Any
    phaseStructures: Any
    shownStructures: Any
    midPosition: Any
    midPositionStructures: Any
    average: Any
    mip: Any

    @property
    def reference(self) -> int:
        """Its place among the phases."""
        return [phase["name"] for phase in self.record["phases"]].index(self.record["reference"])

    @property
    def frames(self) -> Frames:
        if not self._placement:
            raise ChronoRegError(
                "This result is of an earlier release, which kept too little of it.", "Register again."
            )
        frames = frames_of(self.sequence or list(filter(None, self.volumes)))
        if frames.indices != self._placement["indices"]:
            raise ChronoRegError("The phases' volumes have been deleted or added to.", "Register them again.")
        return frames


@dataclass(frozen=True, kw_only=True)
class PlacedResult(JobResult):
    """What lies on the user's node `image`: a volume, or a sequence of which `_placement` names a frame."""

    _VALUES = ("record", "_placement")

    _placement: dict[str, Any]
    image: Any
    dose: Any

    def _scan(self) -> Any:
        is_sequence = isinstance(self.image, slicer.vtkMRMLSequenceNode)
        return self.image.GetNthDataNode(self._placement["frame"]) if is_sequence else self.image


@dataclass(frozen=True, kw_only=True)
class PropagationResult(PlacedResult):
    _PREFIX = "propagation"

    structures: Any


@dataclass(frozen=True, kw_only=True)
class DoseResult(PlacedResult):
    """`dvh` is a chart, and `structureDoses` a table."""

    _PREFIX = "accumulation"

    dvh: Any
    structureDoses: Any


@dataclass(frozen=True, kw_only=True)
class CourseResult(DoseResult):
    """`fractions` is a table, and `dailyStructures` has a segmentation or None for each of its rows.

    `scans` and `doses` are the user's own nodes, where the fractions were given as nodes.
    """

    _PREFIX = "course"
    _LISTS = ("scans", "doses", "dailyStructures")

    scans: list[Any]
    doses: list[Any]
    eqd2: Any
    planned: Any
    eqd2Dvh: Any
    volumes: Any
    fractions: Any
    dailyStructures: list[Any]

    @property
    def leftOut(self) -> dict[str, str]:
        """Why, by each fraction's name."""
        return {row["name"]: row["problem"] for row in self.record["fractions"] if row["problem"]}


@dataclass(frozen=True, kw_only=True)
class ExportResult(JobResult):
    folder: Path


@dataclass(frozen=True, kw_only=True)
class TrainingResult(JobResult):
    _PREFIX = "training"
    _VALUES = ("record", "modelFolder")

    modelFolder: str
    validation: Any
    loss: Any
    test: Any


@dataclass(frozen=True, kw_only=True)
class ComparisonResult(JobResult):
    """`change` is the map of `image`: the last volume, or the one that shows the sequence. `maps` is a sequence."""

    _PREFIX = "comparison"

    image: Any
    change: Any
    maps: Any
    scores: Any
    trajectory: Any


@dataclass(frozen=True, kw_only=True)
class TrackResult(JobResult):
    """Each list has a node for each later visit: `findings` are segmentations, and `places` point lists or None.

    `images` or `sequence` are the user's own nodes, of every visit. `findingsTable` and `volumes` are tables.
    """

    _PREFIX = "tracking"
    _LISTS = ("images", "aligned", "difference", "growth", "transforms", "findings", "places")

    images: list[Any]
    sequence: Any
    aligned: list[Any]
    difference: list[Any]
    growth: list[Any]
    transforms: list[Any]
    findings: list[Any]
    places: list[Any]
    findingsTable: Any
    volumes: Any

    @property
    def summary(self) -> str:
        """Most warnings are reasons of the verdict too."""
        text = "\n".join(record_of(self.record).summary())
        return "\n".join([text, *(f"Warning: {own}" for own in self.record["warnings"] if own not in text)])


@dataclass(frozen=True, kw_only=True)
class SegmentationResult(JobResult):
    """`image` is the user's own node. `volumes` and `atlases` are tables."""

    _PREFIX = "segmentation"

    image: Any
    segmentation: Any
    disagreement: Any
    volumes: Any
    atlases: Any


def require_kind(result: object, kind: Any, maker: str) -> None:
    if not isinstance(result, kind):
        raise ChronoRegError(f"Give the result of {maker}, not {type(result).__name__}.")
