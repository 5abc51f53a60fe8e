"""Bringing a 4D study's fields into the scene, as a sequence of transforms."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import slicer

from corelib.errors import ChronoRegError
from corelib.io import read_field
from corelib.results import names
from corelib.results.records import Block
from corelib.slicer_host.interpolation import keep_linear
from corelib.slicer_host.loaders import DIVERGING, FolderLoader
from corelib.slicer_host.results import SequenceResult
from corelib.slicer_host.sequences import Frames
from corelib.slicer_host.transforms import fill_transform_node, to_world
from corelib.slicer_host.verdicts import mark

_TEXT_COLUMNS = ("name", "worst_structure", "failed_checks", "verdict", "verdict_reasons")


class SequenceLoader(FolderLoader):
    def __init__(self, frames: Frames, folder: Path, state: Callable[[], Any]) -> None:
        super().__init__((frames.sequence or frames.nodes[0]).GetName(), folder, state)
        self._frames, self._to_world = frames, list(map(to_world, frames.nodes))

    def load(self, record: dict[str, Any]) -> SequenceResult:
        phases, browser = record["phases"], self._frames.browser
        reference = [phase["name"] for phase in phases].index(record["reference"])
        shown = browser.GetSelectedItemNumber() if browser else reference
        transforms = self._add("vtkMRMLSequenceNode", "transforms")
        # A reopened sequence's items are of this class, and its browser would replace a node of any other.
        transform = self._add("vtkMRMLTransformNode", "transform")
        self._fill(transform, phases, min(max(shown, 0), len(phases) - 1))
        self._frames.fill(transforms, self._items(phases), transform)
        keep_linear(transforms)
        ventilation = None
        if record["exhale"]:
            ventilation = self._volume(names.VENTILATION_FILE, "ventilation", (-0.5, 0.5), DIVERGING)
        result = SequenceResult(
            record=record,
            transforms=transforms,
            transform=transform,
            ventilation=ventilation,
            phases=self._table(names.PHASES_FILE, "phases", _TEXT_COLUMNS),
            motion=self._table(names.MOTION_FILE, "motion", _TEXT_COLUMNS),
            envelopes=self._itvs(),
            report=self._report(),
        )
        self._mark(result.verdict)
        result.store(self._state())
        return result

    def _fill(self, node: Any, phases: list[Block], number: int) -> None:
        phase = phases[number]
        fill_transform_node(node, read_field(self._folder / phase["name"]), self._to_world[number])
        mark(node, phase.get("verdict"), phase.get("verdict_reasons"))

    def _items(self, phases: list[Block]) -> Iterator[Any]:
        """One at a time, because the sequence copies each."""
        for number in range(len(phases)):
            self._fill(node := slicer.vtkMRMLTransformNode(), phases, number)
            yield node

    def _itvs(self) -> Any:
        if not (path := self._folder / names.ITV_FILE).exists():
            return None
        node, storage = self._add("vtkMRMLSegmentationNode", "envelopes"), slicer.vtkMRMLSegmentationStorageNode()
        storage.SetFileName(str(path))
        if not storage.ReadData(node):
            raise ChronoRegError("Slicer could not read the ITVs.")
        node.CreateDefaultDisplayNodes()
        return node
