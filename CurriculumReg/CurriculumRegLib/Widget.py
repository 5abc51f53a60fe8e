"""The panel."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

import ctk
import slicer

from corelib.records import CHECKPOINT_FILE, MODEL_FILE, RESULT_FILE
from corelib.settings.inputs import CohortColumns
from corelib.settings.networks import CURRICULUM_PARTS, ModelUse, NetworkTraining, curriculum_parts
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.results import JobResult, PairResult, TrainingResult
from CurriculumRegLib.Logic import CurriculumRegLogic

_TRAINING = [field.name for field in fields(NetworkTraining) if field.name != "curriculum"]
_COLUMNS = [field.name for field in fields(CohortColumns)]


class CurriculumRegWidget(JobPanel):
    LOGIC = CurriculumRegLogic
    SELECTORS = ("fixed", "moving", "fixedLandmarks", "movingLandmarks")
    VALUES: ClassVar[Mapping[str, type | None]] = {
        **dict.fromkeys(_TRAINING, NetworkTraining),
        **dict.fromkeys(_COLUMNS, CohortColumns),
        **dict.fromkeys(("modelFolder", "cohort", "atlas", "atlasLabel", "outputFolder", *CURRICULUM_PARTS)),
        "refine": ModelUse,
    }

    def prepare(self) -> None:
        for part in curriculum_parts(NetworkTraining.curriculum):
            getattr(self.ui, part).checked = True
        self.ui.modelFolder.filters = self.ui.outputFolder.filters = ctk.ctkPathLineEdit.Dirs
        self.ui.atlas.filters = self.ui.atlasLabel.filters = ctk.ctkPathLineEdit.Files
        self.ui.trainButton.connect("clicked()", lambda: self.start(self._train))
        self.ui.registerButton.connect("clicked()", lambda: self.start(self._register))
        self.ui.overwrite.connect("toggled(bool)", lambda: self.show_state())
        self.ui.trainingReportButton.connect("clicked()", lambda: self.open_report(self.logic.lastTraining()))
        self.ui.reportButton.connect("clicked()", lambda: self.open_report(self.logic.lastResult()))

    def refresh(self, obstacle: str) -> None:
        obstacle = obstacle or ("" if self.value("modelFolder").strip() else "Choose the model's folder.")
        training = obstacle or ("" if self.value("cohort").strip() else "Choose the cohort's table.")
        finished = self._holds(RESULT_FILE)
        if finished and not self.ui.overwrite.checked:
            training = training or "This folder holds a finished result. To train, choose another, or Overwrite."
        resumes = self._holds(CHECKPOINT_FILE) and not (finished or self.job or self.ui.overwrite.checked)
        self.ui.trainButton.text = "Resume" if resumes else "Train"
        self.offer(self.ui.trainButton, "Train a network, or go on from the folder's checkpoint.", training)
        untrained = "" if self._holds(MODEL_FILE) else "This folder holds no model yet."
        registering = obstacle or untrained or self.pair_obstacle()
        self.offer(self.ui.registerButton, "Register the moving volume with the model.", registering)
        for label, text in ((self.ui.trainingObstacleLabel, training), (self.ui.obstacleLabel, registering)):
            label.text, label.visible = text, bool(text) and not self.job
        for result, label, button, absent in (
            (TrainingResult.stored(self.state), self.ui.trainingLabel, self.ui.trainingReportButton, "Train first."),
            (PairResult.stored(self.state), self.ui.summaryLabel, self.ui.reportButton, "Register first."),
        ):
            label.text, label.visible = result.summary if result else "", bool(result)
            self.offer_report(button, result, absent)

    def show_result(self, result: JobResult) -> None:
        if isinstance(result, TrainingResult):
            self.show_chart(result.validation)
        elif isinstance(result, PairResult):
            fixed = self.state.GetNodeReference("fixed")
            slicer.util.setSliceViewerLayers(background=fixed, foreground=result.warped, foregroundOpacity=0.5)

    def _holds(self, name: str) -> bool:
        # Unlike pathlib, these do not raise on a half-typed or forbidden path.
        folder = os.path.expanduser(self.value("modelFolder"))  # noqa: PTH111
        return bool(folder) and os.path.isfile(f"{folder}/{name}")  # noqa: PTH113

    def _train(self) -> Job[TrainingResult]:
        # It counts for one click, and is not saved with the scene.
        overwrite, self.ui.overwrite.checked = self.ui.overwrite.checked, False
        options: dict[str, Any] = {name: self.setting(name) for name in (*_TRAINING, *_COLUMNS)}
        return self.logic.startTrain(
            **{name: self.value(name) for name in ("cohort", "modelFolder", "atlas", "atlasLabel")},
            **options,
            curriculum=[part for part in CURRICULUM_PARTS if self.value(part)],
            overwrite=overwrite,
        )

    def _register(self) -> Job[PairResult]:
        return self.logic.startRegister(
            **{name: self.state.GetNodeReference(name) for name in self.SELECTORS},
            **{name: self.value(name) for name in ("refine", "init", "device", "outputFolder")},
            model=self.value("modelFolder"),
        )
