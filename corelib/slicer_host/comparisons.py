"""Bringing a comparison's folder into the scene."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import slicer

from corelib.geometry import Grid, Volume
from corelib.io import read_volume
from corelib.results.names import SCORES_FILE, change_file
from corelib.slicer_host.loaders import FolderLoader
from corelib.slicer_host.results import ComparisonResult
from corelib.slicer_host.sequences import Frames
from corelib.slicer_host.tables import LivePlot
from corelib.slicer_host.volumes import fill_volume_node

_RED_TO_YELLOW = "vtkMRMLColorTableNodeIron"
_LEAST_SHOWN = 0.15


class ComparisonLoader(FolderLoader):
    """`grids` are those of the frames. A colour picture's is not in its file."""

    def __init__(self, frames: Frames, grids: Sequence[Grid], folder: Path, state: Callable[[], Any]) -> None:
        super().__init__((frames.sequence or frames.nodes[-1]).GetName(), folder, state)
        self._frames, self._grids = frames, grids

    def load(self, record: dict[str, Any]) -> ComparisonResult:
        frames, items = self._frames, [slicer.vtkMRMLScalarVolumeNode() for _ in self._grids]
        change = self._add("vtkMRMLScalarVolumeNode", "change")
        for number, (item, grid) in enumerate(zip(items, self._grids, strict=True), 1):
            volume = Volume(read_volume(self._folder / change_file(number)).array.reshape(grid.shape), grid)
            fill_volume_node(item, volume)
        fill_volume_node(change, volume)
        _show_as_overlay(change.GetDisplayNode())
        frames.fill(maps := self._add("vtkMRMLSequenceNode", "changes"), items, change)
        if frames.proxy:
            change.SetAndObserveTransformNodeID(frames.proxy.GetTransformNodeID())
        image = frames.proxy if frames.sequence else frames.nodes[-1]
        result = ComparisonResult(
            record=record,
            image=image if image and slicer.mrmlScene.IsNodePresent(image) else None,
            change=change,
            maps=maps,
            scores=self._table(SCORES_FILE, "scores", ("name",)),
            trajectory=self._trajectory(maps, record["scores"]),
            report=self._report(),
        )
        result.store(self._state())
        return result

    def _trajectory(self, maps: Any, scores: Sequence[float]) -> Any:
        is_numeric = maps.GetIndexType() == maps.NumericIndex
        places = map(float, self._frames.indices) if is_numeric else range(1, len(scores) + 1)
        x = f"{maps.GetIndexName()} ({maps.GetIndexUnit()})".removesuffix(" ()") if is_numeric else "image"
        plot = LivePlot(self._additions, f"{self._name} trajectory", x, "Score", {"score": "Score"}, {})
        plot.chart.GetNthPlotSeriesNode(0).SetMarkerStyle(slicer.vtkMRMLPlotSeriesNode.MarkerStyleCircle)
        plot.extend([{x: place, "score": score} for place, score in zip(places, scores, strict=True)])
        return plot.chart


def _show_as_overlay(display: Any) -> None:
    display.SetAndObserveColorNodeID(_RED_TO_YELLOW)
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(0, 1)
    display.SetThreshold(_LEAST_SHOWN, 2)
    display.ApplyThresholdOn()
