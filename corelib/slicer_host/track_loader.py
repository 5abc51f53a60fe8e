"""Bringing a tracked patient's folder into the scene."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from corelib.geometry import Landmarks
from corelib.io import read_field, read_volume
from corelib.results import names
from corelib.results.records import Block, TrackRecord, record_of
from corelib.results.records.tracks import FINDING_COLOURS
from corelib.slicer_host.hierarchy import mark_drawn_on
from corelib.slicer_host.loaders import DIVERGING, FolderLoader, present, window_of
from corelib.slicer_host.originals import point_at_originals
from corelib.slicer_host.results import TrackResult
from corelib.slicer_host.sequences import Frames
from corelib.slicer_host.track_logic import VISIT_ATTRIBUTE
from corelib.slicer_host.transforms import fill_transform_node, to_world
from corelib.slicer_host.volumes import add_segment, voxels_and_grid
from corelib.tracking.changes import KINDS

_LEAST_GROWTH_SHOWN, _MOST_GROWTH_SHOWN = 0.02, 1.0


class TrackLoader(FolderLoader):
    """It takes what it needs from the volumes at once, because they may be changed or deleted meanwhile."""

    def __init__(self, frames: Frames, folder: Path, state: Callable[[], Any]) -> None:
        self._frames, self._scan = frames, frames.nodes[0]
        super().__init__((frames.sequence or self._scan).GetName(), folder, state, *frames.anchors)
        self._window, self._to_world = window_of(frames.proxy or self._scan), list(map(to_world, frames.nodes))

    def load(self, record: dict[str, Any]) -> TrackResult:
        point_at_originals(self._folder)
        typed = cast(TrackRecord, record_of(record))
        visits = [self._visit(typed, row["visit"]) for row in typed.visits[1:]]
        return self._finished(
            TrackResult(
                record=record,
                images=[] if self._frames.sequence else list(map(present, self._frames.nodes)),
                sequence=present(self._frames.sequence),
                **{name: [nodes[name] for nodes in visits] for name in visits[0]},
                findingsTable=self._table(names.FINDINGS_FILE, "findings table", ("structure",)),
                volumes=self._table(names.VOLUMES_FILE, "structure volumes", ("structure",)),
                report=self._report(),
            )
        )

    def _visit(self, record: TrackRecord, visit: int) -> dict[str, Any]:
        files = {kind: names.visit_file(kind, visit) for kind in names.VISIT_MAPS}
        transform = self._add("vtkMRMLGridTransformNode", f"transform {visit}")
        fill_transform_node(transform, read_field(self._folder / files[names.FIELD]), self._to_world[visit - 1])
        aligned = self._volume(files[names.ALIGNED], f"aligned {visit}", self._window)
        difference = self._volume(files[names.DIFFERENCE], f"difference {visit}", (-1, 1))
        growth = self._volume(files[names.GROWTH], f"growth {visit}", (0, 2), DIVERGING)
        _centre_window(difference, 0, 1e-6, np.inf)
        _centre_window(growth, 1, _LEAST_GROWTH_SHOWN, _MOST_GROWTH_SHOWN)
        findings = self._findings(files[names.FINDINGS], record.visits[visit - 1], aligned)
        places = self._places(record, visit)
        for node in filter(None, (findings, places)):
            node.SetAttribute(VISIT_ATTRIBUTE, str(visit))
            node.SetDisplayVisibility(visit == len(record.visits))
        maps = {"aligned": aligned, "difference": difference, "growth": growth}
        return {**maps, "transforms": transform, "findings": findings, "places": places}

    def _findings(self, file: str, visit: Block, reference: Any) -> Any:
        """A segment for each kind. They are only outlined, so as not to hide what has changed."""
        labels, node = (
            read_volume(self._folder / file),
            self._add("vtkMRMLSegmentationNode", f"findings {visit['visit']}"),
        )
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetVisibility2DFill(False)
        node.SetReferenceImageGeometryParameterFromVolumeNode(reference)
        for label, kind in enumerate(KINDS, 1):
            if visit[f"{kind}_findings"]:
                add_segment(node, labels.array == label, labels.grid, kind.title(), FINDING_COLOURS[kind])
        mark_drawn_on(node, None if self._frames.sequence else present(self._scan))
        return node

    def _places(self, record: TrackRecord, visit: int) -> Any:
        if not (rows := [row for row in record.findings if row["visit"] == visit]):
            return None
        labels = [f"{row['finding']} {row['kind']}" for row in rows]
        points = Landmarks([[row[f"{axis}_mm"] for axis in "xyz"] for row in rows], labels=labels)
        return self._points(f"places {visit}", points, list(map(record.finding_in_words, rows)))


def _centre_window(node: Any, middle: float, least: float, most: float) -> None:
    """No change gets the middle colour, and the window reaches as far as the map's own changes do."""
    values = voxels_and_grid(node)[0].ravel()
    values = abs(values[:: values.size // 200_000 + 1] - middle)
    reach = float(np.clip(np.percentile(np.nan_to_num(values), 99.9), least, most))
    node.GetDisplayNode().SetWindowLevel(2 * reach, middle)
