"""Finer lattices within a grid's voxels, and values at scattered points."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.grid import Grid, grid_from_affine
from corelib.geometry.regridding import long_axes
from corelib.kernels import cpu_kernels

_ROW = 256


def step_for(grid: Grid, samples: float) -> float:
    """The spacing at which a 3D grid's extent holds this many samples."""
    extents = grid.extent_mm[long_axes(grid)]
    return float((extents.prod() / samples) ** (1 / len(extents))) if len(extents) else 0.0


def parts_for(grid: Grid, step_mm: float, most: int) -> NDArray[np.int_]:
    """Into how many parts to cut each voxel along x, y and z."""
    return np.round(grid.spacing_mm / max(step_mm, 1e-9)).clip(1, most).astype(int)


def subdivided(grid: Grid, parts: ArrayLike) -> Grid:
    parts = np.asarray(parts)
    within = affine(np.diag(1 / parts), (1 / parts - 1) / 2)
    return grid_from_affine((parts[::-1] * grid.shape).tolist(), grid.index_to_world @ within)


def repeated(values: np.ndarray, parts: ArrayLike) -> np.ndarray:
    """On the subdivided grid."""
    for axis, count in enumerate(np.asarray(parts)[::-1]):
        values = values.repeat(count, axis) if count > 1 else values
    return values


def pooled(values: NDArray[np.float32], parts: ArrayLike) -> NDArray[np.float32]:
    """The means within the voxels that were subdivided."""
    for axis, count in enumerate(np.asarray(parts)[::-1]):
        first, *others = (values[(*[slice(None)] * axis, slice(start, None, count))] for start in range(count))
        values = sum(others, first) / np.float32(count)
    return values


def values_at_points(
    stack: np.ndarray, grid: Grid, points_mm: Doubles, *, outside: float | None = None
) -> NDArray[np.float32]:
    """Each channel, linearly, in float32. None for `outside` continues the edges. A stack of another type is copied."""
    kernels, points = cpu_kernels(), points_mm.reshape(-1, 3)
    rows = np.zeros((3, len(points) // _ROW + 1, 1, _ROW), np.float32)
    # An axis at a time, since NumPy is slow along rows of three.
    for row, column, origin in zip(rows.reshape(3, -1), points.T, grid.origin_mm, strict=True):
        np.subtract(column, origin, out=row[: len(points)], dtype=np.float64)
    to_index = grid.world_to_index[:3, :3]
    values = kernels.warp(
        kernels.upload(stack), rows.shape[1:], np.zeros((3, 4)), field=rows, vector_to_image=to_index, outside=outside
    )
    return values.reshape(len(stack), -1)[:, : len(points)].reshape(len(stack), *points_mm.shape[:-1])
