"""A control for each parameter of optical flow, and the saved sets of them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer

from corelib.errors import ChronoRegError
from corelib.settings.declaring import options_of
from corelib.settings.flow import PRESETS, Parameters, format_params, overridden, parameter_values, parse_params
from corelib.slicer_host import parameter_sets
from corelib.slicer_host.controls import Control, caption, new_widget
from corelib.slicer_host.panel import JobPanel
from corelib.slicer_host.state import store_value, stored_value

_NO_SET = "(none)"


class ParameterControls:
    """The scene keeps the values that replace the preset's as one line of text. The controls show what results.

    Each is `panel.ui.METHOD_NAME`, such as `features_smoothness`.
    """

    def __init__(self, panel: JobPanel) -> None:
        self._panel, self._ui, self._is_showing = panel, panel.ui, False
        self._names: list[str] | None = None
        self._forms: dict[str, Any] = {}
        self._controls: dict[str, dict[str, Control]] = {}
        for parameters in {preset.method: preset for preset in PRESETS.values()}.values():
            self._add_form(parameters)
        self._ui.parameterSet.connect("currentTextChanged(QString)", self._choose)
        actions = {"saveSet": self._save, "deleteSet": self._delete, "importSet": self._import, "reset": self._reset}
        for name, action in actions.items():
            getattr(self._ui, f"{name}Button").connect("clicked()", partial(panel.attempt, action))

    @property
    def values(self) -> dict[str, Any]:
        return parse_params(self._text)

    def use(self, values: Mapping[str, Any], name: str = "") -> None:
        with slicer.util.NodeModify(state := self._panel.state):
            store_value(state, "params", format_params(values))
            store_value(state, "paramsSet", name)

    def refresh(self) -> None:
        ui, names, chosen = self._ui, parameter_sets.set_names(), stored_value(self._panel.state, "paramsSet", "")
        try:
            shown, problem = overridden(self._preset, self.values), ""
        except ChronoRegError as error:
            shown, problem = self._preset, f"The values {self._text!r} cannot be used. {error} Click Reset."
        ui.parametersProblem.text, ui.parametersProblem.visible = problem, bool(problem)
        ui.parametersSection.text = "Parameters" + (f": {chosen or 'changed'}" if self._text.strip() else "")
        self._is_showing = True
        try:
            if names != self._names:
                self._names = names
                ui.parameterSet.clear()
                ui.parameterSet.addItems([_NO_SET, *names])
            ui.parameterSet.currentText = chosen if chosen in names else _NO_SET
            for method, form in self._forms.items():
                form.visible = method == shown.method and not problem
            for name, control in self._controls[shown.method].items():
                control.show(getattr(shown, name))
        finally:
            self._is_showing = False
        self._panel.offer(ui.deleteSetButton, "Delete this set's file.", "" if chosen in names else "Choose a set.")
        self._panel.offer(ui.resetButton, "Go back to the preset's values.", "" if self._text else "They are shown.")

    @property
    def _text(self) -> str:
        return stored_value(self._panel.state, "params", "")

    @property
    def _preset(self) -> Parameters:
        return PRESETS.get(self._panel.value("preset"), PRESETS["default"])

    def _add_form(self, parameters: Parameters) -> None:
        form = self._forms[parameters.method] = qt.QWidget()
        layout, controls = qt.QFormLayout(form), self._controls.setdefault(parameters.method, {})
        layout.setContentsMargins(0, 0, 0, 0)
        for name, option in options_of(parameters).items():
            setattr(self._ui, f"{parameters.method}_{name}", widget := new_widget(option))
            controls[name] = Control(widget, option, partial(self._change, name))
            layout.addRow(caption(name), widget)
        self._ui.parametersSection.layout().addWidget(form)

    def _change(self, name: str, value: Any) -> None:
        if self._is_showing or not self._panel.state:
            return
        with suppress(ChronoRegError):
            wanted, values = replace(overridden(self._preset, self.values), **{name: value}), self.values
            values[name] = value
            # Values that name every parameter of the first release would turn the later ones off.
            self.use(values if overridden(self._preset, values) == wanted else parameter_values(wanted))

    def _choose(self, name: str) -> None:
        if not self._is_showing:
            self._panel.attempt(partial(self._load, name) if name != _NO_SET else self._reset)

    def _load(self, name: str) -> None:
        self.use(parameter_sets.read_set(name, self._panel.value("preset")), name)

    def _reset(self) -> None:
        self.use({})

    def _save(self) -> None:
        if name := qt.QInputDialog.getText(self._panel.parent, "Save parameters", "Name:").strip():
            self._keep(name, lambda: self.values)

    def _import(self) -> None:
        folder = slicer.app.defaultScenePath
        if path := qt.QFileDialog.getOpenFileName(self._panel.parent, "Import parameters", folder, "JSON (*.json)"):
            # Every result's file has this name.
            name = Path(path).parent.name if Path(path).name == "params.json" else Path(path).stem
            self._keep(name, lambda: parameter_sets.read_set(path, self._panel.value("preset")))

    def _keep(self, name: str, values: Callable[[], Mapping[str, Any]]) -> None:
        if not parameter_sets.set_path(name).exists() or slicer.util.confirmOkCancelDisplay(f"Replace '{name}'?"):
            self._ui.statusLabel.text = f"Saved {parameter_sets.save_set(name, values(), self._panel.value('preset'))}"
            self._load(name)

    def _delete(self) -> None:
        if slicer.util.confirmOkCancelDisplay(f"Delete the parameter set '{self._ui.parameterSet.currentText}'?"):
            parameter_sets.delete_set(self._ui.parameterSet.currentText)
            self.use(self.values)
