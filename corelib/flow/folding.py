"""Keeping the field from folding."""

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.grid import respaced
from corelib.geometry.regridding import bands_between, blurring_bands, filtered, long_axes
from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import pooling_band, spline_band

_STIFFENS_BELOW = 0.5
_STIFFENING = 20.0
_SMOOTHED_BELOW = 0.2
_MOST_SMOOTHINGS = 100


def stiffening(kernels: Kernels, vectors: Stack, nodes: Grid) -> Stack:
    """What to add to the regulariser's local weight: more, the nearer the field is to folding."""
    shortfall = _shortfall(kernels, vectors, nodes, _STIFFENS_BELOW)
    return _STIFFENING * filtered(kernels, shortfall, blurring_bands(nodes, nodes, 0.7 * nodes.spacing_mm))


def unfolded(kernels: Kernels, vectors: Stack, nodes: Grid) -> Stack:
    """The field, smoothed only round the places where it still all but folds between its nodes."""
    between = respaced(nodes, nodes.spacing_mm / np.where(long_axes(nodes), 2, 1))
    up, down = bands_between(nodes, between, spline_band), bands_between(between, nodes, pooling_band)
    blur = blurring_bands(nodes, nodes, nodes.spacing_mm)
    for _ in range(_MOST_SMOOTHINGS):
        shortfall = _shortfall(kernels, filtered(kernels, vectors, up), between, _SMOOTHED_BELOW)
        if not shortfall.any():
            break
        nearness = filtered(kernels, filtered(kernels, kernels.xp.minimum(20 * shortfall, 1), down), blur)
        vectors = vectors + kernels.xp.minimum(30 * nearness, 1) * (filtered(kernels, vectors, blur) - vectors)
    return vectors


def _shortfall(kernels: Kernels, vectors: Stack, grid: Grid, least: float) -> Stack:
    return kernels.xp.maximum(least - kernels.jacobian(vectors, np.diag(1 / grid.spacing_mm)), 0)
