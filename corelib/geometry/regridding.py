"""Resample stacks between 3D grids whose axes are parallel, on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import Grid, respaced
from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import Band, Samples, identity_band, linear_band, slope_band

# An axis this close to a wanted spacing keeps its voxels: resampling would blur more than it saves.
_CLOSE_ENOUGH = 1.2


def samples_between(source: Grid, target: Grid) -> list[Samples]:
    """Where the target's voxels lie along the source's x, y and z axes."""
    # Rounded so that equal lattices are recognised as such, and share cached bands.
    firsts = (source.world_to_index[:-1] @ target.index_to_world[:, -1]).round(6).tolist()
    steps = (target.spacing_mm / source.spacing_mm).round(9).tolist()
    return [Samples(*axis) for axis in zip(source.shape[::-1], target.shape[::-1], firsts, steps, strict=True)]


def bands_between(source: Grid, target: Grid, make: Callable[[Samples], Band]) -> tuple[Band, ...]:
    return tuple(map(make, samples_between(source, target)))


def blurring_bands(source: Grid, target: Grid, sigma_mm: ArrayLike) -> tuple[Band, ...]:
    sigmas = np.round(np.asarray(sigma_mm) / source.spacing_mm, 6).tolist()
    return tuple(map(linear_band, samples_between(source, target), sigmas))


def slope_bands(grid: Grid, axis: int, *, one_sided: bool) -> tuple[Band, ...]:
    """The slope per millimetre along x, y or z."""
    bands = [identity_band(side) for side in grid.shape[::-1]]
    bands[axis] = slope_band(bands[axis].size, float(grid.spacing_mm[axis]), one_sided=one_sided)
    return tuple(bands)


def filtered(kernels: Kernels, stack: Stack, bands: tuple[Band, ...], **arithmetic: Any) -> Stack:
    x, y, z = bands
    return kernels.filter(stack, x=x, y=y, z=z, **arithmetic)


def regridded(kernels: Kernels, stack: Stack, source: Grid, target: Grid) -> Stack:
    """Linear interpolation, after the blur that a coarser target needs against aliasing."""
    sigma_mm = 0.5 * np.sqrt(np.maximum(target.spacing_mm**2 - source.spacing_mm**2, 0))
    return filtered(kernels, stack, blurring_bands(source, target, sigma_mm))


def coarsened(grid: Grid, spacing_mm: ArrayLike, *, tolerance: float = _CLOSE_ENOUGH) -> Grid:
    """The grid with its finer axes brought up to `spacing_mm`. An axis of one voxel stays as it is."""
    wanted = np.broadcast_to(np.asarray(spacing_mm), 3)
    changes = (wanted > tolerance * grid.spacing_mm) & long_axes(grid)
    return respaced(grid, np.where(changes, wanted, grid.spacing_mm))


def long_axes(grid: Grid) -> np.typing.NDArray[np.bool_]:
    """Which of x, y and z have more than one voxel."""
    return np.array(grid.shape[::-1]) > 1


def resolution_along(grid: Grid, directions: Doubles) -> Doubles:
    """The grid's effective spacing along each column of `directions`."""
    return np.linalg.norm(directions.T @ (grid.direction * grid.spacing_mm), axis=1)
