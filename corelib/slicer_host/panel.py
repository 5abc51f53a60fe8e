"""What every panel does: mirror its parameter node, and follow a job."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import ctk
import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from corelib.errors import ChronoRegError
from corelib.settings.declaring import declaration
from corelib.slicer_host.installing import external_python, set_external_python
from corelib.slicer_host.job import Job
from corelib.slicer_host.state import check_format, store_node, store_value, stored_value

_POLL_MILLISECONDS = 100
_VALUES = {
    "QComboBox": ("currentText", "currentTextChanged(QString)"),
    "QLineEdit": ("text", "textChanged(QString)"),
    "QSpinBox": ("value", "valueChanged(int)"),
    "ctkPathLineEdit": ("currentPath", "currentPathChanged(QString)"),
}


class JobPanel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """The .ui file has `progressBar`, `statusLabel`, `cancelButton`, `logView` and `python`.

    A control is stored under its own name. `SELECTORS` hold nodes. `VALUES` maps each other control to the settings
    class that declares it, or to None.
    """

    SELECTORS: ClassVar[tuple[str, ...]] = ()
    VALUES: ClassVar[Mapping[str, type | None]] = {}
    LOGIC: ClassVar[Callable[[], Any]]

    def __init__(self, parent: Any = None) -> None:
        # Without a parent, Slicer's constructor calls setup(), so it comes last.
        VTKObservationMixin.__init__(self)
        self.job: Job[Any] | None = None
        self.state: Any = None
        self._showing, self._starting, self._logged, self._removals = False, False, 0, 0
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        widget = slicer.util.loadUI(self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.layout.addWidget(widget)
        self.ui, self.logic = slicer.util.childWidgetVariables(widget), type(self).LOGIC()
        self._defaults = {name: self._bind_value(name, settings) for name, settings in self.VALUES.items()}
        for name in self.SELECTORS:
            self._bind_selector(name)
        self.ui.python.filters = ctk.ctkPathLineEdit.Files
        self.ui.python.currentPath = external_python()
        self.ui.python.connect("currentPathChanged(QString)", set_external_python)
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

    def cleanup(self) -> None:
        self._cancel()
        self.removeObservers()

    def onReload(self) -> None:  # noqa: N802
        """Slicer reloads only the module's own file."""
        for name in [name for name in sys.modules if name.partition(".")[0] == f"{self.moduleName}Lib"]:
            del sys.modules[name]
        ScriptedLoadableModuleWidget.onReload(self)

    def value(self, name: str) -> Any:
        return stored_value(self.state, name, self._defaults[name])

    def start(self, begin: Callable[[], Job[Any]]) -> None:
        # Installing packages keeps the event loop running, so the buttons must be off already.
        self._starting, self._logged = True, 0
        self.ui.logView.clear()
        self.ui.progressBar.value, self.ui.statusLabel.text = 0, "Starting"
        self._show_state()
        try:
            self.job = begin()
            self._timer.start()
        except (ChronoRegError, OSError) as error:
            self.show_error(str(error))
        finally:
            self._starting = False
            self._show_state()

    def show_error(self, message: str) -> None:
        self.ui.statusLabel.text = message
        slicer.util.errorDisplay(message, textFormat=qt.Qt.PlainText)

    def offer(self, button: Any, purpose: str, obstacle: str) -> None:
        """A button is off for as long as there is an obstacle, and its tooltip names it."""
        button.enabled, button.toolTip = not obstacle, obstacle or purpose

    def refresh(self, obstacle: str) -> None:
        """Update the module's own buttons and labels. `obstacle` is why no job can start, whatever the inputs."""

    def show_progress(self) -> None:
        """Called on each poll of a job."""

    def show_result(self, result: Any) -> None:
        """Called when a job has succeeded."""

    def _bind_value(self, name: str, settings: type | None) -> Any:
        """Returns the default."""
        control = getattr(self.ui, name)
        attribute, signal = _VALUES[control.className()]
        if settings:
            declared = declaration(settings, name)
            control.toolTip = declared.metadata["help"]
            if "choices" in declared.metadata:
                control.addItems(list(declared.metadata["choices"]))
            else:
                control.setRange(*(min(bound, 2**31 - 1) for bound in declared.metadata["range"]))
            setattr(control, attribute, declared.default)
        control.connect(signal, lambda value: self._store(store_value, name, value))
        return getattr(control, attribute)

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
        self._show_state()

    def _release_state(self, *_: Any) -> None:
        if self.state:
            self.removeObserver(self.state, "ModifiedEvent", self._show_state)
        self.state = None

    def _adopt_state(self, *_: Any) -> None:
        if not (slicer.mrmlScene.IsClosing() or slicer.mrmlScene.IsImporting()):
            self._release_state()
            self.state = self.logic.getParameterNode()
            self.addObserver(self.state, "ModifiedEvent", self._show_state)
            self._show_state()

    def _show_state(self, *_: Any) -> None:
        if not self._is_settled():
            return
        busy = "A job is running." if self._starting or self.job else ""
        self.offer(self.ui.cancelButton, "Stop the job.", "" if self.job else "No job is running.")
        self.ui.progressBar.visible = bool(busy)
        self._showing = True
        try:
            check_format(self.state)
            for name in self.SELECTORS:
                getattr(self.ui, name).setCurrentNode(self.state.GetNodeReference(name))
            for name in self.VALUES:
                control = getattr(self.ui, name)
                attribute, _signal = _VALUES[control.className()]
                # Setting the same text again would move the cursor.
                if getattr(control, attribute) != self.value(name):
                    setattr(control, attribute, self.value(name))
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
            self.show_progress()
            return
        self._timer.stop()
        self.job = None
        self.ui.statusLabel.text = "Finished." if job.result else "Cancelled."
        self._show_state()
        if job.error:
            self.show_error(job.error)
        elif job.result:
            self.show_result(job.result)
