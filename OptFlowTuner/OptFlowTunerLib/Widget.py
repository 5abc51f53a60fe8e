"""The panel. Each job has a page, and they share the settings of a registration.

A page's PARTS are the widgets of its inputs and of its results, and then its buttons.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from corelib.slicer_host.installing import offer_gpu
from corelib.slicer_host.job import Job
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.parameter_controls import ParameterControls
from corelib.slicer_host.results import ExportResult, JobResult
from OptFlowTunerLib.CoursePage import CoursePage
from OptFlowTunerLib.Logic import OptFlowTunerLogic
from OptFlowTunerLib.PairPage import PairPage
from OptFlowTunerLib.SequencePage import SequencePage


class OptFlowTunerWidget(JobPanel):
    LOGIC = OptFlowTunerLogic
    TASKS = ("register", "tune", "phases", "accumulate", "course")
    LEFT_OUT = ("params", "itv_margin_mm")
    UNBOUND = ("parameterSet", "dosePhase")

    def prepare(self) -> None:
        self.ui.outputFolder.filters = ctk.ctkPathLineEdit.Dirs
        self.parameters = ParameterControls(self)
        self._pages: list[PairPage | SequencePage | CoursePage] = [PairPage(self), SequencePage(self), CoursePage(self)]
        for name in (name for page in self._pages for name in page.PARTS[:2]):
            getattr(self.ui, name).layout().setContentsMargins(0, 0, 0, 0)

    def flow_device(self) -> str:
        return self.value("device")

    def start(self, begin: Callable[[], Job[Any]]) -> None:
        def withOffer() -> Job[Any]:
            if self.value("device") == "auto":
                offer_gpu()
            return begin()

        super().start(withOffer)

    def refresh(self, obstacle: str) -> None:
        self.parameters.refresh()
        for number, page in enumerate(self._pages):
            isShown, hint = number == self.ui.workflow.currentIndex, page.refresh(obstacle)
            for name in page.PARTS:
                getattr(self.ui, name).visible = isShown
            if isShown:
                self.ui.obstacleLabel.text, self.ui.obstacleLabel.visible = hint, bool(hint) and not self.job

    def show_result(self, result: JobResult) -> None:
        if isinstance(result, ExportResult):
            self.ui.statusLabel.text = result.summary
        for page in self._pages:
            page.show(result)

    def registering(self, task: str) -> dict[str, Any]:
        """The settings of a task that registers."""
        return self.settings(task) | {"params": self.parameters.values}

    def overruling(self) -> dict[str, bool]:
        return {name: self.value(name) for name in ("any_series", "other_patient")}

    def node(self, name: str) -> Any:
        return self.state.GetNodeReference(name)

    def connectClick(self, name: str, action: Callable[[], object]) -> None:
        getattr(self.ui, f"{name}Button").connect("clicked()", lambda: self.attempt(action))

    def connectJob(self, name: str, begin: Callable[[], Job[Any]]) -> None:
        getattr(self.ui, f"{name}Button").connect("clicked()", lambda: self.start(begin))

    def connectExport(self, name: str, result: Callable[[], JobResult]) -> None:
        self.connectClick(f"export{name}", lambda: self._export(name.lower(), result()))

    def offerNode(self, name: str, purpose: str, node: Any) -> None:
        self.offer(getattr(self.ui, f"{name}Button"), purpose, "" if node else "This result has none.")

    def offerExport(self, name: str, what: str, obstacle: str) -> None:
        self.offer(getattr(self.ui, f"export{name}Button"), f"Write {what} as DICOM, as the nodes are now.", obstacle)

    def showPlot(self, chart: Any) -> None:
        if chart:
            slicer.modules.plots.logic().ShowChartInLayout(chart)

    def _export(self, kind: str, result: JobResult) -> None:
        """Into a new folder within the chosen one, so that nothing is replaced."""
        if chosen := qt.QFileDialog.getExistingDirectory(self.parent, "Export DICOM", slicer.app.defaultScenePath):
            folders = (Path(chosen) / f"chronoreg-{kind}-{number}" for number in itertools.count(1))
            folder = next(folder for folder in folders if not folder.exists())
            JobPanel.start(self, lambda: self.logic.startExportDicom(result, folder))
