"""ChronoReg's headless core: align medical images.

import corelib

fixed = corelib.read_volume("exhale.nrrd")
moving = corelib.read_volume("inhale.nrrd")
result = corelib.register(fixed, moving)
warped = result.field.warp(moving)
"""

from typing import TYPE_CHECKING

from corelib.errors import ChronoRegError
from corelib.lazy import lazy_names
from corelib.version import __version__

if TYPE_CHECKING:
    from corelib.alignment import RigidParameters, rigid_parameters
    from corelib.geometry import DisplacementField, Grid, Landmarks, Volume
    from corelib.geometry.composing import compose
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
    from corelib.io.transforms.matrices import write_matrix
    from corelib.preprocessing.cohort import CohortRow
    from corelib.registration import Registration, register
    from corelib.registration.assessment import Assessment, assess
    from corelib.registration.tuning import TunedError, Tuning, TuningTrial, tune

__all__ = [
    "Assessment",
    "ChronoRegError",
    "CohortRow",
    "DisplacementField",
    "Grid",
    "Landmarks",
    "Registration",
    "RigidParameters",
    "TunedError",
    "Tuning",
    "TuningTrial",
    "Volume",
    "__version__",
    "assess",
    "compose",
    "read_cohort",
    "read_field",
    "read_image",
    "read_landmarks",
    "read_visits",
    "read_volume",
    "register",
    "rigid_parameters",
    "tune",
    "write_field",
    "write_landmarks",
    "write_matrix",
    "write_volume",
]

# Imported on first use, so that `import corelib` works before any dependency is installed.
__getattr__ = lazy_names(
    __name__,
    {
        "alignment": "RigidParameters rigid_parameters",
        "geometry.composing": "compose",
        "io.transforms.matrices": "write_matrix",
        "geometry": "DisplacementField Grid Landmarks Volume",
        "io": " ".join(name for name in __all__ if name.startswith(("read_", "write_"))),
        "preprocessing.cohort": "CohortRow",
        "registration": "Registration register",
        "registration.assessment": "Assessment assess",
        "registration.tuning": "TunedError Tuning TuningTrial tune",
        **dict.fromkeys(("curriculum", "longitudinal", "tuning"), ""),
    },
)


def __dir__() -> list[str]:
    return list(__all__)
