"""The radius of any method's field."""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.field import displaced
from corelib.geometry.grid import grid_in_3d, voxel_centres_mm
from corelib.geometry.regridding import blurring_bands, coarsened, filtered
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels
from corelib.registration.methods import Solution


@dataclass(frozen=True)
class Uncertainty:
    """`radius`, in millimetres on the fixed grid, holds the true point with a probability of 95 %.

    `basis` is a sentence that says how it was found, or why there is none.
    """

    radius: Volume | None
    basis: str


def estimate_uncertainty(solution: Solution, reverse: DisplacementField | None) -> Uncertainty:
    if reverse is None:
        return Uncertainty(None, "There is no reverse registration.")
    field, full = solution.result.field, grid_in_3d(solution.result.field.grid)
    points = voxel_centres_mm(grid := coarsened(full, full.extent_mm.max() / 64))
    misses = np.square(displaced(reverse, displaced(field, points)) - points).sum(axis=-1)[None].astype(np.float32)
    radius = np.sqrt(0.5 + 4 * filtered(cpu_kernels(), misses, blurring_bands(grid, full, grid.spacing_mm)))
    return Uncertainty(adopt_volume(radius, field.grid), "It follows inverse consistency alone, and is not calibrated.")
