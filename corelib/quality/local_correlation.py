"""Pearson's r in a Gaussian window round each voxel, on any device.

Its square does not depend on the images' contrasts, nor on shading that is smooth within a window.
"""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, coarsened, filtered
from corelib.kernels import KEEP, MULTIPLY, SUBTRACT, Kernels, Stack
from corelib.kernels.bands import Band

# Windows that deviate less than this in both images have little say in a summary.
_FEATURELESS = 0.02
_TINY = 1e-3


@dataclass(frozen=True)
class LocalCorrelation:
    """`details` are both images less their local means, and NaN where either is. `up` enlarges the other stacks.

    `weights` are the parts of the windows that were compared, and less where neither image shows anything.
    """

    details: Stack
    deviations: Stack
    r: Stack
    weights: Stack
    up: tuple[Band, ...]

    @property
    def strength(self) -> float:
        """The root mean square of r. Unrelated images score about 0.2."""
        return float(_mean(self.r * self.r, self.weights) ** 0.5)

    @property
    def opposed_share(self) -> float:
        """The part of r squared that comes from windows where one image is bright and the other dark."""
        return _mean((self.r < 0).astype(np.float32), self.r * self.r * self.weights)


def local_correlation(
    kernels: Kernels, first: Stack, second: Stack, grid: Grid, sigma_mm: float, floor: float
) -> LocalCorrelation:
    """Of two images in [0, 1]. Deviations under `floor` count as flat.

    Both windows hold only the voxels that are finite in both images, so the edge of either one's data is no feature.
    """
    xp, coarse = kernels.xp, coarsened(grid, sigma_mm)
    down = blurring_bands(grid, coarse, 0.9 * np.maximum(sigma_mm, 0.7 * grid.spacing_mm))
    up = blurring_bands(coarse, grid, 0)
    details, shared = kernels.in_common(first, second)
    parts = filtered(kernels, shared, down)
    counts = xp.maximum(parts, _TINY)
    filtered(kernels, filtered(kernels, details, down) / counts, up, then=(SUBTRACT, details), out=details)
    kernels.combined(shared, MULTIPLY, details, details)
    variances = filtered(kernels, details, down, times=details) / counts
    deviations, larger = xp.sqrt(variances + floor**2), xp.maximum(variances[:1], variances[1:])
    r = filtered(kernels, details[:1], down, times=details[1:]) / (counts * deviations[:1] * deviations[1:])
    kernels.combined(details[:1], KEEP, shared, details[:1])
    return LocalCorrelation(details, deviations, r, parts * larger / (larger + _FEATURELESS**2), up)


def _mean(values: Stack, weights: Stack) -> float:
    return float((values * weights).sum().item() / max(weights.sum().item(), _TINY))
