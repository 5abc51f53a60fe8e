"""What the modules' logic classes share. Its public names follow Slicer's camelCase."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from corelib.slicer_host.installing import ensure_packages, external_python, set_external_python
from corelib.slicer_host.job import Job, temporary_folder
from corelib.slicer_host.results import JobResult, PairResult

if TYPE_CHECKING:
    from corelib.slicer_host.deliveries import FolderDelivery

# The command line's remedy does not exist here.
_HINTS = {", or pass --overwrite": ""}


class JobLogic(ScriptedLoadableModuleLogic):
    _delivery: "FolderDelivery | None" = None

    def lastResult(self) -> PairResult | None:
        """The scene's latest registration, also after it was saved and opened again."""
        return PairResult.stored(self.getParameterNode())

    def writeReport(self, result: JobResult, path: AnyPath | None = None) -> Path:
        """Returns the HTML file: by default a temporary one."""
        if not result.report:
            raise ChronoRegError("The report's node was deleted. Run the job again.")
        with self._newFolder() as folder:
            target = Path(path) if path else folder / "report.html"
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

    @contextmanager
    def _newFolder(self) -> Iterator[Path]:
        """It stays unless the block fails."""
        folder = Path(tempfile.mkdtemp(dir=temporary_folder()))
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _startPair(
        self,
        task: str,
        arguments: Mapping[str, Any],
        settings: RegistrationSettings,
        fixed: Any,
        moving: Any,
        *,
        fixedLandmarks: Any = None,
        movingLandmarks: Any = None,
        fixedMask: Any = None,
        movingMask: Any = None,
        outputFolder: AnyPath | None = None,
    ) -> Job[PairResult]:
        if (fixedLandmarks is None) != (movingLandmarks is None):
            raise ChronoRegError("Landmarks come in pairs. Give both the fixed and the moving ones.")
        if fixedLandmarks is not None and fixedLandmarks is movingLandmarks:
            raise ChronoRegError("The fixed and the moving landmarks are the same list. Choose each scan's own.")
        learned = "model" in arguments
        ensure_packages(gpu=settings.device == "cuda" and not learned, learning=learned)
        from corelib.slicer_host.deliveries import PairDelivery
        from corelib.slicer_host.exporting import Exports

        with self._newFolder() as folder:
            exports = Exports(folder)

            def files(role: str, image: Any, mask: Any, landmarks: Any) -> ImageFiles:
                return ImageFiles(
                    exports.volume(image, role),
                    mask=None if mask is None else exports.volume(mask, f"{role}_mask"),
                    landmarks=None if landmarks is None else exports.landmarks(landmarks, role),
                )

            # A search's checkpoint outlives its job, so that it can be resumed.
            out = Path(outputFolder or (temporary_folder() if task == "tune" else folder) / "result").expanduser()
            inputs = PairInputs(
                files("fixed", fixed, fixedMask, fixedLandmarks), files("moving", moving, movingMask, movingLandmarks)
            )
            self._delivery = delivery = PairDelivery(moving, out, self.getParameterNode, temporary=not outputFolder)
            request = {**arguments, "inputs": inputs, "settings": settings, "out": out, "overwrite": not outputFolder}
            return Job(folder, task, request, exports.names | _HINTS, delivery)
