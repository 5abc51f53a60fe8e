"""Filters for stacks of shape (channels, z, y, x) on the CPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, coarsened, filtered
from corelib.kernels import cpu_kernels

Singles = NDArray[np.floating[Any]]
Marks = NDArray[Any]
Box = tuple[slice, ...]


def blurred(stack: np.ndarray, grid: Grid, sigma_mm: ArrayLike, onto: Grid | None = None) -> Singles:
    """`onto` is a parallel grid."""
    kernels = cpu_kernels()
    return filtered(kernels, kernels.upload(stack), blurring_bands(grid, onto or grid, sigma_mm))


def widely_blurred(stack: np.ndarray, grid: Grid, sigma_mm: float) -> Singles:
    """By way of a coarser grid, which is quicker."""
    coarse = coarsened(grid, sigma_mm / 2)
    return blurred(blurred(blurred(stack, grid, sigma_mm / 3, coarse), coarse, 0.9 * sigma_mm), coarse, 0, grid)


def slope(values: Singles, grid: Grid, axis: int) -> Singles:
    """Per millimetre along x, y or z. It is 0 on the faces."""
    before, inner, after = _neighbours(axis)
    slopes = np.zeros_like(values)
    np.subtract(values[after], values[before], out=slopes[inner])
    slopes *= np.float32(0.5 / grid.spacing_mm[axis])
    return slopes


def bend(values: Singles, axis: int) -> Singles:
    """The second difference along x, y or z. It is 0 on the faces."""
    before, inner, after = _neighbours(axis)
    bends = np.zeros_like(values)
    bends[inner] = values[before] + values[after] - 2 * values[inner]
    return bends


def middle(values: np.ndarray, share: float = 0.5) -> float:
    """The median, or another quantile. For a few values, NumPy's takes ten times as long."""
    ordered, place = np.sort(values, axis=None), share * (values.size - 1)
    return float(ordered[math.floor(place)] + ordered[math.ceil(place)]) / 2


def spread(values: np.ndarray) -> float:
    """The deviation of normal noise with the same median size."""
    return 1.4826 * middle(abs(values)) if values.size else 0.0


def _neighbours(axis: int) -> list[Any]:
    return [(..., slice(*ends), *[slice(None)] * axis) for ends in ((-2,), (1, -1), (2, None))]
