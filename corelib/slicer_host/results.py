"""The nodes of a finished job, and their place in the parameter node."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import slicer

from corelib.results.records import record_of
from corelib.results.verdict import Verdict
from corelib.slicer_host.state import store_node, store_value, stored_value


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """`record` is the content of result.json. A node is None where there is none, or where it was deleted."""

    _PREFIX: ClassVar[str]
    _VALUES: ClassVar[tuple[str, ...]] = ("record",)

    record: dict[str, Any]
    report: Any

    @property
    def summary(self) -> str:
        return "\n".join([*record_of(self.record).summary(), *(f"Warning: {text}" for text in self.record["warnings"])])

    @property
    def verdict(self) -> Verdict | None:
        return self.record.get("verdict")

    def store(self, state: Any) -> None:
        with slicer.util.NodeModify(state):
            for name, value in vars(self).items():
                (store_value if name in self._VALUES else store_node)(state, f"{self._PREFIX}.{name}", value)

    @classmethod
    def stored(cls, state: Any) -> Self | None:
        def content(name: str) -> Any:
            key = f"{cls._PREFIX}.{name}"
            return stored_value(state, key, None) if name in cls._VALUES else state.GetNodeReference(key)

        return cls(**{field.name: content(field.name) for field in fields(cls)}) if content("record") else None


@dataclass(frozen=True, kw_only=True)
class PairResult(JobResult):
    """`fixed` is the user's own node. `places` is a point list."""

    _PREFIX = "result"

    fixed: Any
    transform: Any
    warped: Any
    jacobian: Any
    uncertainty: Any
    places: Any
    landmarkErrors: Any  # noqa: N815
    trials: Any
    convergence: Any


@dataclass(frozen=True, kw_only=True)
class SequenceResult(JobResult):
    """`transforms` is a sequence. `transform` shows it, and follows the volumes' browser."""

    _PREFIX = "phases"

    transforms: Any
    transform: Any
    ventilation: Any
    phases: Any
    motion: Any
    envelopes: Any


@dataclass(frozen=True, kw_only=True)
class TrainingResult(JobResult):
    _PREFIX = "training"
    _VALUES = ("record", "modelFolder")

    modelFolder: str  # noqa: N815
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
