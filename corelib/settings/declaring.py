"""How a setting states its default, range and help text, once."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError

REQUIRED: Any = dataclasses.MISSING


@dataclasses.dataclass(frozen=True)
class Option:
    """All that the command line, a panel and a resume need to know of a setting. `kind` is the type that is typed."""

    kind: Any
    default: Any
    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    parse: Callable[[str], Any] | None = None
    """For a value that is written as a line of text."""
    name: str | None = None
    """Where the option's differs from the field's."""
    takes_path: bool = False
    """Beside its choices."""
    label: str | None = None
    """In a panel, where its name would mislead."""
    positional: bool = False
    negatable: bool = True
    in_panel: bool = True
    incidental: bool = False
    """It may change when a job is resumed."""


def declared(kind: Any, default: Any, description: str, metavar: str | None = None, **traits: Any) -> Any:
    option = Option(kind, default, description, metavar, **traits)
    return dataclasses.field(default=default, metadata={"option": option})


def number(default: float, low: float, high: float, description: str, metavar: str = "NUMBER") -> Any:
    """A number in a closed range. It is whole if its default is."""
    return declared(type(default), default, description, metavar, range=(low, high))


def optional_number(low: float, high: float, description: str) -> Any:
    """A number, or None for a default that is worked out later. It is whole if `low` is."""
    return declared(type(low), None, description, "NUMBER", range=(low, high))


def flag(default: bool, description: str, **traits: Any) -> Any:
    return declared(bool, default, description, **traits)


def switch(description: str) -> Any:
    """A flag that only the command line has, and that has no --no- form."""
    return flag(False, description, negatable=False, in_panel=False)


def text(default: str | None, description: str, metavar: str = "COLUMN", **traits: Any) -> Any:
    return declared(str, default, description, metavar, **traits)


def choice(default: str | None, choices: Sequence[str], description: str, **traits: Any) -> Any:
    return declared(str, default, description, "|".join(choices), choices=tuple(choices), **traits)


def path(description: str, metavar: str = "FILE", default: Any = None, **traits: Any) -> Any:
    return declared(Path, default, description, metavar, in_panel=False, **traits)


def argument(description: str, metavar: str, **traits: Any) -> Any:
    return path(description, metavar, REQUIRED, positional=True, **traits)


def like(settings: type, name: str, description: str = "") -> Any:
    """The same as another class's setting."""
    option = dataclasses.replace(other := options_of(settings)[name], help=description or other.help)
    return dataclasses.field(default=option.default, metadata={"option": option})


def options_of(settings: Any) -> dict[str, Option]:
    return {field.name: field.metadata["option"] for field in dataclasses.fields(settings) if field.metadata}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks each field against its declaration."""

    def __post_init__(self) -> None:
        for name, option in options_of(self).items():
            value = getattr(self, name)
            if option.kind is bool:
                if value not in (True, False):
                    raise ChronoRegError(f"{name} must be True or False, not {value!r}.")
                vars(self)[name] = bool(value)
            elif option.range and not (value is None and option.default is None):
                vars(self)[name] = _checked_number(name, value, *option.range, whole=option.kind is int)
            elif option.choices and value not in (*option.choices, option.default):
                if not (option.takes_path and isinstance(value, str | Path) and value and os.path.exists(value)):  # noqa: PTH110
                    choices = ", ".join(option.choices) + ", or a path that exists" * option.takes_path
                    raise ChronoRegError(
                        f"{name} must be one of {choices}, not {str(value) if isinstance(value, Path) else value!r}."
                    )
                vars(self)[name] = Path(value)


def _checked_number(name: str, value: Any, low: float, high: float, *, whole: bool) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and (not whole or value == math.floor(value))):
        kind = "a whole number" if whole else "a number"
        raise ChronoRegError(f"{name} must be {kind} from {low:g} to {high:g}, not {value!r}.")
    return int(value) if whole else float(value)
