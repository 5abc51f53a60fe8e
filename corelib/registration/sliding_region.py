"""The part of the fixed image that the user says slides."""

from collections.abc import Sequence

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.settings.flow import FeatureParameters
from corelib.settings.registration import RegistrationSettings


def sliding_region_of(structures: Sequence[Structure], grid: Grid, settings: RegistrationSettings) -> Volume | None:
    """The named structure, or all of them, as a mask on `grid`."""
    name, parameters = settings.sliding_structure, settings.parameters
    if not structures:
        if name:
            raise ChronoRegError(f"There is no sliding region to find {name!r} in.", "Give its file too.")
        return None
    if not (isinstance(parameters, FeatureParameters) and parameters.sliding_rounds):
        raise ChronoRegError(
            "These settings let nothing slide.", "Leave the sliding region out, or use the default preset's."
        )
    chosen = [one for one in structures if not name or one.name.strip().casefold() == str(name).strip().casefold()]
    if not chosen:
        there = ", ".join(one.name for one in structures)
        raise ChronoRegError(f"The sliding region has no structure {name!r}. It has {there}.", "Name one of those.")
    coverage = np.zeros(grid_in_3d(grid).shape, np.float32)
    for structure in chosen:
        box, part = structure.in_box(grid_in_3d(grid))
        coverage[box] += part
    inside = coverage >= 0.5
    if inside.all() or not inside.any():
        raise ChronoRegError(
            f"The sliding region covers {'all' if inside.any() else 'none'} of the fixed image.",
            "Check that it was drawn on that image, round what slides.",
        )
    return adopt_volume(inside, grid)
