"""One smooth field, and Horn and Schunck's step on it."""

from dataclasses import dataclass

import numpy as np

from corelib.flow.chebyshev import chebyshev_steps
from corelib.flow.folding import stiffened
from corelib.flow.terms import Term
from corelib.geometry import Grid
from corelib.geometry.grid import respaced
from corelib.geometry.regridding import bands_between, filtered, regridded
from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import pooling_band, spline_band

# Holds a step back where the images say nothing, and keeps every node's equations solvable.
_DAMPING = 0.01


@dataclass(frozen=True)
class Layer:
    """A quadratic B-spline, in millimetres along the axes of its nodes."""

    kernels: Kernels
    vectors: Stack
    nodes: Grid

    def holding(self, vectors: Stack) -> "Layer":
        return Layer(self.kernels, vectors, self.nodes)

    def on(self, nodes: Grid) -> "Layer":
        return Layer(self.kernels, regridded(self.kernels, self.vectors, self.nodes, nodes), nodes)

    def at(self, grid: Grid) -> Stack:
        return filtered(self.kernels, self.vectors, bands_between(self.nodes, grid, spline_band))

    def warped(self, term: Term) -> Stack:
        return term.warped(self.kernels, self.vectors, bands_between(self.nodes, term.fixed.grid, spline_band))

    def tensor(self, term: Term, shares: Stack | None) -> Stack:
        """The data term, linearised about this field. It may have a weight for each node."""
        up = bands_between(self.nodes, term.fixed.grid, spline_band)
        return self.tensor_of(term, *term.compared(self.kernels, self.vectors, up), shares)

    def tensor_of(self, term: Term, fixed: Stack, warped: Stack, shares: Stack | None) -> Stack:
        grid = term.fixed.grid
        down = bands_between(grid, self.nodes, pooling_band)
        return self.kernels.motion_tensor(fixed, warped, grid.spacing_mm, down, term.weight, term.outlier, shares)

    def ones(self) -> Stack:
        return self.kernels.xp.ones((1, *self.nodes.shape), np.float32)

    def stiffened(self, stiffness: Stack) -> Stack:
        return stiffened(self.kernels, stiffness, self.vectors, self.nodes)

    def system(self, tensor: Stack, stiffness: Stack, smoothness: float, scale_mm: float) -> Stack:
        coupling = (smoothness / self.nodes.spacing_mm) ** 2
        return self.kernels.assemble(tensor, self.vectors, stiffness, coupling, _DAMPING / scale_mm**2)

    def relaxed(self, system: Stack, sweeps: int) -> "Layer":
        return self.holding(self.kernels.relax(system, self.vectors, chebyshev_steps(sweeps)))


def tiling_nodes(finest: Grid, level: Grid, spacing_mm: float) -> Grid:
    """Control points that tile the image exactly, and are no finer than the level."""
    spacing = np.maximum(level.spacing_mm, spacing_mm)
    return respaced(finest, finest.extent_mm / np.ceil(finest.extent_mm / spacing - 0.01).clip(min=1))
