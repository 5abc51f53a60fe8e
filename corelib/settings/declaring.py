"""How a setting states its default, range and help text, once."""

import dataclasses
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from corelib.errors import ChronoRegError


def number(default: float, low: float, high: float, description: str) -> Any:
    """A number in a closed range. It is whole if its default is."""
    return dataclasses.field(default=default, metadata={"help": description, "range": (low, high)})


def optional_number(low: float, high: float, description: str) -> Any:
    """A number, or None for a default that is worked out later. It is whole if `low` is."""
    return dataclasses.field(default=None, metadata={"help": description, "range": (low, high)})


def flag(default: bool, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


def text(default: str | None, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


def like(settings: type, name: str, description: str = "") -> Any:
    """The same as another class's setting."""
    other = declaration(settings, name)
    metadata = {**other.metadata, "help": description or other.metadata["help"]}
    return dataclasses.field(default=other.default, metadata=metadata)


def choice(default: str | None, choices: Sequence[str], description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description, "choices": tuple(choices)})


def declaration(settings: Any, name: str) -> dataclasses.Field[Any]:
    return settings.__dataclass_fields__[name]


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks each field against its declaration."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool) and value not in (True, False):
                raise ChronoRegError(f"{field.name} must be True or False, not {value!r}.")
            if isinstance(field.default, bool):
                vars(self)[field.name] = bool(value)
            elif "range" in field.metadata and not (value is None and field.default is None):
                vars(self)[field.name] = _checked_number(field, value)
            elif "choices" in field.metadata and value not in (*field.metadata["choices"], field.default):
                choices = ", ".join(field.metadata["choices"])
                raise ChronoRegError(f"{field.name} must be one of {choices}, not {value!r}.")


def _checked_number(field: dataclasses.Field[Any], value: Any) -> float:
    low, high = field.metadata["range"]
    whole = isinstance(low if field.default is None else field.default, int)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and (not whole or value == math.floor(value))):
        kind = "a whole number" if whole else "a number"
        raise ChronoRegError(f"{field.name} must be {kind} from {low:g} to {high:g}, not {value!r}.")
    return int(value) if whole else float(value)
