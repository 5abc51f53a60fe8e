"""Controls that show a setting."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctk
import qt

from corelib.settings.declaring import Option

PROPERTIES = {
    "QCheckBox": ("checked", "toggled(bool)"),
    "QComboBox": ("currentText", "currentTextChanged(QString)"),
    "QDoubleSpinBox": ("value", "valueChanged(double)"),
    "QLineEdit": ("text", "textChanged(QString)"),
    "QSpinBox": ("value", "valueChanged(int)"),
    "ctkPathLineEdit": ("currentPath", "currentPathChanged(QString)"),
}
_DECIMALS, _MOST_DECIMALS = 3, 12


def caption(name: str) -> str:
    words = name[0].upper() + name[1:].replace("_", " ")
    return re.sub(r" mm$", " (mm)", words) + ":"


def follow_path(widget: Any, changed: Callable[[str], None]) -> None:
    """CTK announces no empty path, only that its input is no longer valid."""
    widget.connect("currentPathChanged(QString)", changed)
    widget.connect("validInputChanged(bool)", lambda: changed(widget.currentPath))


def new_widget(option: Option) -> Any:
    if option.kind is Path:
        widget = ctk.ctkPathLineEdit()
        widget.filters = ctk.ctkPathLineEdit.Dirs if "DIR" in str(option.metavar) else ctk.ctkPathLineEdit.Files
        return widget
    if option.range:
        return qt.QSpinBox() if option.kind is int else qt.QDoubleSpinBox()
    return (qt.QCheckBox if option.kind is bool else qt.QComboBox if option.choices else qt.QLineEdit)()


class Control:
    """It takes its tooltip, choices, range and default from its option, if it has one.

    A spin box shows a default of None as a value below its range, and a line of text as empty.
    """

    def __init__(self, widget: Any, option: Option | None, changed: Callable[[Any], None]) -> None:
        self._widget, self._option = widget, option
        self._property, signal = PROPERTIES[widget.className()]
        if option:
            widget.toolTip, default = widget.toolTip or option.help, option.default
            if self._property == "currentText":
                widget.addItems(["automatic"] * (default is None) + list(option.choices))
                default = default or "automatic"
            elif self._property == "value":
                default = _set_range(widget, option)
            elif self._property != "checked":
                default = "" if default in (None, ()) else str(default)
            self.show(default)
        self.default = getattr(widget, self._property)
        if self._property == "currentPath":
            follow_path(widget, changed)
        else:
            widget.connect(signal, changed)

    def show(self, value: Any) -> None:
        value = self._number(value) if self._property == "value" else value
        # Setting the same text again would move the cursor.
        if getattr(self._widget, self._property) != value:
            if self._widget.className() == "QDoubleSpinBox":
                self._widget.decimals = max(self._widget.decimals, _decimals_of(value))
            setattr(self._widget, self._property, value)

    def as_setting(self, value: Any) -> Any:
        assert self._option
        value = self._number(value) if self._property == "value" else value
        value = value.strip() if isinstance(value, str) else value
        if value in (self.default, ""):
            return self._option.default
        return self._option.parse(value) if self._option.parse else value

    def _number(self, value: Any) -> float:
        """As the box shows it. Earlier releases stored whatever was typed."""
        try:
            number = float(value.replace(",", ".")) if isinstance(value, str) else value
        except ValueError:
            return self.default
        number = min(max(number, self._widget.minimum), self._widget.maximum) if number == number else self.default
        return round(number) if self._widget.className() == "QSpinBox" else number


def _set_range(widget: Any, option: Option) -> float:
    """Returns the value that stands for the default."""
    assert option.range
    (low, high), default, unset = option.range, option.default, option.range[0] - 1
    if widget.className() == "QDoubleSpinBox":
        usual = default or (1e-3 if 0 < low < 1e-3 else 1)
        widget.decimals = max(_DECIMALS, _decimals_of(low))
        widget.singleStep = 10.0 ** math.floor(math.log10(usual) - 0.5)
        unset = 0 if low > 0 else low - widget.singleStep
    if default is None:
        widget.specialValueText = widget.specialValueText or "automatic"
    widget.setRange(unset if default is None else low, min(high, 2**31 - 1))
    return unset if default is None else default


def _decimals_of(value: float) -> int:
    return next((count for count in range(_MOST_DECIMALS) if round(value, count) == value), _MOST_DECIMALS)
