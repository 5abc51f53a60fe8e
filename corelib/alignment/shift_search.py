"""The best of all translations, by masked correlation in the Fourier domain."""

import itertools

import numpy as np

from corelib.alignment.thumbnails import Thumbnail
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.grid import centred_grid, corners_mm
from corelib.geometry.regridding import long_axes

_LEAST_OVERLAP = 0.25
_AXES = (0, 1, 2)


def merit(correlation: Doubles | float, overlap: Doubles | float) -> Doubles:
    """A small overlap correlates by chance, so it has to correlate better."""
    return np.arctanh(np.clip(correlation, 0, 0.995)) * np.sqrt(np.clip(overlap, 0, 1))


def best_shift(fixed: Thumbnail, moving: Thumbnail) -> Doubles:
    """The translation from fixed to moving points, to the nearest voxel of the thumbnail."""
    source = fixed.grid
    span = np.ptp(corners_mm(moving.grid) @ np.linalg.inv(source.direction).T, axis=0)
    lattice = centred_grid(moving.grid.centre_mm, span * long_axes(source), source.spacing_mm, source.direction)
    images = fixed.values[0], moving.seen_from(lattice, np.eye(4))
    shape = [_quick_length(a + b - 1) for a, b in zip(source.shape, lattice.shape, strict=True)]
    (f0, f1, f2), (m0, m1, m2) = ([np.fft.rfftn(power, shape, _AXES) for power in _powers(image)] for image in images)

    def summed(of_fixed: np.ndarray, of_moving: np.ndarray) -> Doubles:
        return np.fft.irfftn(of_fixed.conj() * of_moving, shape, _AXES)

    count = np.maximum(summed(f0, m0), 1)
    sum_f, sum_m = summed(f1, m0), summed(f0, m1)
    # The floor keeps overlaps of nothing but background from correlating through rounding.
    floor = 0.02 * count
    spread_f = np.maximum(summed(f2, m0) - sum_f**2 / count, floor)
    spread_m = np.maximum(summed(f0, m2) - sum_m**2 / count, floor)
    correlation = (summed(f1, m1) - sum_f * sum_m / count) / np.sqrt(spread_f * spread_m)
    overlap = count / max(min(np.isfinite(image).sum() for image in images), 1)
    merits = np.where(overlap >= min(_LEAST_OVERLAP, 0.8 * overlap.max()), merit(correlation, overlap), -1)

    peak = np.array(np.unravel_index(merits.argmax(), shape))
    steps = np.where(peak < lattice.shape, peak, peak - shape)
    return affine(np.eye(3), lattice.to_world(steps[::-1]) - source.origin_mm)


def _powers(image: np.typing.NDArray[np.float32]) -> list[np.typing.NDArray[np.float32]]:
    """The standardised image to the powers 0, 1 and 2, with 0 where it is unknown."""
    known = np.isfinite(image)
    values = np.zeros_like(image)
    if known.any():
        values[known] = (image[known] - image[known].mean()) / (image[known].std() or 1)
    return [known.astype(np.float32), values, values**2]


def _quick_length(least: int) -> int:
    """The next with no prime factor above 5. Importing SciPy's transforms takes longer than the whole start."""
    return next(length for length in itertools.count(least) if 30**32 % length == 0)
