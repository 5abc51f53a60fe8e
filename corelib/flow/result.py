"""A solved flow, and the dense field that it stands for."""

from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, affine_in, affine_in_3d, apply_affine
from corelib.geometry.composing import then_matrix
from corelib.geometry.field import adopt_field, components_of
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import bands_between, coarsened, filtered, regridded, samples_between
from corelib.geometry.vectors import add_shifts, turned
from corelib.kernels import Kernels, Stack, cpu_kernels
from corelib.kernels.bands import Samples, linear_band, spline_band
from corelib.settings.flow import SAME_CONTRAST

_ROUGH_NODES = 48


@dataclass(frozen=True)
class Flow:
    """`moving_point = start(p + u(p))`. `vectors` holds u on `nodes`, in millimetres along the grid's axes.

    Between the nodes, u is a B-spline of `degree` 1 or 2. `data_term` is what was matched, and never "auto".
    Unless `supported`, the images share too little detail for a deformation, and u is 0.
    """

    vectors: Stack
    nodes: Grid
    degree: int
    start: Doubles
    data_term: str = SAME_CONTRAST
    supported: bool = True
    slides: bool = False

    def to_moving(self, kernels: Kernels, points_mm: Doubles, grid: Grid) -> Doubles:
        """Where the dense field on `grid` would take the points. Only their own vectors leave the device."""
        places = grid.to_index(points_mm).clip(0, np.array(grid.shape[::-1]) - 1)
        taps = [self._taps(*axis) for axis in zip(places.T, samples_between(self.nodes, grid), strict=True)]
        chosen = np.indices([len(at) for at, _ in taps]).reshape(3, -1)
        indices = np.array([at[rows] for (at, _), rows in zip(taps, chosen, strict=True)])[:, None]
        weights = np.prod([shares[rows] for (_, shares), rows in zip(taps, chosen, strict=True)], axis=0)
        values = kernels.warp(self.vectors, indices.shape[1:], np.zeros((3, 4)), field=kernels.upload(indices))
        vectors = kernels.download((values * kernels.upload(weights)).sum(axis=(1, 2)))
        return apply_affine(self.start, points_mm + vectors.T @ self.nodes.direction.T)

    def _taps(self, places: Doubles, voxels: Samples) -> tuple[Doubles, Doubles]:
        """Along one axis: where to interpolate the nodes linearly, and the weights. Each point has a column."""
        below = np.floor(places)
        at = voxels.first + voxels.step * np.array([below, below + 1])
        shares = np.array([1 - (places - below), places - below])
        if self.degree == 1:
            return at, shares
        # The quadratic spline's three weights are two linear interpolations, which share the middle node.
        nearest = np.round(at)
        before, after = (0.5 - (at - nearest)) ** 2 / 2, (0.5 + (at - nearest)) ** 2 / 2
        left = (1 + before - after) / 2
        at = np.vstack([nearest - before / left, nearest + after / (1 - left)])
        return at, np.vstack([shares * left, shares * (1 - left)])

    def displacements(self, kernels: Kernels, grid: Grid) -> Stack:
        """World displacements on a grid parallel to the nodes, with the start included."""
        to_world = self.start[:3, :3] @ self.nodes.direction
        rotated = self.vectors if np.array_equal(to_world, np.eye(3)) else turned(kernels, to_world, self.vectors)
        basis = linear_band if self.degree == 1 else spline_band
        dense = filtered(kernels, rotated, bands_between(self.nodes, grid, basis))
        dense = dense.copy() if dense is self.vectors else dense

        # The start is added on the dense grid, because the basis flattens a slope at the faces.
        add_shifts(kernels, dense, self.start, grid)
        return dense


def dense_field(kernels: Kernels, flow: Flow, grid: Grid) -> DisplacementField:
    return dense_field_and_copy(kernels, flow, grid)[0]


def dense_field_and_copy(kernels: Kernels, flow: Flow, grid: Grid) -> tuple[DisplacementField, Stack]:
    """Also its components on the device."""
    if not kernels.xp.isfinite(flow.vectors).all():
        raise ChronoRegError("The solver diverged.", "Raise the smoothness, and check the images for extreme values.")
    components = flow.displacements(kernels, grid_in_3d(grid))
    return adopt_field(kernels.download(components), grid, affine_in(grid.ndim, flow.start)), components


def rough_flow(kernels: Kernels, field: DisplacementField) -> Flow:
    """The field without its fine detail, for another flow to set out from."""
    grid = grid_in_3d(field.grid)
    nodes = coarsened(grid, grid.extent_mm.max() / _ROUGH_NODES)
    deformation = components_of(then_matrix(field, np.linalg.inv(field.initial_matrix)))
    vectors = np.tensordot(np.linalg.inv(grid.direction), regridded(cpu_kernels(), deformation, grid, nodes), 1)
    return Flow(kernels.upload(vectors), nodes, 1, affine_in_3d(field.initial_matrix))
