"""Keeping the field from folding."""

from collections.abc import Callable

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.grid import respaced
from corelib.geometry.regridding import bands_between, blurring_bands, filtered, long_axes
from corelib.kernels import ADD, Kernels, Stack
from corelib.kernels.bands import Band, Samples, linear_band, pooling_band, spline_band

_STIFFENS_BELOW = 0.5
_STIFFENING = 20.0
LEAST_JACOBIAN = 0.1
# Enough for one low voxel, spread over a node's neighbourhood, to have an effect.
_SMOOTHING_GAIN = 100.0
_MOST_SMOOTHINGS = 100


def stiffened(kernels: Kernels, stiffness: Stack, vectors: Stack, nodes: Grid) -> Stack:
    """The regulariser's local weight, raised the more, the nearer the field is to folding."""
    kernels.shortfall(shortfall := jacobian_on(kernels, vectors, nodes), _STIFFENS_BELOW, _STIFFENING)
    blur = tuple(linear_band(Samples(side, side), 0.7) for side in nodes.shape[::-1])
    return filtered(kernels, shortfall, blur, then=(ADD, stiffness))


def unfolded(kernels: Kernels, vectors: Stack, nodes: Grid, voxels: Grid | None) -> Stack:
    """The field, smoothed only round the places where it still all but folds. None skips the check of each voxel."""
    halfway = respaced(nodes, nodes.spacing_mm / np.where(long_axes(nodes), 2, 1))
    # The cheap check leaves a margin, so that the check on every voxel seldom has to be repeated.
    vectors = _smoothed_until(kernels, vectors, nodes, halfway, 2 * LEAST_JACOBIAN)
    return vectors if voxels is None else _smoothed_until(kernels, vectors, nodes, voxels, LEAST_JACOBIAN)


def linearly_unfolded(kernels: Kernels, vectors: Stack, nodes: Grid, voxels: Grid) -> Stack:
    """The same for a field that is linear between its nodes. Two patients may differ tenfold in a small cavity."""
    return _smoothed_until(kernels, vectors, nodes, voxels, LEAST_JACOBIAN / 10, linear_band)


def _smoothed_until(
    kernels: Kernels,
    vectors: Stack,
    nodes: Grid,
    probes: Grid,
    least: float,
    basis: Callable[[Samples], Band] = spline_band,
) -> Stack:
    up, down = bands_between(nodes, probes, basis), bands_between(probes, nodes, pooling_band)
    blur = blurring_bands(nodes, nodes, nodes.spacing_mm)
    for done in range(_MOST_SMOOTHINGS):
        jacobian = jacobian_on(kernels, filtered(kernels, vectors, up), probes)
        if not done % kernels.rounds_between_checks and jacobian.min().item() >= least:
            break
        too_low = filtered(kernels, (jacobian < least).astype(np.float32), down)
        share = kernels.xp.minimum(_SMOOTHING_GAIN * filtered(kernels, too_low, blur), 1)
        vectors = vectors + share * (filtered(kernels, vectors, blur) - vectors)
    return vectors


def jacobian_on(kernels: Kernels, vectors: Stack, grid: Grid) -> Stack:
    return kernels.jacobian(vectors, np.diag(1 / grid.spacing_mm))
