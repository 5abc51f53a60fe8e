"""Places that are brighter or darker than their surroundings on every side, at any size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round
from corelib.geometry.regridding import coarsened, long_axes
from corelib.geometry.sampling import values_at_points
from corelib.geometry.volume import adopt_volume
from corelib.tracking.stacks import Singles, blurred, middle
from corelib.tracking.stars import ball
from corelib.tracking.visits import Visit

# Of the body's longest side: in a chest, blobs of about 6 to 60 mm.
_SMALLEST_SIGMA, _SCALES, _STEP = 1 / 150, 6, 1.5
# The weakest curvature over the strongest, and as a part of the window.
_LEAST_ROUNDNESS, _LEAST_CONTRAST = 0.15, 0.002
# Of a blob's own strength.
_USUAL_CHANGE = 0.15
# Of a CT's window: -50 and 190 HU.
_FAT_CT, _BRIGHTEST_CT = 0.68, 0.85


@dataclass(frozen=True)
class Blobs:
    """A row for each, from the clearest on. `contrast` is negative for a dark one.

    `details` are the image's differences of Gaussians, and `scales` says in which of them each was found.
    """

    centres_mm: Doubles
    radii_mm: Doubles
    contrast: Doubles
    isolation: Doubles
    scales: NDArray[np.intp]
    details: list[Volume]

    def changes(self, other: "Blobs", there_mm: Doubles) -> Doubles:
        """How unlike each is what the other visit shows at its place there, against what is usual at its size."""
        changes = np.zeros(len(there_mm))
        for scale in np.unique(self.scales):
            rows, pair = self.scales == scale, ((self, self.centres_mm), (other, there_mm))
            here, there = (
                values_at_points(own.details[scale].array[None], own.details[scale].grid, at[rows])[0]
                for own, at in pair
            )
            changes[rows] = abs(here - there) / (_USUAL_CHANGE * abs(here) + 2 * middle(abs(here - there), 0.4) + 1e-4)
        return changes


def blobs_in(visits: Sequence[Visit]) -> list[Blobs]:
    """Of each visit, at the same sizes."""
    grids = [box_round(visit.image.grid, visit.corners_mm, 0)[1] for visit in visits]
    sigma_mm = max(
        max(_SMALLEST_SIGMA * grid.extent_mm[axes].max(), 1.2 * grid.spacing_mm[axes].min())
        for grid, axes in zip(grids, map(long_axes, grids), strict=True)
    )
    return [_blobs(visit, sigma_mm) for visit in visits]


def _blobs(visit: Visit, sigma_mm: float) -> Blobs:
    box, grid = box_round(visit.image.grid, visit.corners_mm, 0)
    values = np.nan_to_num(visit.image.array[None, *box])
    # Otherwise bone and contrast agent would outrank every nodule.
    values.clip(0, _BRIGHTEST_CT if visit.is_calibrated else None, out=values)
    blur_mm, found, details = 0.0, [], []
    finer: tuple[Singles, Grid] | None = None
    for scale in range(_SCALES):
        coarse = coarsened(grid, 0.85 * sigma_mm)
        values, grid = blurred(values, grid, np.sqrt(sigma_mm**2 - blur_mm**2), coarse), coarse
        details.append(adopt_volume((values - blurred(values, grid, sigma_mm))[0], grid))
        peaks = _peaks(values, details[-1].array, grid, sigma_mm)
        found.append(np.c_[peaks, np.full(len(peaks), scale), _isolation(peaks, *(finer or (values, grid)))])
        finer = values, grid
        blur_mm, sigma_mm = sigma_mm, _STEP * sigma_mm
    rows = np.concatenate(found)
    rows = rows[values_at_points(visit.body.array[None], visit.body.grid, rows[:, :3])[0] > 0.5]
    if visit.is_calibrated:
        # Pockets of fat and gas change their shape between any two scans.
        rows = rows[
            (rows[:, 4] > 0) | (values_at_points(visit.image.array[None], visit.image.grid, rows[:, :3])[0] > _FAT_CT)
        ]
    rows = rows[np.argsort(-abs(rows[:, 4]) * np.sqrt(rows[:, 3]), kind="stable")]
    is_kept = np.ones(len(rows), bool)
    # One blob shows at several sizes.
    for row, near in enumerate(scipy.spatial.KDTree(rows[:, :3]).query_ball_point(rows[:, :3], 0.6 * rows[:, 3])):
        is_kept[[other for other in near if other > row and rows[other, 4] * rows[row, 4] > 0]] = False
    rows = rows[is_kept]
    return Blobs(rows[:, :3], rows[:, 3], rows[:, 4], rows[:, 6], rows[:, 5].astype(np.intp), details)


def _isolation(peaks: Doubles, smooth: Singles, grid: Grid) -> Doubles:
    """Each one's contrast over the unevenness round it, by which a faint lesion in the liver outranks a vessel."""
    if not len(peaks):
        return np.zeros(0)
    rays = ball(grid, np.zeros(3), 1).rays[::5]
    points = peaks[:, None, :3] + peaks[:, 3, None, None] * np.r_[np.zeros((1, 3)), 1.3 * rays]
    values = np.sign(peaks[:, 4:5]) * values_at_points(smooth, grid, points)[0]
    low, usual, high = np.sort(values[:, :1] - values[:, 1:])[:, len(rays) * np.array([2, 4, 6]) // 8].T
    return usual / (high - low + _LEAST_CONTRAST)


def _peaks(smooth: Singles, detail: Singles, grid: Grid, sigma_mm: float) -> Doubles:
    """Extremes of a difference of Gaussians, as rows of x, y, z, radius and contrast."""
    axes = np.flatnonzero(long_axes(grid))
    if len(axes) < 2:
        return np.zeros((0, 5))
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
    weakest, *_, strongest = np.linalg.eigvalsh(-signs[:, None, None] * curvatures).T
    centres = grid.to_world(np.transpose(np.unravel_index(at, grid.shape)[::-1]))
    rows = np.c_[centres, np.full(len(at), 1.2 * np.sqrt(len(axes)) * sigma_mm), signs * weakest]
    return rows[weakest > np.maximum(_LEAST_ROUNDNESS * strongest, _LEAST_CONTRAST)]
