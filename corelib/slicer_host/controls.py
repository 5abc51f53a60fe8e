"""Controls that show a setting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctk
import qt

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Option

PROPERTIES = {
    "QCheckBox": ("checked", "toggled(bool)"),
    "QComboBox": ("currentText", "currentTextChanged(QString)"),
    "QLineEdit": ("text", "textChanged(QString)"),
    "QSpinBox": ("value", "valueChanged(int)"),
    "ctkPathLineEdit": ("currentPath", "currentPathChanged(QString)"),
}


def follow_path(widget: Any, changed: Callable[[str], None]) -> None:
    """CTK announces no empty path, only that its input is no longer valid."""
    widget.connect("currentPathChanged(QString)", changed)
    widget.connect("validInputChanged(bool)", lambda: changed(widget.currentPath))


def new_widget(option: Option) -> Any:
    if option.kind is Path:
        widget = ctk.ctkPathLineEdit()
        widget.filters = ctk.ctkPathLineEdit.Dirs if "DIR" in str(option.metavar) else ctk.ctkPathLineEdit.Files
        return widget
    return (qt.QCheckBox if option.kind is bool else qt.QComboBox if option.choices else qt.QLineEdit)()


class Control:
    """It takes its tooltip, choices, range and default from its option, if it has one.

    A spin box shows a default of None as one below its range, and a line of text as empty.
    """

    def __init__(self, widget: Any, name: str, option: Option | None, changed: Callable[[Any], None]) -> None:
        self._widget, self._name, self._option = widget, name, option
        self._property, signal = PROPERTIES[widget.className()]
        if option:
            widget.toolTip, default = widget.toolTip or option.help, option.default
            if self._property == "currentText":
                widget.addItems(["automatic"] * (default is None) + list(option.choices))
                default = default or "automatic"
            elif self._property == "value" and option.range:
                low, high = option.range
                widget.setRange(low - (default is None), min(high, 2**31 - 1))
                default = low - 1 if default is None else default
            elif self._property != "checked":
                default = "" if default in (None, ()) else str(default)
            self.show(default)
        self.default = getattr(widget, self._property)
        if self._property == "currentPath":
            follow_path(widget, changed)
        else:
            widget.connect(signal, changed)

    def show(self, value: Any) -> None:
        # Setting the same text again would move the cursor.
        if getattr(self._widget, self._property) != value:
            setattr(self._widget, self._property, value)

    def as_setting(self, value: Any) -> Any:
        assert self._option
        value = value.strip() if isinstance(value, str) else value
        if value in (self.default, ""):
            return self._option.default
        if self._property != "text" or not self._option.range:
            return self._option.parse(value) if self._option.parse else value
        try:
            return float(value)
        except ValueError as error:
            raise ChronoRegError(f"{self._name} must be a number with a decimal point, not {value!r}.") from error
