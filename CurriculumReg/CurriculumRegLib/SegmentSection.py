"""The panel's section for segmenting with atlases."""

import ctk

from corelib.slicer_host.installing import offer_gpu
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import SegmentationResult
from corelib.slicer_host.rows import NodeRows


class SegmentSection:
    def __init__(self, panel: JobPanel) -> None:
        self._panel, ui, logic = panel, panel.ui, panel.logic
        self._rows = NodeRows(panel, "atlasNodes", {"Atlas": "atlasVolume", "Labels": "atlasStructures"})
        ui.atlases.filters = ui.labelNames.filters = ctk.ctkPathLineEdit.Files
        ui.segmentButton.connect("clicked()", lambda: panel.start(self._segment))
        ui.segmentsButton.connect("clicked()", lambda: logic.showSegmentation(logic.lastSegmentation()))
        ui.disagreementButton.connect("clicked()", lambda: logic.showDisagreement(logic.lastSegmentation()))
        panel.connect_report("segmentReport", logic.lastSegmentation)

    def refresh(self, busy: str, why_no_model: str) -> None:
        panel, ui, result = self._panel, self._panel.ui, SegmentationResult.stored(self._panel.state)
        is_chosen = all(map(panel.state.GetNodeReference, ("atlasVolume", "atlasStructures")))
        self._rows.refresh("" if is_chosen else "Choose an atlas's volume and its labels.")
        obstacle = busy or self._obstacle() or (why_no_model if panel.value("useModel") else "")
        panel.offer(ui.segmentButton, "Register the atlases to the volume, and fuse their labels.", obstacle)
        ui.segmentObstacleLabel.text, ui.segmentObstacleLabel.visible = obstacle, bool(obstacle) and not panel.job
        panel.show_summary(ui.segmentLabel, result)
        panel.offer_report("segmentReport", result, "Segment first.")
        for button, node, purpose in (
            (ui.segmentsButton, result and result.segmentation, "Show the segments on the volume."),
            (ui.disagreementButton, result and result.disagreement, "Show where the atlases disagree."),
        ):
            panel.offer(button, purpose, "" if node else "Its node was deleted.")
            button.visible = bool(result)

    def _obstacle(self) -> str:
        if not self._panel.state.GetNodeReference("image"):
            return "Choose the volume to segment."
        if bool(self._panel.value("atlases").strip()) == bool(self._rows.rows):
            return "Choose a table of atlases, or add some from the scene, but not both."
        return self._rows.obstacle

    def _segment(self) -> Job[SegmentationResult]:
        panel, options = self._panel, self._panel.arguments("segment")
        if panel.value("useModel"):
            options["model"] = panel.value("modelFolder")
        else:
            options["refine"] = False
            if options["device"] == "auto":
                offer_gpu()
        paths = {name: panel.value(name).strip() for name in ("labelNames", "outputFolder")}
        return panel.logic.startSegment(atlases=self._rows.rows or panel.value("atlases").strip(), **options, **paths)
