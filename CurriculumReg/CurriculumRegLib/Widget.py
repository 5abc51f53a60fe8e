"""The panel."""

import ctk

from corelib.settings.networks import CURRICULUM_PARTS, NetworkTraining, curriculum_parts
from corelib.slicer_host.job import Job
from corelib.slicer_host.results import JobResult, PairResult, TrainingResult
from corelib.slicer_host.reviewing import ReviewControls
from corelib.slicer_host.training_panel import TrainingPanel
from CurriculumRegLib.Logic import CurriculumRegLogic


class CurriculumRegWidget(TrainingPanel):
    LOGIC = CurriculumRegLogic
    TASKS = ("train-registration", "register")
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
        self._review = ReviewControls(self)

    def refresh(self, obstacle: str) -> None:
        obstacle = self.refresh_training(obstacle) or self.pair_obstacle()
        self.offer(self.ui.registerButton, "Register the moving volume with the model.", obstacle)
        result = PairResult.stored(self.state)
        self.refresh_use(obstacle, result, "Register first.")
        self._review.refresh(result, "Register first.")

    def show_result(self, result: JobResult) -> None:
        if isinstance(result, TrainingResult):
            self.show_chart(result.validation)
        elif isinstance(result, PairResult):
            self.logic.showWarped(result)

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
