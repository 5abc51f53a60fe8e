"""Which of two fields each place follows. Organs slide along their surface, so evidence is gathered along the slip."""

from functools import partial

import numpy as np

from corelib.flow.given_region import GivenRegion
from corelib.flow.terms import Channels
from corelib.geometry import Grid
from corelib.geometry.regridding import bands_between, blurring_bands, filtered
from corelib.kernels import ADD, MULTIPLY, Kernels, Stack
from corelib.kernels.bands import pooling_band

# Squared residuals of local contrast count up to this, so that one edge does not outvote its neighbours.
_MOST_MISMATCH = 2.0
# Lengths are multiples of the scale. Evidence reaches this far along the slip, and agreement this far across it.
_ALONG, _ACROSS = 11.0, 0.9
# Fields closer than half of this are one. From this on they are two.
_LEAST_SLIP = 0.8
_AGREEMENT, _TEMPERATURE = 0.03, 0.01


def gain(kernels: Kernels, fixed: Channels, first: Stack, second: Stack, grid: Grid) -> Stack:
    """By how much the second warped image is the better match, on a coarser grid."""
    gains = kernels.match_gain(fixed.values, first, second, _MOST_MISMATCH)
    return filtered(kernels, gains, bands_between(fixed.grid, grid, pooling_band))


def second_share(
    kernels: Kernels, gains: Stack, slip: Stack, grid: Grid, scale_mm: float, given: GivenRegion | None
) -> tuple[Stack, Stack]:
    """From 0 to 1: how surely each place follows the second field, and how far the two are apart.

    `slip` is the second field less the first. Where the images leave it open, a place follows its neighbours.
    """
    xp, length = kernels.xp, kernels.lengths(slip)
    shrinking = xp.add(length, np.float32(0.7 * scale_mm), out=kernels.empty(*length.shape))
    reach = kernels.combined(xp.reciprocal(shrinking, out=shrinking), MULTIPLY, slip)
    along = partial(summed_along, kernels, grid=grid, reach=reach, reach_mm=_ALONG * scale_mm)
    gains, prior = given.evidence(gains, grid) if given else (gains, 0)
    evidence = along(gains, passes=2)
    evidence *= 1 / (9 * _TEMPERATURE)
    if given:
        evidence += prior / _TEMPERATURE
    across = blurring_bands(grid, grid, _ACROSS * grid.spacing_mm.max())
    neighbours = along(filtered(kernels, xp.tanh(evidence, out=shrinking), across), passes=1)
    neighbours *= _AGREEMENT / (3 * _TEMPERATURE)
    side = xp.tanh(kernels.combined(neighbours, ADD, evidence, evidence), out=evidence)
    kernels.rescale(side, -1, 1)
    kernels.rescale(length, _LEAST_SLIP * scale_mm / 2, _LEAST_SLIP * scale_mm)
    return side, length


def summed_along(kernels: Kernels, values: Stack, *, grid: Grid, reach: Stack, reach_mm: float, passes: int) -> Stack:
    """Over 3 ** `passes` points of a line through each voxel, to either side as far as `reach` times `reach_mm`."""
    for done in range(passes):
        step = np.diag(2 * reach_mm / 3 ** (done + 1) / grid.spacing_mm)
        sampled = partial(kernels.warp, values, grid.shape, np.eye(4), field=reach)
        values = sampled(vector_to_image=step, plus=values)
        sampled(vector_to_image=-step, plus=values, out=values)
    return values
