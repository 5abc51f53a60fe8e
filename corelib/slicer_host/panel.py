"""What every panel does: mirror its parameter node, and follow a job."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar
from xml.etree import ElementTree

import ctk
import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Option
from corelib.slicer_host.controls import PROPERTIES, Control, caption, follow_path, new_widget
from corelib.slicer_host.installing import external_python, has_packages, interpreter, set_external_python
from corelib.slicer_host.job import Job
from corelib.slicer_host.logic import camel_case
from corelib.slicer_host.results import JobResult
from corelib.slicer_host.state import check_format, store_node, store_value, stored_value
from corelib.slicer_host.verdicts import bar_style
from corelib.slicer_host.workers import Worker, keep, stop_idle_worker, warm_worker
from corelib.tasks import TASKS

_POLL_MILLISECONDS = 20


class JobPanel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """The .ui file has `progressBar`, `statusLabel`, `cancelButton`, `logView` and `python`.

    A control is stored under its own name, unless it is `UNBOUND`. Each setting of the `TASKS` that the file lacks
    gets a control under Advanced, unless it is `LEFT_OUT`. A worker gets ready for the first task.
    """

    TASKS: ClassVar[tuple[str, ...]]
    LEFT_OUT: ClassVar[tuple[str, ...]] = ()
    UNBOUND: ClassVar[tuple[str, ...]] = ()
    LOGIC: ClassVar[Callable[[], Any]]

    def __init__(self, parent: Any = None) -> None:
        # Without a parent, Slicer's constructor calls setup(), so it comes last.
        VTKObservationMixin.__init__(self)
        self.job: Job[Any] | None = None
        self.state: Any = None
        self._shown_chart: Any = None
        self._showing, self._starting, self._logged, self._removals = False, False, 0, 0
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        widget = slicer.util.loadUI(layout_file := self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.layout.addWidget(widget)
        self.ui, self.logic = slicer.util.childWidgetVariables(widget), type(self).LOGIC()
        self.prepare()
        self._bind({str(part.get("name")): part.get("class") for part in ElementTree.parse(layout_file).iter("widget")})
        self.ui.python.filters = ctk.ctkPathLineEdit.Files
        # A virtual environment's interpreter is a link to one that lacks its packages.
        self.ui.python.options = ctk.ctkPathLineEdit.DontResolveSymlinks
        self.ui.python.currentPath = external_python()
        follow_path(self.ui.python, set_external_python)
        self.ui.cancelButton.connect("clicked()", self._cancel)
        self._timer = qt.QTimer()
        self._timer.setInterval(_POLL_MILLISECONDS)
        self._timer.connect("timeout()", self._poll)
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._release_state)
        # A selector whose node is deleted moves on to a neighbour, which the user never chose.
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._begin_removal, priority=100)
        self.addObserver(scene, scene.NodeRemovedEvent, self._end_removal, priority=-100)
        for event in (scene.EndCloseEvent, scene.EndImportEvent, scene.EndBatchProcessEvent):
            self.addObserver(scene, event, self._adopt_state)
        self._adopt_state()

    def enter(self) -> None:
        self.ui.python.currentPath = external_python()
        self._adopt_state()
        self._warm_up()

    def cleanup(self) -> None:
        if self.job:
            self.job.cancel()
        self._timer.stop()
        stop_idle_worker()
        self.removeObservers()

    def onReload(self) -> None:  # noqa: N802
        """Slicer reloads only the module's own file."""
        for name in [name for name in sys.modules if name.partition(".")[0] == f"{self.moduleName}Lib"]:
            del sys.modules[name]
        ScriptedLoadableModuleWidget.onReload(self)

    def value(self, name: str) -> Any:
        return stored_value(self.state, name, self._controls[name].default)

    def arguments(self, task: str) -> dict[str, Any]:
        """For the logic: the task's settings, and the nodes that stand for its files."""
        nodes = [name for name in map(camel_case, TASKS[task].options) if name in self._selectors]
        return self.settings(task) | {name: self.state.GetNodeReference(name) for name in nodes}

    def settings(self, task: str) -> dict[str, Any]:
        return {name: self._controls[name].as_setting(self.value(name)) for name in self._settings_of(task)}

    def attempt(self, action: Callable[[], object]) -> None:
        """For a click that needs no job."""
        try:
            action()
        except (ChronoRegError, OSError) as error:
            self.show_error(str(error))
        self.show_state()

    def start(self, begin: Callable[[], Job[Any]]) -> None:
        # Installing packages keeps the event loop running, so the buttons must be off already.
        self._starting, self._logged = True, 0
        self.ui.logView.clear()
        self.ui.progressBar.value, self.ui.statusLabel.text = 0, "Starting"
        self.show_state()
        try:
            self.job = begin()
            self._timer.start()
        except (ChronoRegError, OSError) as error:
            self.show_error(str(error))
        finally:
            self._starting = False
            self.show_state()

    def show_error(self, message: str) -> None:
        self.ui.statusLabel.text = message
        slicer.util.errorDisplay(message, textFormat=qt.Qt.PlainText)

    def show_summary(self, label: Any, result: JobResult | None, absent: str = "") -> None:
        """The verdict heads the text, and colours a bar beside it."""
        label.text, label.visible = result.summary if result else absent, bool(result or absent)
        label.styleSheet = bar_style(result.verdict if result else None)

    def offer(self, button: Any, purpose: str, obstacle: str) -> None:
        """A button is off for as long as there is an obstacle, and its tooltip names it."""
        button.enabled, button.toolTip = not obstacle, obstacle or purpose

    def connect_report(self, name: str, result: Callable[[], JobResult]) -> None:
        """The buttons are NAMEButton, which opens it, and NAMESaveButton."""
        getattr(self.ui, f"{name}Button").connect("clicked()", lambda: self.open_report(result()))
        getattr(self.ui, f"{name}SaveButton").connect("clicked()", lambda: self.save_report(result()))

    def offer_report(self, name: str, result: JobResult | None, absent: str) -> None:
        obstacle = ("" if result.report else "The report's node was deleted.") if result else absent
        self.offer(getattr(self.ui, f"{name}Button"), "Open the report in a web browser.", obstacle)
        self.offer(getattr(self.ui, f"{name}SaveButton"), "Save the report as one HTML file.", obstacle)

    def save_report(self, result: JobResult) -> None:
        suggested = Path(slicer.app.defaultScenePath) / (re.sub(r"[^\w -]", "_", result.report.GetName()) + ".html")
        if not (path := qt.QFileDialog.getSaveFileName(self.parent, "Save report", str(suggested), "HTML (*.html)")):
            return
        # Not every dialog adds the suffix, and it has asked only about the name without.
        if not (Path(path).suffix or Path(f"{path}.html").exists()):
            path += ".html"
        try:
            self.ui.statusLabel.text = f"Saved {self.logic.writeReport(result, path)}"
        except ChronoRegError as error:
            self.show_error(str(error))

    def open_report(self, result: JobResult) -> None:
        try:
            path = self.logic.writeReport(result)
            if not qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path))):
                raise ChronoRegError(f"No web browser opened. The report is {path}")
        except (ChronoRegError, OSError) as error:
            self.show_error(str(error))

    def show_chart(self, chart: Any) -> None:
        """Only once, so that the user may change the layout."""
        if chart and chart is not self._shown_chart and chart.GetScene():
            self._shown_chart = chart
            slicer.modules.plots.logic().ShowChartInLayout(chart)

    def pair_obstacle(self) -> str:
        """Why the selectors fixed, moving, fixedLandmarks and movingLandmarks do not make a pair."""
        node = self.state.GetNodeReference
        if absent := [role for role in ("fixed", "moving") if not node(role)]:
            return f"Choose the {' and the '.join(absent)} volume."
        if node("fixed") is node("moving"):
            return "Choose two different volumes."
        if len(absent := [role for role in ("fixed", "moving") if not node(f"{role}Landmarks")]) == 1:
            return f"Choose the {absent[0]} landmarks too, or neither."
        return ""

    def prepare(self) -> None:
        """Connect the module's own buttons. What a control shows afterwards is its default."""

    def refresh(self, obstacle: str) -> None:
        """Update the module's own buttons and labels. `obstacle` is why no job can start, whatever the inputs."""

    def show_result(self, result: Any) -> None:
        """Called when a job has succeeded."""

    def flow_device(self) -> str | None:
        """Where the module's optical flow will run. None for a module that needs torch in its place."""
        return None

    def _warm_up(self) -> None:
        """Whatever is amiss, the first job says so."""
        with suppress(ChronoRegError, OSError):
            if self.state and not self.job and has_packages(learning=not (device := self.flow_device())):
                python = interpreter()
                keep(warm_worker(python) or Worker(python, (self.TASKS[0], device)))

    def _settings_of(self, task: str) -> dict[str, Option]:
        return {name: one for name, one in TASKS[task].options.items() if one.in_panel and name not in self.LEFT_OUT}

    def _bind(self, classes: Mapping[str, str | None]) -> None:
        """`classes` are those of the file's widgets. The Python is the application's, and overwriting is not kept."""
        options = {name: one for task in reversed(self.TASKS) for name, one in self._settings_of(task).items()}
        for name in dict.fromkeys(
            name for task in self.TASKS for name in self._settings_of(task) if name not in classes
        ):
            setattr(self.ui, name, new_widget(options[name]))
            self.ui.advancedSection.layout().addRow(caption(options[name].label or name), getattr(self.ui, name))
        plain = {name for name, kind in classes.items() if kind in PROPERTIES} - {"python", "overwrite", *self.UNBOUND}
        self._controls = {name: self._bind_value(name, options.get(name)) for name in sorted({*plain, *options})}
        self._selectors = [name for name, kind in classes.items() if kind == "qMRMLNodeComboBox"]
        for name in self._selectors:
            self._bind_selector(name)

    def _bind_value(self, name: str, option: Option | None) -> Control:
        return Control(getattr(self.ui, name), option, lambda value: self._store(store_value, name, value))

    def _bind_selector(self, name: str) -> None:
        selector = getattr(self.ui, name)
        selector.setMRMLScene(slicer.mrmlScene)
        selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: self._store(store_node, name, node))

    def _store(self, store: Callable[[Any, str, Any], None], name: str, value: Any) -> None:
        if self._is_settled():
            with slicer.util.NodeModify(self.state):
                store(self.state, name, value)

    def _is_settled(self) -> bool:
        """Otherwise controls change by themselves."""
        return bool(self.state) and not (self._showing or self._removals or slicer.mrmlScene.IsBatchProcessing())

    def _begin_removal(self, *_: Any) -> None:
        self._removals += 1

    def _end_removal(self, *_: Any) -> None:
        self._removals -= 1
        self.show_state()

    def _release_state(self, *_: Any) -> None:
        if self.state:
            self.removeObserver(self.state, "ModifiedEvent", self.show_state)
        self.state = None

    def _adopt_state(self, *_: Any) -> None:
        if not (slicer.mrmlScene.IsClosing() or slicer.mrmlScene.IsImporting()):
            self._release_state()
            self.state = self.logic.getParameterNode()
            self.addObserver(self.state, "ModifiedEvent", self.show_state)
            self.show_state()

    def show_state(self, *_: Any) -> None:
        if not self._is_settled():
            return
        busy = "A job is running." if self._starting or self.job else ""
        self.offer(self.ui.cancelButton, "Stop the job.", "" if self.job else "No job is running.")
        self.ui.progressBar.visible = bool(busy)
        self._showing = True
        try:
            check_format(self.state)
            for name in self._selectors:
                getattr(self.ui, name).setCurrentNode(self.state.GetNodeReference(name))
            for name, control in self._controls.items():
                control.show(self.value(name))
        except ChronoRegError as error:
            busy = str(error)
        finally:
            self._showing = False
        self.refresh(busy)

    def _cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self._poll()

    def _poll(self) -> None:
        if not (job := self.job):
            return
        job.poll()
        for line in job.log[self._logged :]:
            self.ui.logView.appendPlainText(line)
        self._logged = len(job.log)
        if job.running:
            self.ui.progressBar.value, self.ui.statusLabel.text = round(100 * job.fraction), job.activity
            self.show_chart(self.logic._liveChart())
            return
        self._timer.stop()
        self.job = None
        self.ui.statusLabel.text = "Finished." if job.result else "Cancelled."
        self.show_state()
        self._warm_up()
        if job.error:
            self.show_error(job.error)
        elif job.result:
            self.show_result(job.result)
