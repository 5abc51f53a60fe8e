"""Training a network, registering nodes with it, and segmenting with atlases, without the panel."""

from typing import Any

from corelib.files import AnyPath
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import TrainingLogic, given_path
from corelib.slicer_host.pair_logic import PairLogic
from corelib.slicer_host.results import PairResult, TrainingResult
from corelib.slicer_host.segment_logic import SegmentLogic


class CurriculumRegLogic(PairLogic, SegmentLogic, TrainingLogic):
    """Each job runs in a child process and adds new nodes. The inputs are never changed.

    from CurriculumReg import CurriculumRegLogic

    logic = CurriculumRegLogic()
    training = logic.train("cohort.csv", "model", epochs=20)
    result = logic.register(fixedNode, movingNode, model=training.modelFolder)
    fused = logic.segment(fixedNode, "atlases.csv")
    """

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
        paths = {
            "atlas": given_path(atlas, "atlas") if atlas else None,
            "atlas_label": given_path(atlasLabel, "atlas's labels") if atlasLabel else None,
        }
        return self._startTraining("train-registration", cohort, modelFolder, overwrite=overwrite, **paths, **settings)

    def startRegister(self, fixed: Any, moving: Any, *, model: AnyPath, **options: Any) -> Job[PairResult]:
        """The options are those of OptFlowTuner's `startRegister`, without a preset or parameters."""
        return self._startPair("register", {}, fixed=fixed, moving=moving, model=model or "", **options)
