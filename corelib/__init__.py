"""ChronoReg's headless core: align medical images.

import corelib

fixed = corelib.read_volume("exhale.nrrd")
moving = corelib.read_volume("inhale.nrrd")
result = corelib.register(fixed, moving)
warped = result.field.warp(moving)
"""

import importlib
from typing import TYPE_CHECKING, Any

from corelib.errors import ChronoRegError
from corelib.version import __version__

if TYPE_CHECKING:
    from corelib.geometry import CohortRow, DisplacementField, Grid, Landmarks, Volume
    from corelib.io import (
        read_cohort,
        read_field,
        read_image,
        read_landmarks,
        read_visits,
        read_volume,
        write_field,
        write_landmarks,
        write_volume,
    )
    from corelib.registration import Registration, TunedError, Tuning, TuningTrial, register, tune

__all__ = [
    "ChronoRegError",
    "CohortRow",
    "DisplacementField",
    "Grid",
    "Landmarks",
    "Registration",
    "TunedError",
    "Tuning",
    "TuningTrial",
    "Volume",
    "__version__",
    "read_cohort",
    "read_field",
    "read_image",
    "read_landmarks",
    "read_visits",
    "read_volume",
    "register",
    "tune",
    "write_field",
    "write_landmarks",
    "write_volume",
]

# Imported on first use, so that `import corelib` works before any dependency is installed.
_PACKAGES = {
    "geometry": ("CohortRow", "DisplacementField", "Grid", "Landmarks", "Volume"),
    "io": (
        "read_cohort",
        "read_field",
        "read_image",
        "read_landmarks",
        "read_visits",
        "read_volume",
        "write_field",
        "write_landmarks",
        "write_volume",
    ),
    "registration": ("Registration", "TunedError", "Tuning", "TuningTrial", "register", "tune"),
}


def __getattr__(name: str) -> Any:
    for package, names in _PACKAGES.items():
        if name in names:
            return getattr(importlib.import_module(f"corelib.{package}"), name)
    if name in ("curriculum", "longitudinal", "tuning"):
        return importlib.import_module(f"corelib.{name}")
    raise AttributeError(f"module 'corelib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
