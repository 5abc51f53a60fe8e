"""How far each place is from the nearest one that the images pin down."""

import itertools

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.kernels import SUBTRACT, Kernels, Stack

# In voxels.
_SHIFTS, _WINDOW, _DETAIL = range(2, 8), 1.5, 1.0
_FLAT = 1e-5


def likeness_to_neighbours(kernels: Kernels, image: Stack, grid: Grid) -> Stack:
    """The best local correlation with a copy that is shifted along an axis: near 1 in stripes, lattices and tubes."""
    coarse = coarsened(grid, _WINDOW * grid.spacing_mm)
    detail = filtered(kernels, image, blurring_bands(grid, grid, _DETAIL * grid.spacing_mm), then=(SUBTRACT, image))
    pooling, least = blurring_bands(grid, coarse, _WINDOW * grid.spacing_mm), np.inf
    for axis in (3 - np.flatnonzero(long_axes(grid))).tolist():
        places = np.arange(grid.shape[axis - 1])
        for shift in _SHIFTS:
            # The last voxels look back.
            others = np.where(places + shift < len(places), places + shift, np.maximum(places - shift, 0))
            change = detail.take(kernels.xp.asarray(others), axis=axis)
            change -= detail
            least = kernels.xp.minimum(least, filtered(kernels, change, pooling, times=change))
    likeness = 1 - (least + _FLAT) / (2 * filtered(kernels, detail, pooling, times=detail) + _FLAT)
    return filtered(kernels, likeness, blurring_bands(coarse, grid, 0))


def distance_mm(anchors: np.ndarray, grid: Grid) -> np.ndarray:
    """Along the axes, and at most the image's length."""
    distances = np.where(anchors, np.float32(0), np.float32(grid.extent_mm.max()))
    for axis, step_mm in zip((3, 2, 1), grid.spacing_mm.tolist(), strict=True):
        planes = np.ascontiguousarray(np.moveaxis(distances, axis, 0))
        for way in (1, -1):
            for before, plane in itertools.pairwise(planes[::way]):
                np.minimum(plane, before + step_mm, out=plane)
        distances = np.moveaxis(planes, 0, axis)
    return distances
