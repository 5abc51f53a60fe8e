"""A solved flow, and the dense field that it stands for."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, affine_in, apply_affine
from corelib.geometry.field import adopt_field
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import bands_between, filtered
from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import linear_band, spline_band


@dataclass(frozen=True)
class Flow:
    """`moving_point = start(p + u(p))`. `vectors` holds u on `nodes`, in millimetres along the grid's axes.

    Between the nodes, u is a B-spline of `degree` 1 or 2.
    """

    vectors: Stack
    nodes: Grid
    degree: int
    start: Doubles

    def to_moving(self, kernels: Kernels, points_mm: Doubles, grid: Grid) -> Doubles:
        """Where the dense field on `grid` would take the points. Only the voxels round each are computed."""
        places = grid.to_index(points_mm).clip(0, np.array(grid.shape[::-1]) - 1)
        corners = np.floor(places) + np.indices((2, 2, 2)).reshape(3, 8, 1).transpose(1, 2, 0)
        weights = (1 - abs(corners - places)).prod(axis=-1)
        indices = np.moveaxis(self.nodes.to_index(grid.to_world(corners)), -1, 0)[::-1]
        vectors = [
            ndimage.map_coordinates(component, indices, np.float64, order=self.degree, mode="nearest", prefilter=False)
            for component in kernels.download(self.vectors)
        ]
        return apply_affine(self.start, points_mm + (weights * vectors).sum(axis=1).T @ self.nodes.direction.T)

    def displacements(self, kernels: Kernels, grid: Grid) -> Stack:
        """World displacements on a grid parallel to the nodes, with the start included."""
        to_world = (self.start[:3, :3] @ self.nodes.direction).tolist()
        rotated = kernels.zeros(*self.vectors.shape)
        for row, column in np.argwhere(to_world).tolist():
            rotated[row] += to_world[row][column] * self.vectors[column]
        basis = linear_band if self.degree == 1 else spline_band
        dense = filtered(kernels, rotated, bands_between(self.nodes, grid, basis))

        # The start is added on the dense grid, because the basis flattens a slope at the faces.
        shifts = (self.start - np.eye(4)) @ grid.index_to_world
        z, y, x = np.indices(grid.shape, sparse=True)
        for axis, (per_x, per_y, per_z, at_origin) in enumerate(shifts[:3]):
            for part in (per_x * x + per_y * y + at_origin, per_z * z):
                if part.any():
                    dense[axis] += kernels.upload(part)
        return dense


def dense_field(kernels: Kernels, flow: Flow, grid: Grid) -> DisplacementField:
    if not kernels.xp.isfinite(flow.vectors).all():
        raise ChronoRegError("The solver diverged. Raise the smoothness, and check the images for extreme values.")
    components = kernels.download(flow.displacements(kernels, grid_in_3d(grid)))
    return adopt_field(components, grid, affine_in(grid.ndim, flow.start))
