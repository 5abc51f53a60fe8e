"""What the modules' logic classes share. Its public names follow Slicer's camelCase."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, writing
from corelib.results.names import REPORT_FILE
from corelib.slicer_host.installing import ensure_packages, external_python, set_external_python
from corelib.slicer_host.job import Job, reports_folder, temporary_folder
from corelib.slicer_host.results import JobResult, TrainingResult
from corelib.tasks import TASKS

if TYPE_CHECKING:
    from corelib.slicer_host.loaders import FolderLoader


class JobLogic(ScriptedLoadableModuleLogic):
    _loader: "FolderLoader | None" = None

    def writeReport(self, result: JobResult, path: AnyPath | None = None) -> Path:
        """Returns the HTML file: by default a temporary one."""
        if not result.report:
            raise ChronoRegError("The report's node was deleted.", "Run the job again.")
        target = Path(path).expanduser() if path else Path(tempfile.mkdtemp(dir=reports_folder())) / REPORT_FILE
        with writing(target) as draft:
            draft.write_text(result.report.GetText(), encoding="utf-8")
        return target

    @property
    def python(self) -> str:
        """The interpreter that runs jobs, or "" for Slicer's own. It is kept in Slicer's settings."""
        return external_python()

    @python.setter
    def python(self, path: AnyPath) -> None:
        set_external_python(str(path or ""))

    def _liveChart(self) -> Any:
        return self._loader and self._loader.plot and self._loader.plot.chart

    @contextmanager
    def _newFolder(self) -> Iterator[Path]:
        """It stays unless the block fails."""
        folder = Path(tempfile.mkdtemp(dir=temporary_folder()))
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise


class TrainingLogic(JobLogic):
    _training: Job[TrainingResult] | None = None

    def lastTraining(self) -> TrainingResult | None:
        """The scene's latest training, also after it was saved and opened again."""
        return TrainingResult.stored(self.getParameterNode())

    def _startTraining(self, task: str, cohort: AnyPath, modelFolder: AnyPath, **options: Any) -> Job[TrainingResult]:
        cohort, out = given_path(cohort, "cohort"), given_path(modelFolder, "model's folder")
        request = TASKS[task].bind(cohort=cohort, out=out, **options)
        if self._training and self._training.running:
            raise ChronoRegError(f"{self.moduleName} is already training.", "Wait for that job, or cancel it.")
        ensure_packages(
            gpu=False, learning=True, hub=bool(options.get("pretrained")) and not options.get("pretrained_file")
        )
        from corelib.slicer_host.loaders import TrainingLoader

        with self._newFolder() as folder:
            self._loader = loader = TrainingLoader(out.name, out, self.getParameterNode)
            job = type(self)._training = Job(folder, task, request, {}, loader, "choose to overwrite it")
        return job


def given_path(path: AnyPath, role: str) -> Path:
    if not str(path or "").strip():
        raise ChronoRegError(f"Give the path of the {role}.")
    return Path(path).expanduser().absolute()


def camel_case(name: str) -> str:
    """An option's name, where its value is a node or a path."""
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)
