"""The panel."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

import ctk
import slicer

from corelib.settings.inputs import CohortColumns
from corelib.settings.networks import CURRICULUM_PARTS, ModelUse, NetworkTraining, curriculum_parts
from corelib.slicer_host.job import Job
from corelib.slicer_host.results import JobResult, PairResult, TrainingResult
from corelib.slicer_host.training_panel import TrainingPanel
from CurriculumRegLib.Logic import CurriculumRegLogic

_TRAINING = [field.name for field in fields(NetworkTraining) if field.name != "curriculum"]
_COLUMNS = [field.name for field in fields(CohortColumns)]


class CurriculumRegWidget(TrainingPanel):
    LOGIC = CurriculumRegLogic
    FIRST_TASK = "train-registration"
    SELECTORS = ("fixed", "moving", "fixedLandmarks", "movingLandmarks")
    VALUES: ClassVar[Mapping[str, type | None]] = {
        **dict.fromkeys(_TRAINING, NetworkTraining),
        **dict.fromkeys(_COLUMNS, CohortColumns),
        **dict.fromkeys(("modelFolder", "cohort", "atlas", "atlasLabel", "outputFolder", *CURRICULUM_PARTS)),
        "refine": ModelUse,
    }

    def prepare(self) -> None:
        super().prepare()
        for part in curriculum_parts(NetworkTraining.curriculum):
            getattr(self.ui, part).checked = True
        self.ui.atlas.filters = self.ui.atlasLabel.filters = ctk.ctkPathLineEdit.Files
        self.ui.registerButton.connect("clicked()", lambda: self.start(self._register))

    def refresh(self, obstacle: str) -> None:
        obstacle = self.refresh_training(obstacle) or self.pair_obstacle()
        self.offer(self.ui.registerButton, "Register the moving volume with the model.", obstacle)
        self.refresh_use(obstacle, PairResult.stored(self.state), "Register first.")

    def show_result(self, result: JobResult) -> None:
        if isinstance(result, TrainingResult):
            self.show_chart(result.validation)
        elif isinstance(result, PairResult):
            fixed = self.state.GetNodeReference("fixed")
            slicer.util.setSliceViewerLayers(background=fixed, foreground=result.warped, foregroundOpacity=0.5)

    def training_job(self, *, overwrite: bool) -> Job[TrainingResult]:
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
