"""Registration in memory: prepare the images, find a start, solve the flow or ask a network, and tune."""

import importlib
from typing import TYPE_CHECKING, Any

from corelib.registration.registering import register, register_with
from corelib.registration.result import Registration

if TYPE_CHECKING:
    from corelib.registration.tuning import TunedError, Tuning, TuningTrial, tune

__all__ = ["Registration", "TunedError", "Tuning", "TuningTrial", "register", "register_with", "tune"]


def __getattr__(name: str) -> Any:
    """A registration need not wait for the search's modules."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.tuning"), name)
