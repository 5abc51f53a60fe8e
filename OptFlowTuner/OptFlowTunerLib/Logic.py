"""Registering and tuning nodes, without the panel."""

from collections.abc import Mapping
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, Vary, check_lung
from corelib.slicer_host.job import Job
from corelib.slicer_host.pair_logic import PairLogic
from corelib.slicer_host.results import PairResult


class OptFlowTunerLogic(PairLogic):
    """Each job runs in a child process and adds new nodes. The inputs are never changed.

    from OptFlowTuner import OptFlowTunerLogic

    result = OptFlowTunerLogic().register(fixedNode, movingNode)
    movingNode.SetAndObserveTransformNodeID(result.transform.GetID())
    """

    _tuning: Job[PairResult] | None = None

    def register(self, fixed: Any, moving: Any, **options: Any) -> PairResult:
        """Takes the options of `startRegister`, and waits."""
        return self.startRegister(fixed, moving, **options).wait()

    def tune(self, fixed: Any, moving: Any, **options: Any) -> PairResult:
        """Takes the options of `startTune`, and waits."""
        return self.startTune(fixed, moving, **options).wait()

    def startRegister(self, fixed: Any, moving: Any, **options: Any) -> Job[PairResult]:
        """The options are fixedLandmarks, movingLandmarks, fixedMask, movingMask, preset, params, init, device and
        outputFolder.
        """
        return self._start("register", {}, fixed, moving, **options)

    def startTune(
        self,
        fixed: Any,
        moving: Any,
        *,
        objective: str = TuningSettings.objective,
        search: str = TuningSettings.search,
        evaluations: int = TuningSettings.evaluations,
        seed: int = TuningSettings.seed,
        vary: Vary = (),
        lung: str | None = None,
        **options: Any,
    ) -> Job[PairResult]:
        """Also takes the options of `startRegister`. After a cancel, the same call resumes."""
        check_lung(lung)
        arguments = {"tuning": TuningSettings(search, evaluations, seed, objective, vary), "lungs": [lung]}
        if self._tuning and self._tuning.running:
            raise ChronoRegError("OptFlowTuner is already tuning. Wait for that job, or cancel it.")
        job = OptFlowTunerLogic._tuning = self._start("tune", arguments, fixed, moving, **options)
        return job

    def _start(
        self,
        task: str,
        arguments: Mapping[str, Any],
        fixed: Any,
        moving: Any,
        *,
        preset: str = RegistrationSettings.preset,
        params: Mapping[str, Any] | None = None,
        init: str = RegistrationSettings.init,
        device: str = RegistrationSettings.device,
        **options: Any,
    ) -> Job[PairResult]:
        settings = RegistrationSettings(preset=preset, params=params or {}, init=init, device=device)
        return self._startPair(task, arguments, settings, fixed, moving, **options)
