"""Sliding, as two smooth fields that share the image between them.

On coarse levels a moving organ drags the thin wall round it along. A second, stiffer field therefore sets out from
the motion that the first one has least followed, and each place goes to the field that matches it better.
"""

from dataclasses import dataclass, replace

import numpy as np

from corelib.flow.given_region import GivenRegion
from corelib.flow.layer import Layer, tiling_nodes
from corelib.flow.ownership import gain, second_share, summed_along
from corelib.flow.pyramid import Level
from corelib.flow.terms import Term
from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, filtered, regridded
from corelib.kernels import ADD, MULTIPLY, Stack
from corelib.settings.flow import FeatureParameters

# Multiples of the smoothness. While the surface is sought, a supple first field would fit both sides of it.
_SECOND_SMOOTHNESS, _SEEKING_SMOOTHNESS = 2.0, 1.8
_SUPPLE_ROUNDS = 2
# Where a field does not rule, it follows its own side and hardly pulls back.
_FOREIGN_STIFFNESS = 0.1
_END_PERCENT = 5
# A second field that wins less of the image has won by chance.
_LEAST_SHARE = 0.005
# Self-similarity reaches across a surface. Within about this many scales of one, local contrast takes over.
_SURFACE_REACH, _SURFACE_CONTRAST, _SURFACE_DESCRIPTOR = 6.0, 3.5, 0.3
# A given region may have no contrast along its surface, and a field crosses a flat place only slowly.
_REGION_SWEEPS = 8
# Of the slip, to either side.
_RAMP = 0.5


@dataclass(frozen=True)
class Slide:
    """The second field. `share` is its part of each of the first field's nodes, and `grid` the level that found it."""

    second: Layer
    share: Stack
    grid: Grid
    scale_mm: float
    given: GivenRegion | None

    def weights(self, first: Layer) -> tuple[list[Stack], Stack]:
        """For the first field's nodes: of local contrast and of self-similarity, and of the regulariser."""
        kernels, nodes, own = first.kernels, first.nodes, 1 - self.share
        near = filtered(kernels, self.share, blurring_bands(nodes, nodes, _SURFACE_REACH * self.scale_mm))
        near = kernels.xp.minimum(8 * near, 1)
        return [own * (1 + _SURFACE_CONTRAST * near), own * (1 - _SURFACE_DESCRIPTOR * near)], _stiffness(self.share)

    def on(self, old: Layer, nodes: Grid) -> "Slide":
        return replace(self, share=regridded(old.kernels, self.share, old.nodes, nodes))


def separated(
    first: Layer, term: Term, level: Level, finest: Grid, parameters: FeatureParameters, region: Stack | None
) -> tuple[Layer, Slide | None]:
    """The first field without what slides past it, and that. `term` is local contrast, and `region` on its grid."""
    kernels, nodes, grid, scale_mm = first.kernels, first.nodes, term.fixed.grid, level.scale_mm
    fixed, rounds = term.fixed.values, parameters.sliding_rounds
    sweeps = parameters.sweeps * (1 if region is None else _REGION_SWEEPS)
    sparse = tiling_nodes(finest, grid, 2 * nodes.spacing_mm.min())
    now = first.warped(term)
    if (start := _second_start(first, now, term, sparse, scale_mm)) is None:
        return first, None

    def stepped(layer: Layer, warped: Stack, weight: Stack, stiffness: Stack, smoothness: float) -> Layer:
        tensor = layer.tensor_of(term, fixed, warped, weight)
        system = layer.system(tensor, stiffness, smoothness * parameters.smoothness, scale_mm)
        return layer.relaxed(system, sweeps)

    (second, warped), ones, given = start, start[0].ones(), None
    for _ in range(2):
        second = stepped(second, warped, ones, ones, _SECOND_SMOOTHNESS)
        warped = second.warped(term)
    warps = now, warped
    del start, now, warped
    for done in range(rounds):
        warps = (first.warped(term), second.warped(term)) if done else warps
        gains = gain(kernels, term.fixed, warps[0], warps[1], nodes)
        if region is not None and given is None:
            given = GivenRegion.judged(kernels, region, grid, scale_mm, gains, nodes)
        side, apart = second_share(kernels, gains, second.at(nodes) - first.vectors, nodes, scale_mm, given)
        share, weight = side * apart, regridded(kernels, 1 - (1 - side) * apart, nodes, sparse)
        second = stepped(second, warps[1], weight, ones, _SECOND_SMOOTHNESS)
        smoothness = _SEEKING_SMOOTHNESS if done < rounds - _SUPPLE_ROUNDS else 1
        first = stepped(first, warps[0], 1 - share, first.stiffened(first.ones()) * _stiffness(share), smoothness)
    slides = share.max().item() > 0.5 if given else share.mean().item() > _LEAST_SHARE
    return first, Slide(second, share, grid, scale_mm, given) if slides else None


