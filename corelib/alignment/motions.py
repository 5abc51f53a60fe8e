"""Small motions of an image, and how far apart two transforms are."""

import itertools

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.grid import corners_mm
from corelib.geometry.regridding import long_axes


def frame_of(grid: Grid, origin_mm: Doubles) -> Doubles:
    """An orthonormal frame along the grid's axes, in which a single slice stays in its plane."""
    left, _, right = np.linalg.svd(grid.direction)
    return affine(left @ right, origin_mm)


def generators_for(grid: Grid, *, rigid: bool) -> Doubles:
    """The small motions that may be combined in that frame, as 4 x 4 matrices."""

    def unit(row: int, column: int) -> Doubles:
        return np.outer(np.eye(4)[row], np.eye(4)[column])

    axes = np.flatnonzero(long_axes(grid)).tolist()
    shifts = [unit(axis, 3) for axis in axes]
    if rigid:
        return np.array(shifts + [unit(a, b) - unit(b, a) for a, b in itertools.combinations(axes, 2)])
    return np.array(shifts + [unit(a, b) for a, b in itertools.product(axes, axes)])


def cayley(steps: Doubles) -> Doubles:
    """The transform for each sum of generators. It keeps a rotation exactly rigid."""
    return np.linalg.solve(np.eye(4) - steps / 2, np.eye(4) + steps / 2)


def distances_mm(grid: Grid, matrices: Doubles, other: Doubles) -> Doubles:
    """The mean distance from where `other` takes typical points of the grid to where each matrix does."""
    halfway = np.vstack([(corners_mm(grid) + grid.centre_mm).T / 2, np.ones(8)])
    return np.linalg.norm((matrices - other) @ halfway, axis=-2).mean(axis=-1)


def turns_less_than(matrices: Doubles, degrees: float) -> np.typing.NDArray[np.bool_]:
    return np.asarray((np.einsum("...ii", matrices[..., :3, :3]) - 1) / 2 >= np.cos(np.radians(degrees)))
