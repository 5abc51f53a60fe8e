"""Places that are brighter or darker than their surroundings on every side, at any size."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round
from corelib.geometry.regridding import coarsened, long_axes
from corelib.geometry.sampling import values_at_points
from corelib.tracking.stacks import Singles, blurred
from corelib.tracking.visits import Visit

# Of the body's longest side: in a chest, blobs of about 6 to 60 mm.
_SMALLEST_SIGMA, _SCALES, _STEP = 1 / 150, 6, 1.5
# The weakest curvature over the strongest, and as a part of the window.
_LEAST_ROUNDNESS, _LEAST_CONTRAST = 0.15, 0.002
_BRIGHTEST_CT = 0.85


@dataclass(frozen=True)
class Blobs:
    """A row for each, from the clearest on. `contrast` is negative for a dark one."""

    centres_mm: Doubles
    radii_mm: Doubles
    contrast: Doubles


def blobs_in(visit: Visit) -> Blobs:
    box, grid = box_round(visit.image.grid, visit.corners_mm, 0)
    values, axes = np.nan_to_num(visit.image.array[None, *box]), long_axes(grid)
    # Otherwise bone and contrast agent would outrank every nodule.
    values.clip(0, _BRIGHTEST_CT if visit.is_calibrated else None, out=values)
    sigma_mm = max(_SMALLEST_SIGMA * grid.extent_mm[axes].max(), 1.2 * grid.spacing_mm[axes].min())
    blur_mm, found = 0.0, []
    for _ in range(_SCALES):
        coarse = coarsened(grid, 0.85 * sigma_mm)
        values, grid = blurred(values, grid, np.sqrt(sigma_mm**2 - blur_mm**2), coarse), coarse
        found.append(_peaks(values, grid, sigma_mm))
        blur_mm, sigma_mm = sigma_mm, _STEP * sigma_mm
    rows = np.concatenate(found)
    rows = rows[values_at_points(visit.body.array[None], visit.body.grid, rows[:, :3])[0] > 0.5]
    rows = rows[np.argsort(-abs(rows[:, 4]) * np.sqrt(rows[:, 3]), kind="stable")]
    is_kept = np.ones(len(rows), bool)
    # One blob shows at several sizes.
    for row, near in enumerate(scipy.spatial.KDTree(rows[:, :3]).query_ball_point(rows[:, :3], 0.6 * rows[:, 3])):
        is_kept[[other for other in near if other > row and rows[other, 4] * rows[row, 4] > 0]] = False
    rows = rows[is_kept]
    return Blobs(rows[:, :3], rows[:, 3], rows[:, 4])


def _peaks(smooth: Singles, grid: Grid, sigma_mm: float) -> Doubles:
    """Extremes of a difference of Gaussians, as rows of x, y, z, radius and contrast."""
    detail, axes = (smooth - blurred(smooth, grid, sigma_mm))[0], np.flatnonzero(long_axes(grid))
    strides, steps = np.cumprod([1, *grid.shape[:0:-1]])[axes], grid.spacing_mm[axes] / sigma_mm
    is_strong, inner = np.zeros(grid.shape, bool), tuple(slice(1, -1) if n > 1 else slice(1) for n in grid.shape)
    is_strong[inner] = abs(detail[inner]) > _LEAST_CONTRAST
    at, detail, values = np.flatnonzero(is_strong), detail.ravel(), smooth.ravel()
    for offset in sorted(itertools.product((-1, 0, 1), repeat=len(axes)), key=np.count_nonzero)[1:]:
        at = at[detail[at] * (detail[at] - detail[at + strides @ offset]) >= 0]
    curvatures = np.empty((len(at), len(axes), len(axes)))
    for (i, a), (j, b) in itertools.product(enumerate(strides), repeat=2):
        if i == j:
            curvatures[:, i, j] = (values[at + a] + values[at - a] - 2 * values[at]) / steps[i] ** 2
        else:
            crossed = values[at + a + b] + values[at - a - b] - values[at + a - b] - values[at - a + b]
            curvatures[:, i, j] = crossed / (4 * steps[i] * steps[j])
    signs = np.sign(detail[at])
    weakest, *_, strongest = np.linalg.eigvalsh(-signs[:, None, None] * curvatures).T if len(axes) > 1 else (at, at)
    centres = grid.to_world(np.transpose(np.unravel_index(at, grid.shape)[::-1]))
    rows = np.c_[centres, np.full(len(at), 1.2 * np.sqrt(len(axes)) * sigma_mm), signs * weakest]
    return rows[weakest > np.maximum(_LEAST_ROUNDNESS * strongest, _LEAST_CONTRAST)]
