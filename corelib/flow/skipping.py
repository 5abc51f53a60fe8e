"""Work that would change little: matching air, and linearising again where the field has settled."""

from dataclasses import dataclass, replace

import numpy as np

from corelib.flow.layer import Layer
from corelib.flow.pyramid import Level
from corelib.flow.terms import Term
from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, filtered
from corelib.kernels import KEEP, Kernels, Stack
from corelib.kernels.bands import GAUSSIAN_REACH

# Of the intensity window. Lung, however inflated, is brighter somewhere within the margin.
_AIR_BELOW = 0.03
# Air is sought on a level that is at least this many times as coarse as the finest.
_AIR_SCALES = 3.0
# A smaller part would not repay the pass that marks it.
_LEAST_AIR = 0.15
# In nodes: the blur of a step by the spline and then the pooling, which is what a node would see of it.
_POOLED_SIGMA = 0.65
_SYMMETRIC = ((0, 3, 4), (3, 1, 5), (4, 5, 2))


@dataclass(frozen=True)
class Matter:
    """`near` is positive within the margin of anything in the fixed image, and 0 in the air beyond."""

    near: Stack
    grid: Grid
    scale_mm: float

    def without_air(self, kernels: Kernels, term: Term) -> Term:
        return _only(kernels, term, self.near, self.grid)


def matter_of(kernels: Kernels, levels: list[Level], margin: float) -> Matter | None:
    """None if there is too little air. `margin` is a multiple of the finest scale, and 0 matches the air too."""
    level = next((level for level in levels if level.scale_mm >= _AIR_SCALES * levels[0].scale_mm), None)
    if level is None or not margin:
        return None
    grid, bright = level.fixed.grid, (level.fixed.intensities > _AIR_BELOW).astype(np.float32)
    near = filtered(kernels, bright, blurring_bands(grid, grid, margin * levels[0].scale_mm / GAUSSIAN_REACH))
    return Matter(near, grid, level.scale_mm) if (near > 0).mean().item() < 1 - _LEAST_AIR else None


class Linearisation:
    """A term's tensor at each warp of one level. A node that has moved less than `least_mm` keeps its equations."""

    def __init__(self, term: Term, shares: Stack | None, least_mm: float) -> None:
        self._term, self._shares, self._least_mm = term, shares, least_mm
        self._kept: tuple[Stack, Stack] | None = None

    def about(self, layer: Layer, *, may_keep: bool = True) -> Stack:
        term, xp = self._term, layer.kernels.xp
        # Only many channels cost more than finding what has moved.
        repays = self._least_mm and len(term.fixed.values) > 1 and _are_coarser(layer.nodes, term.fixed.grid)
        if not (may_keep and repays):
            return layer.tensor(term, self._shares)
        if self._kept is None:
            self._kept = layer.tensor(term, self._shares), layer.vectors.copy()
            return self._kept[0].copy()
        tensor, taken_at = self._kept
        steps = layer.vectors - taken_at
        moved = layer.kernels.lengths(steps) > self._least_mm
        # One node further, for the slopes at the rim of what a node pools.
        round_moved = _only(layer.kernels, term, moved.astype(np.float32), layer.nodes, 1 / GAUSSIAN_REACH)
        current, nodes = tensor.copy(), layer.nodes
        steps = filtered(layer.kernels, steps, blurring_bands(nodes, nodes, _POOLED_SIGMA * nodes.spacing_mm))
        for axis, entries in enumerate(_SYMMETRIC):
            current[6 + axis] += sum(tensor[entry] * steps[other] for other, entry in enumerate(entries))
        fresh = layer.tensor(round_moved, self._shares)
        for target, source in ((current, fresh), (tensor, fresh), (taken_at, layer.vectors)):
            xp.copyto(target, source, where=moved)
        return current


def _only(kernels: Kernels, term: Term, wanted: Stack, grid: Grid, sigma: float = 0) -> Term:
    """The term, matched only within a voxel of `grid`, and a blur of `sigma` voxels, of where `wanted` is positive."""
    bands = blurring_bands(grid, term.fixed.grid, sigma * grid.spacing_mm)
    marks = term.fixed.values[:1] if term.marks is None else term.marks
    return replace(term, marks=filtered(kernels, wanted, bands, then=(KEEP, marks)))


def _are_coarser(nodes: Grid, grid: Grid) -> bool:
    return bool((nodes.spacing_mm > 0.99 * grid.spacing_mm).all())
