"""The panel."""

import ctk

from corelib.settings.networks import CURRICULUM_PARTS, NetworkTraining, curriculum_parts
from corelib.slicer_host.job import Job
from corelib.slicer_host.results import JobResult, PairResult, SegmentationResult, TrainingResult
from corelib.slicer_host.reviewing import ReviewControls
from corelib.slicer_host.training_panel import TrainingPanel
from CurriculumRegLib.Logic import CurriculumRegLogic
from CurriculumRegLib.SegmentSection import SegmentSection


class CurriculumRegWidget(TrainingPanel):
    LOGIC = CurriculumRegLogic
    TASKS = ("train-registration", "register", "segment")
    LEFT_OUT = (
        "curriculum",
        "model",
        "preset",
        "params",
        "min_dice",
        "max_volume_percent",
        "transform",
        "data_term",
        "keep_rigid",
        "guide_reach_mm",
        "sliding_region",
        "sliding_structure",
    )

    def prepare(self) -> None:
        super().prepare()
        for part in curriculum_parts(NetworkTraining.curriculum):
            getattr(self.ui, part).checked = True
        self.ui.atlas.filters = self.ui.atlasLabel.filters = ctk.ctkPathLineEdit.Files
        self.ui.registerButton.connect("clicked()", lambda: self.start(self._register))
        self._review, self._segmenting = ReviewControls(self), SegmentSection(self)

    def refresh(self, obstacle: str) -> None:
        why_no_model = self.refresh_training(obstacle)
        self._segmenting.refresh(obstacle, why_no_model)
        obstacle = why_no_model or self.pair_obstacle()
        self.offer(self.ui.registerButton, "Register the moving volume with the model.", obstacle)
        result = PairResult.stored(self.state)
        self.refresh_use(obstacle, result, "Register first.")
        self._review.refresh(result, "Register first.")

    def show_result(self, result: JobResult) -> None:
        if isinstance(result, TrainingResult):
            self.show_chart(result.validation)
        elif isinstance(result, PairResult):
            self.logic.showWarped(result)
        elif isinstance(result, SegmentationResult):
            self.logic.showSegmentation(result)

    def training_job(self, *, overwrite: bool) -> Job[TrainingResult]:
        return self.logic.startTrain(
            **{name: self.value(name) for name in ("cohort", "modelFolder", "atlas", "atlasLabel")},
            **self.arguments("train-registration"),
            curriculum=[part for part in CURRICULUM_PARTS if self.value(part)],
            overwrite=overwrite,
        )

    def _register(self) -> Job[PairResult]:
        folders = {"model": self.value("modelFolder"), "outputFolder": self.value("outputFolder")}
        return self.logic.startRegister(**self.arguments("register"), **folders)
