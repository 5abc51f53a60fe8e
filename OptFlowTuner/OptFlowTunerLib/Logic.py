"""Registering and tuning nodes, without the panel."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, Vary, check_lung
from corelib.slicer_host.installing import ensure_packages, external_python, set_external_python
from corelib.slicer_host.job import Job, temporary_folder
from OptFlowTunerLib.Result import OptFlowResult, storedResult

if TYPE_CHECKING:
    from OptFlowTunerLib.Delivery import Delivery

# The command line's remedy does not exist here.
_HINTS = {", or pass --overwrite": ""}


class OptFlowTunerLogic(ScriptedLoadableModuleLogic):
    """Each job runs in a child process and adds new nodes. The inputs are never changed.

    from OptFlowTuner import OptFlowTunerLogic

    result = OptFlowTunerLogic().register(fixedNode, movingNode)
    movingNode.SetAndObserveTransformNodeID(result.transform.GetID())
    """

    _delivery: "Delivery | None" = None
    _tuning: Job[OptFlowResult] | None = None

    def register(self, fixed: Any, moving: Any, **options: Any) -> OptFlowResult:
        """Takes the options of `startRegister`, and waits."""
        return self.startRegister(fixed, moving, **options).wait()

    def tune(self, fixed: Any, moving: Any, **options: Any) -> OptFlowResult:
        """Takes the options of `startTune`, and waits."""
        return self.startTune(fixed, moving, **options).wait()

    def startRegister(self, fixed: Any, moving: Any, **options: Any) -> Job[OptFlowResult]:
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
    ) -> Job[OptFlowResult]:
        """Also takes the options of `startRegister`. After a cancel, the same call resumes."""
        check_lung(lung)
        arguments = {"tuning": TuningSettings(search, evaluations, seed, objective, vary), "lungs": [lung]}
        return self._start("tune", arguments, fixed, moving, **options)

    def lastResult(self) -> OptFlowResult | None:
        """The scene's latest result, also after it was saved and opened again."""
        return storedResult(self.getParameterNode())

    def writeReport(self, result: OptFlowResult, path: AnyPath | None = None) -> Path:
        """Returns the HTML file: by default a temporary one."""
        if not result.report:
            raise ChronoRegError("The report's node was deleted. Run the job again.")
        target = Path(path) if path else self._newFolder() / "report.html"
        target.write_text(result.report.GetText(), encoding="utf-8")
        return target

    @property
    def python(self) -> str:
        """The interpreter that runs jobs, or "" for Slicer's own. It is kept in Slicer's settings."""
        return external_python()

    @python.setter
    def python(self, path: AnyPath) -> None:
        set_external_python(str(path or ""))

    def _liveChart(self) -> Any:
        return self._delivery and self._delivery.plot and self._delivery.plot.chart

    def _newFolder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=temporary_folder()))

    def _start(
        self,
        task: str,
        arguments: Mapping[str, Any],
        fixed: Any,
        moving: Any,
        *,
        fixedLandmarks: Any = None,
        movingLandmarks: Any = None,
        fixedMask: Any = None,
        movingMask: Any = None,
        preset: str = RegistrationSettings.preset,
        params: Mapping[str, Any] | None = None,
        init: str = RegistrationSettings.init,
        device: str = RegistrationSettings.device,
        outputFolder: AnyPath | None = None,
    ) -> Job[OptFlowResult]:
        settings = RegistrationSettings(preset=preset, params=params or {}, init=init, device=device)
        if (fixedLandmarks is None) != (movingLandmarks is None):
            raise ChronoRegError("Landmarks come in pairs. Give both the fixed and the moving ones.")
        if fixedLandmarks is not None and fixedLandmarks is movingLandmarks:
            raise ChronoRegError("The fixed and the moving landmarks are the same list. Choose each scan's own.")
        if task == "tune" and self._tuning and self._tuning.running:
            raise ChronoRegError("OptFlowTuner is already tuning. Wait for that job, or cancel it.")
        ensure_packages(gpu=device == "cuda")
        from corelib.slicer_host.exporting import Exports
        from OptFlowTunerLib.Delivery import Delivery

        folder = self._newFolder()
        exports = Exports(folder)

        def files(role: str, image: Any, mask: Any, landmarks: Any) -> ImageFiles:
            return ImageFiles(
                exports.volume(image, role),
                mask=None if mask is None else exports.volume(mask, f"{role}_mask"),
                landmarks=None if landmarks is None else exports.landmarks(landmarks, role),
            )

        # A search's checkpoint outlives its job, so that it can be resumed.
        out = Path(outputFolder or (temporary_folder() if task == "tune" else folder) / "result").expanduser()
        try:
            inputs = PairInputs(
                files("fixed", fixed, fixedMask, fixedLandmarks), files("moving", moving, movingMask, movingLandmarks)
            )
            self._delivery = Delivery(moving, out, self.getParameterNode, temporary=not outputFolder)
            request = {**arguments, "inputs": inputs, "settings": settings, "out": out, "overwrite": not outputFolder}
            job = Job(folder, task, request, exports.names | _HINTS, self._delivery)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if task == "tune":
            OptFlowTunerLogic._tuning = job
        return job
