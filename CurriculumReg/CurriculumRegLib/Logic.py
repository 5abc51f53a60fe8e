"""Training a network and registering nodes with it, without the panel."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.inputs import CohortColumns, CohortInputs
from corelib.settings.networks import ModelUse, NetworkTraining
from corelib.settings.registration import RegistrationSettings
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import JobLogic
from corelib.slicer_host.results import PairResult, TrainingResult

_HINTS = {"pass --overwrite": "choose to overwrite it"}


class CurriculumRegLogic(JobLogic):
    """Each job runs in a child process and adds new nodes. The inputs are never changed.

    from CurriculumReg import CurriculumRegLogic

    logic = CurriculumRegLogic()
    training = logic.train("cohort.csv", "model", epochs=20)
    result = logic.register(fixedNode, movingNode, model=training.modelFolder)
    """

    _training: Job[TrainingResult] | None = None

    def train(self, cohort: AnyPath, modelFolder: AnyPath, **options: Any) -> TrainingResult:
        """Takes the options of `startTrain`, and waits."""
        return self.startTrain(cohort, modelFolder, **options).wait()

    def register(self, fixed: Any, moving: Any, **options: Any) -> PairResult:
        """Takes the options of `startRegister`, and waits."""
        return self.startRegister(fixed, moving, **options).wait()

    def startTrain(
        self,
        cohort: AnyPath,
        modelFolder: AnyPath,
        *,
        atlas: AnyPath | None = None,
        atlasLabel: AnyPath | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Job[TrainingResult]:
        """`settings` are those of `curriculum.train` and `read_cohort`. After a cancel, the same call resumes."""
        names = [field.name for field in fields(CohortColumns) if field.name in settings]
        inputs = CohortInputs(
            cohort=_path(cohort, "cohort"),
            columns=CohortColumns(**{name: settings.pop(name) for name in names}),
            atlas=_path(atlas, "atlas") if atlas else None,
            atlas_label=_path(atlasLabel, "atlas's labels") if atlasLabel else None,
        )
        out = _path(modelFolder, "model's folder")
        request = {"inputs": inputs, "settings": NetworkTraining(**settings), "out": out, "overwrite": overwrite}
        if self._training and self._training.running:
            raise ChronoRegError("CurriculumReg is already training. Wait for that job, or cancel it.")
        ensure_packages(gpu=False, learning=True)
        from corelib.slicer_host.deliveries import TrainingDelivery

        with self._newFolder() as folder:
            self._delivery = delivery = TrainingDelivery(out.name, out, self.getParameterNode)
            job = CurriculumRegLogic._training = Job(folder, "train-registration", request, _HINTS, delivery)
        return job

    def startRegister(
        self,
        fixed: Any,
        moving: Any,
        *,
        model: AnyPath,
        refine: bool = ModelUse.refine,
        init: str = ModelUse.init,
        device: str = ModelUse.device,
        **options: Any,
    ) -> Job[PairResult]:
        """The other options are fixedLandmarks, movingLandmarks, fixedMask, movingMask and outputFolder."""
        arguments = {"model": _path(model, "model's folder"), "refine": ModelUse(refine=refine).refine}
        settings = RegistrationSettings(init=init, device=device)
        return self._startPair("register", arguments, settings, fixed, moving, **options)

    def lastTraining(self) -> TrainingResult | None:
        """The scene's latest training, also after it was saved and opened again."""
        return TrainingResult.stored(self.getParameterNode())


def _path(path: AnyPath, role: str) -> Path:
    if not str(path or "").strip():
        raise ChronoRegError(f"Give the path of the {role}.")
    return Path(path).expanduser().absolute()
