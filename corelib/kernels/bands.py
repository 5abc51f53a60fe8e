"""Banded matrices: each blurs, shrinks or enlarges an array along one axis."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

GAUSSIAN_REACH = 2.5
"""A Gaussian band ends at so many sigmas."""
_NEGLIGIBLE_WEIGHT = 1e-5


@dataclass(frozen=True, eq=False)
class Band:
    """`output[j] = sum(weights[j, k] * input[starts[j] + k])`. Starts never decrease."""

    starts: NDArray[np.int32]
    weights: NDArray[np.float32]
    input_size: int

    @property
    def size(self) -> int:
        return len(self.starts)

    @property
    def taps(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def is_identity(self) -> bool:
        return self.taps == 1 and np.array_equal(self.starts, np.arange(self.input_size))

    @cached_property
    def is_tent(self) -> bool:
        """Whether each input adds to at most two outputs, which are neighbours."""
        used = self.weights != 0
        firsts, stops = self.starts + used.argmax(axis=1), self.starts + self.taps - used[:, ::-1].argmax(axis=1)
        return bool((np.maximum.accumulate(stops)[:-2] <= np.minimum.accumulate(firsts[::-1])[::-1][2:]).all())


@dataclass(frozen=True)
class Samples:
    """Where the output lies along an axis, in input voxels."""

    input_size: int
    size: int
    first: float = 0.0
    step: float = 1.0

    @property
    def positions(self) -> NDArray[np.floating[Any]]:
        return (self.first + self.step * np.arange(self.size))[:, None]


@lru_cache(maxsize=256)
def identity_band(size: int) -> Band:
    return Band(np.arange(size, dtype=np.int32), np.ones((size, 1), np.float32), size)


@lru_cache(maxsize=1024)
def linear_band(samples: Samples, sigma: float = 0.0) -> Band:
    """A Gaussian blur of `sigma` input voxels, then linear interpolation. Edge values continue outwards."""
    radius = round(GAUSSIAN_REACH * sigma)
    gaussian = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    positions = np.clip(samples.positions, 0, samples.input_size - 1)
    below = np.floor(positions)
    fraction = positions - below
    weights = (1 - fraction) * np.append(gaussian, 0) + fraction * np.insert(gaussian, 0, 0)
    return _pack(below + np.arange(-radius, radius + 2), weights, samples.input_size)


@lru_cache(maxsize=1024)
def spline_band(samples: Samples) -> Band:
    """The quadratic B-spline whose coefficients are the input, so that the output has a continuous slope."""
    nearest = np.round(samples.positions)
    offset = samples.positions - nearest
    weights = np.hstack([(0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2])
    return _pack(nearest + np.arange(-1, 2), weights, samples.input_size)


@lru_cache(maxsize=1024)
def pooling_band(samples: Samples) -> Band:
    """The mean under a tent that reaches to the neighbouring samples."""
    width = max(samples.step, 1.0)
    reach = int(np.ceil(width))
    indices = np.floor(samples.positions) + np.arange(1 - reach, reach + 1)
    return _pack(indices, np.maximum(1 - abs(indices - samples.positions) / width, 0), samples.input_size)


@lru_cache(maxsize=64)
def slope_band(size: int, step: float, *, one_sided: bool) -> Band:
    """Central differences per unit of length, for at least two values. At both ends they are 0, or `one_sided`."""
    weights = np.zeros((size, min(size, 3)), np.float32)
    weights[1:-1, 0], weights[1:-1, -1] = -0.5 / step, 0.5 / step
    weights[0, :2] = weights[-1, -2:] = np.array([-1, 1]) * one_sided / step
    return Band(np.clip(np.arange(size) - 1, 0, size - weights.shape[1]).astype(np.int32), weights, size)


@lru_cache(maxsize=64)
def mirrored_band(size: int, sigma: float) -> Band:
    """A Gaussian blur as SciPy's: to four sigmas, with the array mirrored at its ends."""
    offsets = np.arange(-(radius := int(4 * sigma + 0.5)), radius + 1)
    indices = (np.arange(size)[:, None] + offsets) % (2 * size)
    weights = np.broadcast_to(np.exp(-0.5 * (offsets / sigma) ** 2), indices.shape)
    return _pack(np.minimum(indices, 2 * size - 1 - indices), weights, size)


def _pack(indices: NDArray[Any], weights: NDArray[np.floating[Any]], input_size: int) -> Band:
    """Fold taps beyond the ends onto the edge voxels, and drop those that weigh nothing."""
    clamped = np.clip(indices, 0, input_size - 1).astype(np.int32)
    used = weights > _NEGLIGIBLE_WEIGHT * weights.max(axis=1, keepdims=True)
    first = np.where(used, clamped, input_size).min(axis=1)
    taps = (np.where(used, clamped, 0).max(axis=1) - first).max() + 1
    starts = np.minimum(first, input_size - taps).astype(np.int32)
    packed = np.zeros((len(starts), taps))
    rows = np.nonzero(used)[0]
    np.add.at(packed, (rows, clamped[used] - starts[rows]), weights[used])
    return Band(starts, (packed / packed.sum(axis=1, keepdims=True)).astype(np.float32), input_size)
