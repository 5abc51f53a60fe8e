"""What the panels that train a model and then use it share."""

import os
from abc import abstractmethod
from typing import Any

import ctk

from corelib.results.names import CHECKPOINT_FILE, MODEL_FILE, RESULT_FILE
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import JobResult, TrainingResult


class TrainingPanel(JobPanel):
    def prepare(self) -> None:
        self.ui.modelFolder.filters = self.ui.outputFolder.filters = ctk.ctkPathLineEdit.Dirs
        self.ui.trainButton.connect("clicked()", lambda: self.start(self._train))
        self.ui.overwrite.connect("toggled(bool)", lambda: self.show_state())
        self.connect_report("trainingReport", self.logic.lastTraining)
        self.connect_report("report", self.logic.lastResult)

    @abstractmethod
    def training_job(self, *, overwrite: bool) -> Job[TrainingResult]: ...

    def refresh_training(self, obstacle: str) -> str:
        """Returns why the model cannot be used."""
        ui = self.ui
        obstacle = obstacle or ("" if self.value("modelFolder").strip() else "Choose the model's folder.")
        training = obstacle or ("" if self.value("cohort").strip() else "Choose the cohort's table.")
        finished = self._holds(RESULT_FILE)
        if finished and not ui.overwrite.checked:
            training = training or "This folder holds a finished result. To train, choose another, or Overwrite."
        resumes = self._holds(CHECKPOINT_FILE) and not (finished or self.job or ui.overwrite.checked)
        ui.trainButton.text = "Resume" if resumes else "Train"
        self.offer(ui.trainButton, "Train a network, or go on from the folder's checkpoint.", training)
        result = TrainingResult.stored(self.state)
        self._say(ui.trainingObstacleLabel, training, ui.trainingLabel, result)
        self.offer_report("trainingReport", result, "Train first.")
        return obstacle or ("" if self._holds(MODEL_FILE) else "This folder holds no model yet.")

    def refresh_use(self, obstacle: str, result: JobResult | None, absent: str) -> None:
        self._say(self.ui.obstacleLabel, obstacle, self.ui.summaryLabel, result)
        self.offer_report("report", result, absent)

    def _say(self, obstacle_label: Any, obstacle: str, summary_label: Any, result: JobResult | None) -> None:
        obstacle_label.text, obstacle_label.visible = obstacle, bool(obstacle) and not self.job
        self.show_summary(summary_label, result)

    def _holds(self, name: str) -> bool:
        # Unlike pathlib, these do not raise on a half-typed or forbidden path.
        folder = os.path.expanduser(self.value("modelFolder"))  # noqa: PTH111
        return bool(folder) and os.path.isfile(f"{folder}/{name}")  # noqa: PTH113

    def _train(self) -> Job[TrainingResult]:
        # It counts for one click, and is not saved with the scene.
        overwrite, self.ui.overwrite.checked = self.ui.overwrite.checked, False
        return self.training_job(overwrite=overwrite)
