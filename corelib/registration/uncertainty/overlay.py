"""The fixed image and the warped one on one grid, on any device."""

from collections.abc import Sequence

import numpy as np

from corelib.flow.terms import marked
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, regridded, resolution_along
from corelib.kernels import Kernels, Stack
from corelib.preprocessing.prepared_image import PreparedImage


def pulled_back(
    kernels: Kernels, stack: Stack, source: Grid, shifts: Stack, grid: Grid, outside: float | None = None
) -> Stack:
    matrix = source.world_to_index @ grid.index_to_world
    return kernels.warp(
        stack, grid.shape, matrix, field=shifts, vector_to_image=source.world_to_index[:3, :3], outside=outside
    )


def fixed_and_warped(
    kernels: Kernels, images: Sequence[PreparedImage], field: Stack, start: Doubles, grid: Grid
) -> Stack:
    """NaN marks what is unknown, masked or beyond the moving image."""
    (fixed, moving), back = images, np.linalg.inv(start)[:3, :3]

    def values_on(image: PreparedImage, on: Grid) -> Stack:
        image = image.on(kernels, on)
        return marked(kernels, image, on, image.intensities.copy()).values

    source = coarsened(moving.grid, resolution_along(grid, back @ moving.grid.direction))
    shifts = filtered(kernels, field, blurring_bands(fixed.grid, grid, 0))
    pair = kernels.empty(2, *grid.shape)
    pair[:1], pair[1:] = (
        values_on(fixed, grid),
        pulled_back(kernels, values_on(moving, source), source, shifts, grid, np.nan),
    )
    return pair


def shrunk(kernels: Kernels, pair: Stack, source: Grid, grid: Grid) -> tuple[Stack, Stack]:
    """Also the part of each voxel that both images hold."""
    xp, (pair, shared) = kernels.xp, kernels.in_common(pair[:1], pair[1:])
    shared = regridded(kernels, shared, source, grid)
    small = regridded(kernels, pair, source, grid) / xp.maximum(shared, 0.01)
    xp.copyto(small, np.float32(np.nan), where=shared < 0.5)
    return small, shared
