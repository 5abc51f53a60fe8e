"""Registering and tuning nodes, without the panel."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.quality import QualitySettings
from corelib.settings.radiotherapy import PHASE_INIT, PhaseSettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, Vary, check_lung
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import NO_OVERWRITING
from corelib.slicer_host.pair_logic import PairLogic
from corelib.slicer_host.results import PairResult, SequenceResult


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

    def registerSequence(self, volumes: Any, **options: Any) -> SequenceResult:
        """Takes the options of `startRegisterSequence`, and waits."""
        return self.startRegisterSequence(volumes, **options).wait()

    def lastSequenceResult(self) -> SequenceResult | None:
        """The scene's latest registered sequence, also after it was saved and opened again."""
        return SequenceResult.stored(self.getParameterNode())

    def startRegister(self, fixed: Any, moving: Any, **options: Any) -> Job[PairResult]:
        """The options are fixedLandmarks, movingLandmarks, fixedMask, movingMask, fixedStructures, movingStructures,
        preset, params, init, device, outputFolder, and the tolerances, such as min_dice.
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
            raise ChronoRegError("OptFlowTuner is already tuning.", "Wait for that job, or cancel it.")
        job = OptFlowTunerLogic._tuning = self._start("tune", arguments, fixed, moving, **options)
        return job

    def startRegisterSequence(
        self,
        volumes: Any,
        *,
        reference: str | int | None = None,
        structures: Any = None,
        preset: str = RegistrationSettings.preset,
        params: Mapping[str, Any] | None = None,
        init: str = PHASE_INIT,
        device: str = RegistrationSettings.device,
        outputFolder: AnyPath | None = None,
        **tolerances: Any,
    ) -> Job[SequenceResult]:
        """`volumes` is a sequence node or a list. `reference` is an index value, "inhale" or, by default, "exhale"."""
        settings = RegistrationSettings(preset=preset, params=params or {}, init=init, device=device)
        request: dict[str, Any] = {"settings": settings, "quality": QualitySettings(**tolerances)}
        ensure_packages(gpu=device == "cuda", learning=False)
        from corelib.io.phases import safe_names
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.phases import SequenceLoader
        from corelib.slicer_host.sequences import frames_of

        frames = frames_of(volumes)
        if len(frames.nodes) < 2:
            raise ChronoRegError("A sequence needs at least two volumes.")
        if frames.proxy and frames.proxy.GetParentTransformNode():
            raise ChronoRegError(
                f"'{frames.proxy.GetName()}' is under a transform, unlike its sequence.", "Take it out."
            )
        names, wanted = dict(zip(frames.indices, safe_names(frames.indices), strict=True)), str(reference)
        request["options"] = PhaseSettings(reference=None if reference is None else names.get(wanted, wanted))
        with self._newFolder() as folder:
            exports, out = Exports(folder), Path(outputFolder or folder / "result").expanduser()
            paths = [exports.volume(node, str(number)) for number, node in enumerate(frames.nodes)]
            if structures is not None:
                request["structures"] = exports.structures(structures, "parts", frames.nodes[0])
            self._loader = loader = SequenceLoader(frames, out, self.getParameterNode)
            request |= {"study": paths, "names": frames.indices, "out": out}
            return Job(folder, "phases", request, exports.names | NO_OVERWRITING, loader)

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
