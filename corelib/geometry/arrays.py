"""Small array functions behind the geometry types."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.foreign import plain_array

Doubles = NDArray[np.floating[Any]]


def finite_array(name: str, values: ArrayLike, shape: tuple[int | None, ...], dtype: type = np.float64) -> NDArray[Any]:
    """A read-only copy, checked. None in `shape` stands for any length."""
    array = np.array(plain_array(name, values, dtype))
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


def interpolated(stack: NDArray[Any], indices: Doubles) -> Doubles:
    """Each channel, linearly, at columns of indices. The edges continue. Unlike in SciPy, channels share the work."""
    axes, stride = [], 1
    for places, side in zip(indices[::-1], stack.shape[:0:-1], strict=True):
        places = places.clip(0, side - 1)
        below = places.astype(np.intp)
        above = np.minimum(below + 1, side - 1)
        axes.append([(stride * below, 1 - (places - below)), (stride * above, places - below)])
        stride *= side
    flat, total = stack.reshape(len(stack), -1), np.zeros((len(stack), indices.shape[1]))
    for corner in itertools.product(*axes):
        offsets, weights = zip(*corner, strict=True)
        total += flat.take(sum(offsets), axis=1) * math.prod(weights)
    return total
