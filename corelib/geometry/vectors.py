"""Matrices and stacks of vectors, on any device."""

import numpy as np

from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import Grid
from corelib.kernels import Kernels, Stack


def turned(kernels: Kernels, matrix: Doubles, vectors: Stack) -> Stack:
    """A new stack of `matrix` times each vector. Most matrices only flip or swap axes."""
    result = kernels.empty(*vectors.shape)
    for row, shares in enumerate(matrix.tolist()):
        first, *others = np.flatnonzero(shares).tolist() or [0]
        kernels.xp.multiply(vectors[first], shares[first], out=result[row])
        for column in others:
            result[row] += shares[column] * vectors[column]
    return result


def add_shifts(kernels: Kernels, vectors: Stack, matrix: Doubles, grid: Grid, times: float = 1) -> None:
    """In place: how far the affine `matrix` moves each voxel."""
    z, y, x = np.indices(grid.shape, sparse=True)
    for axis, (per_x, per_y, per_z, at_origin) in enumerate(times * ((matrix - np.eye(4)) @ grid.index_to_world)[:3]):
        for part in (per_x * x + per_y * y + at_origin, per_z * z):
            if part.any():
                vectors[axis] += kernels.upload(part)
