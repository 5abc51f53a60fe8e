"""How far each place is from the nearest one that the images pin down."""

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.kernels import cpu_kernels

# In voxels.
_SHIFTS, _WINDOW, _DETAIL = range(2, 8), 1.5, 1.0
_FLAT = 1e-5


def likeness_to_neighbours(image: np.ndarray, grid: Grid) -> np.ndarray:
    """The best local correlation with a copy that is shifted along an axis: near 1 in stripes, lattices and tubes."""
    kernels, coarse = cpu_kernels(), coarsened(grid, _WINDOW * grid.spacing_mm)
    detail = image - filtered(kernels, image, blurring_bands(grid, grid, _DETAIL * grid.spacing_mm))
    pooling, least = blurring_bands(grid, coarse, _WINDOW * grid.spacing_mm), np.inf
    for axis in 3 - np.flatnonzero(long_axes(grid)):
        places = np.arange(grid.shape[axis - 1])
        for shift in _SHIFTS:
            # The last voxels look back.
            change = detail.take(
                np.where(places + shift < len(places), places + shift, places - shift), axis, mode="clip"
            )
            change -= detail
            change *= change
            least = np.minimum(least, filtered(kernels, change, pooling))
    likeness = 1 - (least + _FLAT) / (2 * filtered(kernels, detail * detail, pooling) + _FLAT)
    return filtered(kernels, likeness, blurring_bands(coarse, grid, 0))


def distance_mm(anchors: np.ndarray, grid: Grid) -> np.ndarray:
    """Along the axes, and at most the image's length."""
    distances = np.where(anchors, np.float32(0), np.float32(grid.extent_mm.max()))
    for axis, step_mm in zip((3, 2, 1), grid.spacing_mm.tolist(), strict=True):
        ramp = step_mm * np.arange(distances.shape[axis], dtype=np.float32).reshape(-1, *[1] * (3 - axis))
        for _ in range(2):
            distances = np.flip(np.minimum.accumulate(distances - ramp, axis) + ramp, axis)
    return np.maximum(distances, 0)
