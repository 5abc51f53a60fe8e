"""The panel."""

from typing import Any

import ctk
import slicer

from corelib.slicer_host.job import Job
from corelib.slicer_host.results import ComparisonResult, JobResult, TrackResult, TrainingResult
from corelib.slicer_host.training_panel import TrainingPanel
from LongitudinalCompareLib.Logic import LongitudinalCompareLogic
from LongitudinalCompareLib.TrackSection import TrackSection


class LongitudinalCompareWidget(TrainingPanel):
    LOGIC = LongitudinalCompareLogic
    TASKS = ("track", "compare", "train-comparison")
    UNBOUND = ("shownVisit",)

    def prepare(self) -> None:
        super().prepare()
        self.ui.cohort.filters = self.ui.pretrained_file.filters = ctk.ctkPathLineEdit.Files
        self.ui.compareButton.connect("clicked()", lambda: self.start(self._compare))
        self._tracking = TrackSection(self)

    def flow_device(self) -> str:
        return self.value("device")

    def refresh(self, obstacle: str) -> None:
        self._tracking.refresh(obstacle)
        obstacle = self.refresh_training(obstacle) or self._images_obstacle()
        self.ui.first.enabled = self.ui.second.enabled = not self.state.GetNodeReference("sequence")
        self.offer(self.ui.compareButton, "Score the images with the model, and map the change.", obstacle)
        self.refresh_use(obstacle, ComparisonResult.stored(self.state), "Compare first.")

    def show_result(self, result: JobResult) -> None:
        if isinstance(result, TrackResult):
            self._tracking.show(result)
        elif isinstance(result, TrainingResult):
            self.show_chart(result.validation)
        elif isinstance(result, ComparisonResult):
            slicer.util.setSliceViewerLayers(background=result.image, foreground=result.change, foregroundOpacity=0.6)
            self.show_chart(result.trajectory)

    def training_job(self, *, overwrite: bool) -> Job[TrainingResult]:
        options = self.arguments("train-comparison")
        return self.logic.startTrain(self.value("cohort"), self.value("modelFolder"), overwrite=overwrite, **options)

    def _images(self) -> Any:
        node = self.state.GetNodeReference
        return node("sequence") or [node("first"), node("second")]

    def _images_obstacle(self) -> str:
        if not isinstance(images := self._images(), list):
            return ""
        if not all(images):
            return "Choose two volumes, or a sequence."
        return "Choose two different volumes." if images[0] is images[1] else ""

    def _compare(self) -> Job[ComparisonResult]:
        options = self.arguments("compare") | {"outputFolder": self.value("outputFolder")}
        return self.logic.startCompare(self._images(), model=self.value("modelFolder"), **options)
