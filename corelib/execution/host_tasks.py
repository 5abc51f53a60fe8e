"""Tasks that only a host has, because they begin with what is in its scene. They are made of the command's."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corelib.results.records import Record

HOST_TASKS = {
    "propagate": "corelib.jobs.map_nodes:propagate_nodes",
    "accumulate-nodes": "corelib.jobs.map_nodes:accumulate_nodes",
    "export-dicom": "corelib.jobs.export_nodes:export_nodes",
}


@dataclass(frozen=True, kw_only=True)
class HostRecord(Record):
    """It is never a result.json. `done` are sentences."""

    task = "host"

    done: list[str]

    def _lines(self) -> Iterator[str]:
        yield from self.done


@dataclass(frozen=True)
class SceneScan:
    """`series` has the files that it was loaded from, if any. `patient` has tags by their keywords."""

    volume: Path
    series: Path | None
    patient: dict[str, str]


@dataclass(frozen=True)
class SceneObject:
    """Structures, a dose, an image or a registration, `on` a scan or an earlier image. `tags` are DICOM's JSON.

    `label` tells it from others in a planning system's list.
    """

    name: str
    kind: str
    path: Path
    on: str
    label: str = ""
    tags: dict[str, Any] = field(default_factory=dict)
