"""What a task's declaration holds, and how its options follow from it."""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from corelib.settings.declaring import REQUIRED, Option
from corelib.settings.inputs import ImageFiles


@dataclasses.dataclass(frozen=True)
class Task:
    """`arguments` are those of `function`: each a declared setting, or a dataclass whose fields are options.

    `result` is the type of its record or, for a task that writes no result folder, a sentence for what it returns.
    `changes` alter options for this task alone, and those `without` are not offered. `hastened` is for a quick job.
    """

    name: str
    help: str
    function: str
    result: Any
    arguments: Mapping[str, Any]
    changes: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    without: tuple[str, ...] = ()
    hastened: bool = False

    @cached_property
    def options(self) -> dict[str, Option]:
        return {
            name: dataclasses.replace(option, **self.changes.get(name, {}))
            for name, option in _flattened(self.arguments)
            if name not in self.without
        }

    def load(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"corelib.jobs.{self.function}")

    def bind(self, **values: Any) -> dict[str, Any]:
        """The function's arguments from values of its options. What lacks a required one is left for the caller."""
        defaults = {name: change["default"] for name, change in self.changes.items() if "default" in change}
        left = defaults | {name: value for name, value in values.items() if name in self.options}
        arguments = _taken(self.arguments, left)
        if unknown := [name for name in values if name in left or name not in self.options]:
            raise TypeError(f"{self.name} got an unexpected keyword argument {unknown[0]!r}")
        return arguments


def _parts(members: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str, Any]]:
    """Each member's name, its name or prefix among the options, and its Option or its dataclass."""
    for name, member in members.items():
        if isinstance(member, dataclasses.Field):
            member = member.metadata.get("option", member.type)
        if isinstance(member, Option):
            yield name, "_".join(filter(None, (prefix, name if member.name is None else member.name))), member
        elif dataclasses.is_dataclass(member):
            yield name, name if member is ImageFiles else "", member


def _flattened(members: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Option]]:
    for _, name, part in _parts(members, prefix):
        yield from [(name, part)] if isinstance(part, Option) else _flattened(part.__dataclass_fields__, name)


def _taken(members: Mapping[str, Any], values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    taken: dict[str, Any] = {}
    for member, name, part in _parts(members, prefix):
        if isinstance(part, Option):
            taken |= {member: values.pop(name)} if name in values else {}
        elif all(key in values for key, one in _flattened(part.__dataclass_fields__, name) if one.default is REQUIRED):
            taken[member] = part(**_taken(part.__dataclass_fields__, values, name))
    return taken
