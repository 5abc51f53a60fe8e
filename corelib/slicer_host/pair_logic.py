"""What the logic classes that register share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job, temporary_folder
from corelib.slicer_host.logic import NO_OVERWRITING, JobLogic
from corelib.slicer_host.results import PairResult


class PairLogic(JobLogic):
    def lastResult(self) -> PairResult | None:
        """The scene's latest registration, also after it was saved and opened again."""
        return PairResult.stored(self.getParameterNode())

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
        fixedStructures: Any = None,
        movingStructures: Any = None,
        outputFolder: AnyPath | None = None,
        **tolerances: Any,
    ) -> Job[PairResult]:
        quality = QualitySettings(**tolerances)
        if fixedStructures is not None and fixedStructures is movingStructures:
            raise ChronoRegError("The fixed and the moving structures are the same node.", "Choose each scan's own.")
        if (fixedLandmarks is None) != (movingLandmarks is None):
            raise ChronoRegError("Landmarks come in pairs.", "Give both the fixed and the moving ones.")
        if fixedLandmarks is not None and fixedLandmarks is movingLandmarks:
            raise ChronoRegError("The fixed and the moving landmarks are the same list.", "Choose each scan's own.")
        learned = "model" in arguments
        ensure_packages(gpu=settings.device == "cuda" and not learned, learning=learned)
        from corelib.slicer_host.exporting import Exports, patient_of
        from corelib.slicer_host.loaders import PairLoader

        with self._newFolder() as folder:
            exports = Exports(folder)

            def files(role: str, image: Any, mask: Any, landmarks: Any, structures: Any) -> ImageFiles:
                return ImageFiles(
                    exports.volume(image, role),
                    mask=None if mask is None else exports.volume(mask, f"{role}_mask"),
                    landmarks=None if landmarks is None else exports.landmarks(landmarks, role),
                    structures=None if structures is None else exports.structures(structures, f"{role}_parts", image),
                )

            # A search's checkpoint outlives its job, so that it can be resumed.
            out = Path(outputFolder or (temporary_folder() if task == "tune" else folder) / "result").expanduser()
            inputs = PairInputs(
                files("fixed", fixed, fixedMask, fixedLandmarks, fixedStructures),
                files("moving", moving, movingMask, movingLandmarks, movingStructures),
                different_patients=len({patient_of(fixed), patient_of(moving)} - {""}) > 1,
            )
            self._loader = loader = PairLoader(moving, out, self.getParameterNode, temporary=not outputFolder)
            request = {**arguments, "inputs": inputs, "settings": settings, "quality": quality, "out": out}
            request["overwrite"] = not outputFolder
            return Job(folder, task, request, exports.names | NO_OVERWRITING, loader)
