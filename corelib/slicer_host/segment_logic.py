"""Segmenting a volume with atlases, for a module's logic class."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.slicer_host.hierarchy import instance_uids, require_drawn_on
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import JobLogic, given_path
from corelib.slicer_host.pair_logic import show_over
from corelib.slicer_host.results import SegmentationResult, require_kind
from corelib.tasks import TASKS

if TYPE_CHECKING:
    from corelib.slicer_host.exporting import Exports


class SegmentLogic(JobLogic):
    def segment(self, image: Any, atlases: Any, **options: Any) -> SegmentationResult:
        """Takes the options of `startSegment`, and waits."""
        return self.startSegment(image, atlases, **options).wait()

    def startSegment(
        self,
        image: Any,
        atlases: AnyPath | Sequence[Sequence[Any]],
        *,
        labelNames: AnyPath | None = None,
        model: AnyPath | None = None,
        outputFolder: AnyPath | None = None,
        **settings: Any,
    ) -> Job[SegmentationResult]:
        """`atlases` is the path of a table, or a list of (volume, segmentation or label map) nodes.

        Without a `model`, optical flow registers them. `settings` are those of `chronoreg segment`.
        """
        task, is_learned = TASKS["segment"], model is not None
        if unknown := [name for name in settings if not getattr(task.options.get(name), "in_panel", False)]:
            raise TypeError(f"segment got an unexpected keyword argument {unknown[0]!r}")
        settings["label_names"] = given_path(labelNames, "labels' names") if labelNames else None
        settings["model"] = None if model is None else given_path(model, "model's folder")
        ensure_packages(gpu=settings.get("device") == "cuda" and not is_learned, learning=is_learned)
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.segment_loader import SegmentationLoader

        with self._newFolder() as folder:
            exports, out = Exports(folder), Path(outputFolder or folder / "result").expanduser()
            if isinstance(atlases, str | PathLike):
                table = given_path(atlases, "atlases' table")
            else:
                _write_table(table := folder / "atlases.csv", atlases, exports, bool(settings.get("any_series")))
                # These describe a table of the user's.
                settings = {name: own for name, own in settings.items() if not name.endswith(("split", "_column"))}
            request = task.bind(image=exports.scan(image, "image"), atlases=table, out=out, **settings)
            self._loader = loader = SegmentationLoader(image, out, self.getParameterNode)
            return Job(folder, "segment", request, exports.names, loader)

    def lastSegmentation(self) -> SegmentationResult | None:
        """The scene's latest, also after it was saved and opened again."""
        return SegmentationResult.stored(self.getParameterNode())

    def showSegmentation(self, result: SegmentationResult) -> None:
        """In the slice views, on its volume."""
        require_kind(result, SegmentationResult, "segment")
        if not result.segmentation:
            raise ChronoRegError("The segmentation was deleted.", "Segment again.")
        slicer.util.setSliceViewerLayers(background=result.image or "keep-current", foreground=None)
        result.segmentation.SetDisplayVisibility(True)
        result.segmentation.GetDisplayNode().SetVisibility2DFill(True)

    def showDisagreement(self, result: SegmentationResult) -> None:
        """In the slice views, over its volume. The segments are then only outlined."""
        require_kind(result, SegmentationResult, "segment")
        show_over(result.image, result.disagreement, "map of disagreement")
        if result.segmentation:
            result.segmentation.GetDisplayNode().SetVisibility2DFill(False)


def _write_table(path: Path, atlases: Any, exports: "Exports", any_series: bool) -> None:
    from corelib.io.tables.delimited import write_table

    if not (
        isinstance(atlases, Sequence)
        and atlases
        and all(isinstance(own, Sequence) and len(own) == 2 for own in atlases)
    ):
        raise ChronoRegError("atlases must be the path of a table, or a list of (volume, labels) nodes.")
    rows = []
    for number, (volume, labels) in enumerate(atlases, 1):
        files = exports.volume(volume, f"atlas{number}"), exports.structures(labels, f"atlas{number}_labels")
        if not any_series:
            require_drawn_on(labels, volume)
        # The name of a series' node may hold the patient's.
        rows.append([f"row {number}" if instance_uids(volume) else volume.GetName(), *(own.name for own in files)])
    write_table(path, ["subject", "image", "label"], rows)
