"""Registering from a matrix or a field that the user gives."""

from collections.abc import Callable

import numpy as np

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.composing import compose_continued, continued_on, then_matrix
from corelib.geometry.field import components_of
from corelib.geometry.grid import centred_grid, grid_from_affine, grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels
from corelib.preprocessing.intensities import mask_on

Solve = Callable[[Volume, Volume, Volume | None, Volume | None], DisplacementField]
"""Registers a fixed and a moving image, with their masks, from their stored positions."""

# How far beyond the fixed image the moving one is kept, as a part of the fixed image's longest side.
_MARGIN = 0.05


def register_from(
    start: Doubles | DisplacementField,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    solve: Solve,
) -> DisplacementField:
    """The whole mapping: what `solve` finds once `start` is applied, and then `start`, from `checked_start`."""
    if not isinstance(start, DisplacementField):
        # A new header moves an image without the blur of resampling.
        mask = moving_mask and adopt_volume(mask_on(moving.grid, moving_mask, "moving"), moving.grid)
        grid = grid_from_affine(moving.grid.shape, np.linalg.inv(start) @ moving.grid.index_to_world)
        placed = adopt_volume(moving.array, grid), mask and adopt_volume(mask.array, grid)
        return then_matrix(solve(fixed, placed[0], fixed_mask, placed[1]), start)
    warped, mask = _warped(moving, moving_mask, continued_on(start, _widened(fixed.grid)))
    return compose_continued(solve(fixed, warped, fixed_mask, mask), start)


def _widened(grid: Grid) -> Grid:
    """By whole voxels, so that a field on it is not interpolated."""
    axes = long_axes(grid)
    margin_mm = np.ceil(_MARGIN * grid.extent_mm[axes].max() / grid.spacing_mm) * grid.spacing_mm * axes
    return centred_grid(grid.centre_mm, grid.extent_mm + 2 * margin_mm, grid.spacing_mm, grid.direction)


def _warped(moving: Volume, mask: Volume | None, field: DisplacementField) -> tuple[Volume, Volume | None]:
    """Beyond the moving image its faces continue, so that they make no edge, and the mask leaves that part out."""
    source, target, kernels = grid_in_3d(moving.grid), grid_in_3d(field.grid), cpu_kernels()
    matrix, to_index = np.round(source.world_to_index @ target.index_to_world, 9), source.world_to_index[:3, :3]
    voxels = kernels.upload(moving.array.reshape(1, *source.shape))
    warped = kernels.warp(voxels, target.shape, matrix, field=components_of(field), vector_to_image=to_index)
    region = np.ones(source.shape, np.float32) if mask is None else mask_on(moving.grid, mask, "moving")
    inside = field.warp(adopt_volume(region, moving.grid), outside=0.0, labels=False).array >= 0.5
    return adopt_volume(warped, field.grid), None if inside.all() else adopt_volume(inside.view(np.uint8), field.grid)
