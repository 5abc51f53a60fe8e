"""Small array functions behind the geometry types."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.errors import ChronoRegError

Doubles = NDArray[np.floating[Any]]


def finite_array(name: str, values: ArrayLike, shape: tuple[int | None, ...], dtype: type = np.float64) -> NDArray[Any]:
    """A read-only copy, checked. None in `shape` stands for any length."""
    try:
        array: NDArray[Any] = np.array(values, dtype)
    except (TypeError, ValueError) as error:
        raise ChronoRegError(f"{name} must be an array of numbers: {error}") from error
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ChronoRegError(f"{name} must have the shape {str(shape).replace('None', 'n')}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ChronoRegError(f"{name} must be finite, but holds NaN or infinity.")
    return read_only(array)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def apply_affine(matrix: Doubles, points: ArrayLike) -> Doubles:
    return np.asarray(points, np.float64) @ matrix[:-1, :-1].T + matrix[:-1, -1]


def affine(linear: ArrayLike, offset: ArrayLike) -> Doubles:
    matrix = np.eye(len(np.asarray(offset)) + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, offset
    return matrix


def affine_in_3d(matrix: Doubles) -> Doubles:
    """A 2D affine matrix as one that leaves z alone; a 3D one unchanged."""
    kept = [*range(len(matrix) - 1), 3]
    lifted = np.eye(4)
    lifted[np.ix_(kept, kept)] = matrix
    return lifted


def affine_in(ndim: int, matrix: Doubles) -> Doubles:
    """The inverse of `affine_in_3d`."""
    kept = [*range(ndim), 3]
    return matrix[np.ix_(kept, kept)]
