"""Bringing a 4D study into the scene: its fields, uncertainty maps and structures as sequences, and its images."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from corelib.geometry import Grid, Volume
from corelib.io import read_field, read_volume
from corelib.json_files import read_record
from corelib.results import names
from corelib.results.records import FORMAT_VERSION, Block
from corelib.slicer_host.interpolation import keep_linear
from corelib.slicer_host.loaders import DIVERGING, FolderLoader, present, read_segmentation, window_of
from corelib.slicer_host.originals import point_at_originals
from corelib.slicer_host.results import SequenceResult
from corelib.slicer_host.sequences import Frames
from corelib.slicer_host.transforms import fill_transform_node, to_world
from corelib.slicer_host.verdicts import mark
from corelib.slicer_host.volumes import corners_of, fill_volume_node

_TEXT_COLUMNS = ("name", "worst_structure", "failed_checks", "verdict", "verdict_reasons")


class SequenceLoader(FolderLoader):
    def __init__(self, frames: Frames, structures: Any, folder: Path, state: Callable[[], Any]) -> None:
        super().__init__((frames.sequence or frames.nodes[0]).GetName(), folder, state, *frames.anchors)
        self._frames, self._structures, self._to_world = frames, structures, list(map(to_world, frames.nodes))
        self._corners = list(map(corners_of, frames.nodes, self._to_world))

    def load(self, record: dict[str, Any]) -> SequenceResult:
        frames, phases, browser = self._frames, record["phases"], self._frames.browser
        folders = [phase["name"] for phase in phases]
        reference = folders.index(record["reference"])
        shown = min(max(browser.GetSelectedItemNumber() if browser else reference, 0), len(phases) - 1)
        transforms = self._add("vtkMRMLSequenceNode", "transforms")
        # A reopened sequence's items are of this class, and its browser would replace a node of any other.
        transform = self._add("vtkMRMLTransformNode", "transform")
        self._fill(transform, phases, shown)
        frames.fill(transforms, self._items(phases), transform)
        keep_linear(transforms)
        uncertainties, uncertainty = self._radii(folders, shown, Grid(**record["grid"]))
        on_phases, on_shown = self._on_phases(folders, shown)
        for name in folders:
            point_at_originals(self._folder / name)
        placement = {
            "indices": frames.indices,
            "fixed": self._corners[reference],
            "is_transformed": any(self._to_world),
            "records": [read_record(self._folder / name / names.RESULT_FILE, FORMAT_VERSION) for name in folders],
        }
        result = SequenceResult(
            record=record,
            _placement=placement,
            sequence=present(frames.sequence),
            volumes=[] if frames.sequence else list(map(present, frames.nodes)),
            structures=present(self._structures),
            transforms=transforms,
            transform=transform,
            uncertainties=uncertainties,
            uncertainty=uncertainty,
            ventilation=self._volume(names.VENTILATION_FILE, "ventilation", (-0.5, 0.5), DIVERGING)
            if record["exhale"]
            else None,
            phases=self._table(names.PHASES_FILE, "phases", _TEXT_COLUMNS),
            motion=self._table(names.MOTION_FILE, "motion", _TEXT_COLUMNS),
            envelopes=self._segmentation(names.ITV_FILE, "envelopes"),
            phaseStructures=on_phases,
            shownStructures=on_shown,
            midPosition=self._image(names.MID_POSITION_FILE, "mid-position"),
            midPositionStructures=self._segmentation(names.MID_STRUCTURES_FILE, "mid-position structures"),
            average=self._image(names.AVERAGE_FILE, "average"),
            mip=self._image(names.MIP_FILE, "MIP"),
            report=self._report(),
        )
        if result.midPositionStructures:
            result.midPositionStructures.SetDisplayVisibility(False)
        return self._finished(result)

    def _image(self, file: str, role: str) -> Any:
        window = window_of(self._frames.proxy or self._frames.nodes[0])
        return self._volume(file, role, window) if (self._folder / file).exists() else None

    def _radii(self, folders: list[str], shown: int, grid: Grid) -> tuple[Any, Any]:
        """The sequence and the node that shows it. The reference cannot be off, and may have no map."""
        files = [f"{name}/{names.UNCERTAINTY_FILE}" for name in folders]
        if len(written := [file for file in files if (self._folder / file).exists()]) < len(files) - 1:
            return None, None

        def filled(node: Any, file: str) -> Any:
            exact = Volume(np.zeros(grid.shape, np.float32), grid)
            fill_volume_node(node, read_volume(self._folder / file) if file in written else exact)
            return node

        sequence, proxy = self._add("vtkMRMLSequenceNode", "uncertainties"), self._radius(written[0])
        items = (filled(slicer.vtkMRMLScalarVolumeNode(), file) for file in files)
        self._frames.fill(sequence, items, filled(proxy, files[shown]))
        return sequence, proxy

    def _on_phases(self, folders: list[str], shown: int) -> tuple[Any, Any]:
        files = [f"{name}/{names.STRUCTURES_FILE}" for name in folders]
        if not all((self._folder / file).exists() for file in files):
            return None, None
        sequence = self._add("vtkMRMLSequenceNode", "structures on each phase")
        # Reading one makes a display node, for which it needs a scene.
        aside = slicer.vtkMRMLScene()
        items = (
            read_segmentation(aside.AddNode(slicer.vtkMRMLSegmentationNode()), self._folder / file) for file in files
        )
        self._frames.fill(sequence, items, proxy := self._segmentation(files[shown], "structures on the phase"))
        if browser := self._frames.browser:
            # Otherwise, browsing on would undo what the user has mended.
            browser.SetSaveChanges(sequence, True)
        return sequence, proxy

    def _fill(self, node: Any, phases: list[Block], number: int) -> None:
        phase = phases[number]
        fill_transform_node(node, read_field(self._folder / phase["name"]), self._to_world[number])
        mark(node, phase.get("verdict"), phase.get("verdict_reasons"))

    def _items(self, phases: list[Block]) -> Iterator[Any]:
        """One at a time, because the sequence copies each."""
        for number in range(len(phases)):
            self._fill(node := slicer.vtkMRMLTransformNode(), phases, number)
            yield node
