"""A package's names that are imported on first use, and those that the top package hands down."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

_HANDED_DOWN: list[Callable[[str], Any]] = []


def lazy_names(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """The package's `__getattr__`. `modules` maps those of corelib to their names; without names, it is one itself."""

    def imported(name: str) -> Any:
        for module, names in modules.items():
            if name in (names.split() or [module]):
                found = importlib.import_module(f"corelib.{module}")
                return getattr(found, name) if names else found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return imported


def hand_down(functions: Callable[[str], Any]) -> None:
    """The public types lie below `io`, but their methods take paths and other libraries' images, and make those."""
    _HANDED_DOWN[:] = [functions]


def handed_down(name: str) -> Callable[..., Any]:
    return _HANDED_DOWN[0](name)