def joined(first: Layer, slide: Slide, term: Term, scale_mm: float, parameters: FeatureParameters) -> Layer:
    """One field, on nodes as fine as the slide's grid. `term` is the finest local contrast."""
    kernels, nodes, fixed = first.kernels, first.nodes, term.fixed.values
    second = slide.second.on(nodes)
    warped = second.warped(term)
    gains = gain(kernels, term.fixed, first.warped(term), warped, slide.grid)
    tensor, smoothness = second.tensor_of(term, fixed, warped, slide.share), _SECOND_SMOOTHNESS * parameters.smoothness
    del warped
    second = second.relaxed(
        second.system(tensor, second.stiffened(second.ones()), smoothness, scale_mm), parameters.sweeps
    )

    slip = first.holding(second.vectors - first.vectors).at(slide.grid)
    side, apart = second_share(kernels, gains, slip, slide.grid, slide.scale_mm, slide.given)
    # A share that changes along the slip no faster than the slip is long leaves neither a gap nor an overlap.
    side *= apart
    share = summed_along(kernels, side, grid=slide.grid, reach=slip, reach_mm=_RAMP, passes=2)
    share /= 9
    kernels.combined(share, MULTIPLY, slip, slip)
    return Layer(kernels, kernels.combined(first.at(slide.grid), ADD, slip, slip), slide.grid)


def _stiffness(share: Stack) -> Stack:
    return 1 - (1 - _FOREIGN_STIFFNESS) * share


def _second_start(first: Layer, now: Stack, term: Term, sparse: Grid, scale_mm: float) -> tuple[Layer, Stack] | None:
    """Of the two ends of the first field's main motion, the shift that explains more of what that field does not.

    `now` is what the first field warps. The shift comes with what it warps.
    """
    kernels, fixed, nodes = first.kernels, term.fixed.values, first.nodes
    texture = gain(kernels, term.fixed, kernels.zeros(*fixed.shape), fixed, nodes)[0]
    vectors = first.vectors[:, texture > texture.mean()]
    if vectors.shape[1] < 100 / _END_PERCENT:
        return None
    centred = vectors - vectors.mean(axis=1)[:, None]
    moments = np.array([[(centred[i] * centred[j]).mean().item() for i in range(3)] for j in range(3)])
    if not np.isfinite(moments).all():
        return None
    along: Stack = sum(centred[i] * part for i, part in enumerate(np.linalg.eigh(moments)[1][:, -1].tolist()))
    low, high = (kernels.xp.percentile(along, percent) for percent in (_END_PERCENT, 100 - _END_PERCENT))
    blur = blurring_bands(nodes, nodes, 2 * scale_mm)

    def explained(start: tuple[Layer, Stack]) -> float:
        gains = gain(kernels, term.fixed, now, start[1], nodes)
        return kernels.xp.maximum(filtered(kernels, gains, blur), 0).sum().item()

    shifts = (vectors[:, end].mean(axis=1).reshape(3, 1, 1, 1) for end in (along <= low, high <= along))
    starts = (Layer(kernels, kernels.zeros(3, *sparse.shape) + shift, sparse) for shift in shifts)
    return max(((layer, layer.warped(term)) for layer in starts), key=explained)
