"""The map of local volume on the first image's grid, and one number for all of it."""

import numpy as np
import scipy

from corelib.geometry import Grid
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.tracking.comparing import Settled
from corelib.tracking.halfway import FIRST, OnFirst
from corelib.tracking.lesions import Lesion, spared_by
from corelib.tracking.outlines import Outline
from corelib.tracking.stacks import Box, Marks, Singles, bend, blurred, middle, widely_blurred

# Of a squared voxel: half the variance of the blur that differencing and resampling add.
_SHARPENING = 0.25
# In standard errors of a lesion's ratio. The field's is kept if it is as near as that.
_AGREES_WITHIN = 1.0
# Of its contrast, and of its own spread: the difference at an edge that the field has not followed.
_LEAST_LEFT, _LEFT_TO_SPREAD = 0.015, 0.25
# Of the grid's longest side: how far below the body's surface `overall` begins.
_DEPTH = 0.02
_SURROUNDINGS = 0.05


def growth_map(settled: Settled, log_growth: Singles, on_first: OnFirst) -> tuple[Singles, list[Lesion]]:
    """Later over first, and 1 beyond what the visits share. Then the lesions whose ratio is that of their outlines."""
    grid, lattice, lesions = grid_in_3d(on_first.grid), settled.alignment.halfway.grid, settled.lesions
    if (is_new_or_gone := spared_by([own for own in lesions if not all(own.outlines)], settled.alignment)).any():
        # There is nothing in the other visit that these could have grown from.
        around = widely_blurred(log_growth, lattice, _SURROUNDINGS * lattice.extent_mm[long_axes(lattice)].max())
        log_growth = np.where(is_new_or_gone, around, log_growth)
    bends = bend(log_growth, 0) + bend(log_growth, 1) + bend(log_growth, 2)
    growth = np.exp(on_first.values(log_growth - np.clip(_SHARPENING * bends, -0.05, 0.05), 0.0))
    missed = [own for own in lesions if all(own.outlines) and (own.kind or _is_missed(own, settled, growth, grid))]
    painted = [
        (*_plateau(outline, grid, lesion.log_ratio), np.exp(lesion.log_ratio))
        for lesion in missed
        if (outline := lesion.outlines[FIRST])
    ]
    taken = np.zeros(grid.shape, bool)
    for box, plateau, _, _ in painted:
        taken[box] |= plateau
    for box, plateau, shell, ratio in painted:
        # What the lesion gains, its surroundings lose, so that the organ round it keeps its volume.
        part, shell = growth[box], shell * ~taken[box]
        gain = ratio * plateau.sum() - part[plateau].sum()
        part *= np.maximum(1 - shell * (gain / max((shell * part).sum(), 1e-6)), 0.1)
        part[plateau] = ratio
    return growth, missed + [own for own in lesions if own.kind == "gone"]


def overall_change(settled: Settled, log_growth: Singles) -> float:
    """The mean log growth of the body's dark part, less that of its bright part, away from its surface."""
    alignment, compared, grid = settled.alignment, settled.compared, settled.alignment.halfway.grid
    deep = blurred(alignment.body & compared.seen, grid, _DEPTH * grid.extent_mm[long_axes(grid)].max()) > 0.95
    values, log_growth = compared.mean[deep], log_growth[deep]
    if not len(values):
        return 0.0
    is_dark = values < (middle(values[::7], 0.03) + middle(values[::7], 0.75)) / 2
    return float(log_growth[is_dark].mean() - log_growth[~is_dark].mean()) if 0 < is_dark.mean() < 1 else 0.0


def _is_missed(lesion: Lesion, settled: Settled, growth: Singles, grid: Grid) -> bool:
    """The field's ratio is not the outlines', and the aligned visits still differ at its edge in just that way."""
    outline, halfway = lesion.outlines[FIRST] or lesion.larger, settled.alignment.halfway
    box, beyond = outline.on(grid, 0)
    gap = lesion.log_ratio - np.log(growth[box][beyond <= max(beyond.min(), 0)].mean())
    edge = halfway.from_visit((outline.centre_mm + outline.rays * outline.radii_mm[:, None])[outline.open], FIRST)
    left = np.sign(gap) * values_at_points(settled.compared.difference, halfway.grid, edge)[0] / outline.contrast
    return bool(
        abs(gap) > _AGREES_WITHIN * lesion.ratio_error and middle(left) > max(_LEAST_LEFT, _LEFT_TO_SPREAD * left.std())
    )


def _plateau(outline: Outline, grid: Grid, log_ratio: float) -> tuple[Box, Marks, Singles]:
    """The voxels that it touches and their neighbours, so that any fair mask of it gives its ratio. Then a shell."""
    voxel_mm = grid.spacing_mm[long_axes(grid)]
    reach_mm = 2 * voxel_mm.max() + outline.radius_mm * (0.3 + 0.7 * abs(log_ratio))
    box, beyond = outline.on(grid, reach_mm + voxel_mm.max())
    inside = beyond <= max(beyond.min(), 0.5 * voxel_mm.min(), 0.08 * outline.radius_mm)
    plateau = scipy.ndimage.binary_dilation(inside)
    return box, plateau, ((1 - (beyond / (reach_mm + voxel_mm.max())) ** 4).clip(0) * ~plateau).astype(np.float32)
