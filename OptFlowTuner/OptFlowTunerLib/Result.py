"""The nodes of a finished job."""

from dataclasses import dataclass, fields
from typing import Any

import slicer

from corelib.jobs.summaries import summary_lines
from corelib.slicer_host.state import store_node, store_value, stored_value


@dataclass(frozen=True, kw_only=True)
class OptFlowResult:
    """`record` is the content of result.json. A node is None where there is none, or where it was deleted."""

    record: dict[str, Any]
    transform: Any
    warped: Any
    jacobian: Any
    landmarkErrors: Any
    trials: Any
    convergence: Any
    report: Any

    @property
    def summary(self) -> str:
        return "\n".join([*summary_lines(self.record), *(f"Warning: {text}" for text in self.record["warnings"])])


_NODES = [field.name for field in fields(OptFlowResult) if field.name != "record"]


def storeResult(state: Any, result: OptFlowResult) -> None:
    with slicer.util.NodeModify(state):
        store_value(state, "result.record", result.record)
        for name in _NODES:
            store_node(state, f"result.{name}", getattr(result, name))


def storedResult(state: Any) -> OptFlowResult | None:
    record = stored_value(state, "result.record", None)
    return record and OptFlowResult(
        record=record, **{name: state.GetNodeReference(f"result.{name}") for name in _NODES}
    )
