"""Controls that show a setting."""

from collections.abc import Callable
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import declaration

_PROPERTIES = {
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


class Control:
    """It takes its tooltip, choices, range and default from the setting `name` of `settings`, if there are any.

    A spin box shows a default of None as one below its range, and a line of text as empty.
    """

    def __init__(self, widget: Any, name: str, settings: type | None, changed: Callable[[Any], None]) -> None:
        self._widget, self._name = widget, name
        self._property, signal = _PROPERTIES[widget.className()]
        self._declared = declared = declaration(settings, name) if settings else None
        if declared:
            widget.toolTip, default = declared.metadata["help"], declared.default
            if self._property == "currentText":
                widget.addItems(["automatic"] * (default is None) + list(declared.metadata["choices"]))
                default = default or "automatic"
            elif self._property == "value":
                low, high = declared.metadata["range"]
                widget.setRange(low - (default is None), min(high, 2**31 - 1))
                default = low - 1 if default is None else default
            elif self._property == "text":
                default = "" if default is None else str(default)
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
        assert self._declared
        value = value.strip() if isinstance(value, str) else value
        if value in (self.default, ""):
            return self._declared.default
        if self._property != "text" or "range" not in self._declared.metadata:
            return value
        try:
            return float(value)
        except ValueError as error:
            raise ChronoRegError(f"{self._name} must be a number with a decimal point, not {value!r}.") from error
