"""Bringing a segmentation's folder into the scene."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from corelib.results import names
from corelib.slicer_host.loaders import BLUE_TO_YELLOW, FolderLoader, present
from corelib.slicer_host.originals import point_at_originals
from corelib.slicer_host.results import SegmentationResult


class SegmentationLoader(FolderLoader):
    def __init__(self, image: Any, folder: Path, state: Callable[[], Any]) -> None:
        super().__init__(image.GetName(), folder, state, image)
        self._image = image

    def load(self, record: dict[str, Any]) -> SegmentationResult:
        point_at_originals(self._folder)
        disagreement = self._volume(names.DISAGREEMENT_FILE, "disagreement", (0, 1), BLUE_TO_YELLOW)
        # Where all atlases agree, the scan shows through.
        disagreement.GetDisplayNode().SetThreshold(1e-3, 1)
        disagreement.GetDisplayNode().ApplyThresholdOn()
        return self._finished(
            SegmentationResult(
                record=record,
                image=present(self._image),
                segmentation=self._segmentation(names.STRUCTURES_FILE, "segmentation", present(self._image)),
                disagreement=disagreement,
                volumes=self._table(names.VOLUMES_FILE, "structure volumes", ("name", "note")),
                atlases=self._table(names.ATLASES_FILE, "atlases", ("subject", "problem")),
                report=self._report(),
            )
        )
