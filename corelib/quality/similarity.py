"""How well two images on one grid match. A high value does not prove a field right; a low one shows it wrong."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import Grid
from corelib.geometry.regridding import coarsened, long_axes, regridded
from corelib.kernels import MULTIPLY, cpu_kernels
from corelib.kernels.bands import mirrored_band
from corelib.quality.local_correlation import local_correlation

# In voxels of the images that are compared.
_DETAIL_SIGMA = 1.5
# Detail of this size is what places a deformation. Small images get a scale in proportion.
_MATCH_MM, _FEWEST_MATCH_VOXELS = 3.0, 36
_MATCH_FLOOR = 0.005
LEAST_CROSS_CONTRAST_MATCH = 0.46
"""Registered MR, CT and CBCT score from 0.55 up, and CT with PET under 0.4."""


def correlation(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """Pearson's r over the voxels that are finite in both, or 0 where either is constant."""
    shared = np.isfinite(first) & np.isfinite(second)
    if not shared.any():
        return 0.0
    a, b = (values - values.mean(dtype=np.float64) for values in (first[shared], second[shared]))
    spread = np.sqrt(np.einsum("i,i", a, a) * np.einsum("i,i", b, b))
    return float(np.einsum("i,i", a, b) / spread) if spread > 0 else 0.0


def detail(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """A 3D image in [0, 1] less its local mean, with strong edges held down.

    Any two chests correlate well by their outlines alone. Their details do so only where they truly match.
    """
    kernels, stack = cpu_kernels(), np.ascontiguousarray(image[None], np.float32)
    z, y, x = (mirrored_band(side, _DETAIL_SIGMA) for side in image.shape)
    blurred, (values, known) = partial(kernels.filter, x=x, y=y, z=z), kernels.in_common(stack, stack)
    per_share = 1 / np.maximum(blurred(known), 1e-3)
    difference = stack - blurred(values[:1], then=(MULTIPLY, per_share))
    values = kernels.in_common(difference, difference)[0][:1]
    energy = blurred(values, times=values, then=(MULTIPLY, per_share))
    energy += 0.03**2
    difference /= np.sqrt(energy, out=energy)
    return difference[0]


def cross_contrast_match(first: NDArray[np.float32], second: NDArray[np.float32], grid: Grid) -> float:
    """The root mean square of the local correlation of two 3D images in [0, 1], whatever their contrasts."""
    kernels, scale_mm = cpu_kernels(), match_scale_mm(grid)
    coarse, shared = coarsened(grid, scale_mm), np.isfinite(first + second)
    sums = regridded(kernels, kernels.upload(np.where(shared, [first, second, shared], 0)), grid, coarse)
    means = sums[:2] / np.where(sums[2] > 0.5, sums[2], np.float32(np.nan))
    return local_correlation(kernels, means[:1], means[1:], coarse, 2 * scale_mm, _MATCH_FLOOR).strength


def match_scale_mm(grid: Grid) -> float:
    """The scale on which images of differing contrast are judged. It is never finer than the voxels."""
    axes = long_axes(grid)
    scale_mm = min(_MATCH_MM, grid.extent_mm[axes].max() / _FEWEST_MATCH_VOXELS)
    return float(max(scale_mm, grid.spacing_mm[axes].min()))
