"""Tracking a patient, training PaIRNet and comparing nodes with it, without the panel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.comparison import ComparisonUse
from corelib.slicer_host.installing import ensure_packages
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import TrainingLogic, given_path
from corelib.slicer_host.results import ComparisonResult, TrainingResult
from corelib.slicer_host.track_logic import TrackLogic


class LongitudinalCompareLogic(TrackLogic, TrainingLogic):
    """Each job runs in a child process and adds new nodes.

    from LongitudinalCompare import LongitudinalCompareLogic

    logic = LongitudinalCompareLogic()
    change = logic.track([baselineNode, followUpNode], structures=segmentationNode)
    training = logic.train("visits.csv", "model")
    result = logic.compare([baselineNode, followUpNode], model=training.modelFolder)
    """

    def train(self, cohort: AnyPath, modelFolder: AnyPath, **options: Any) -> TrainingResult:
        """Takes the options of `startTrain`, and waits."""
        return self.startTrain(cohort, modelFolder, **options).wait()

    def compare(self, images: Any, **options: Any) -> ComparisonResult:
        """Takes the options of `startCompare`, and waits."""
        return self.startCompare(images, **options).wait()

    def startTrain(
        self, cohort: AnyPath, modelFolder: AnyPath, *, overwrite: bool = False, **settings: Any
    ) -> Job[TrainingResult]:
        """`settings` are those of `longitudinal.train` and `read_visits`. After a cancel, the same call resumes."""
        return self._startTraining("train-comparison", cohort, modelFolder, overwrite=overwrite, **settings)

    def startCompare(
        self, images: Any, *, model: AnyPath, outputFolder: AnyPath | None = None, **settings: Any
    ) -> Job[ComparisonResult]:
        """`images` is a list of one subject's volume nodes, or a sequence node.

        `settings` are map, device and covariate_values, as in "age=71,73; sex=F".
        """
        request = {"model": given_path(model, "model's folder"), "settings": ComparisonUse(**settings)}
        ensure_packages(gpu=False, learning=True)
        from corelib.slicer_host.comparisons import ComparisonLoader
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.sequences import frames_of

        frames = frames_of(images)
        if len(frames.nodes) < 2:
            raise ChronoRegError("Comparing needs at least two volumes.")
        with self._newFolder() as folder:
            exports, out = Exports(folder), Path(outputFolder or folder / "result").expanduser()
            exported: Sequence[Any] = [exports.picture(node, str(number)) for number, node in enumerate(frames.nodes)]
            paths, grids = zip(*exported, strict=True)
            self._loader = loader = ComparisonLoader(frames, grids, out, self.getParameterNode)
            request |= {"images": paths, "names": frames.names, "out": out}
            return Job(folder, "compare", request, exports.names, loader)

    def lastResult(self) -> ComparisonResult | None:
        """The scene's latest comparison, also after it was saved and opened again."""
        return ComparisonResult.stored(self.getParameterNode())
