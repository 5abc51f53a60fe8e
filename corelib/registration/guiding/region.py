"""The part of a field that guides may change."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, affine, interpolated
from corelib.geometry.field import adopt_field, components_of
from corelib.geometry.grid import box_round, grid_from_affine, voxel_centres_mm
from corelib.geometry.regridding import blurring_bands, filtered
from corelib.kernels import cpu_kernels

Floats = NDArray[np.float32]

_NODES_PER_REACH, _MOST_NODES = 10, 30_000
# As parts of the reach. The rest of it allows for distances that are interpolated between nodes.
_FADES_FROM, _FADED_AT = 0.7, 0.97


@dataclass(frozen=True)
class Region:
    """A box of a 3D grid, and a coarser lattice from its first voxel to its last.

    `distances_mm` lead from each node to the nearest guide. `weights` are 1 in the voxels near one, and 0 out of reach.
    """

    box: tuple[slice, ...]
    grid: Grid
    nodes: Grid
    reach_mm: float
    distances_mm: Doubles
    weights: Floats

    def vectors_of(self, field: DisplacementField) -> Floats:
        return np.ascontiguousarray(components_of(field)[:, *self.box])

    def put(self, vectors: Floats, field: DisplacementField) -> DisplacementField:
        """A copy of the field with these vectors in the box."""
        components = components_of(field).copy()
        components[:, *self.box] = vectors
        return adopt_field(components, field.grid, field.initial_matrix)

    def mapped(self, vectors: Floats, points_mm: Doubles) -> Doubles:
        return points_mm + interpolated(vectors, self.grid.to_index(points_mm).T[::-1]).T


def region_round(grid: Grid, points_mm: Doubles, reach_mm: float) -> Region:
    from scipy.spatial import KDTree

    box, part = box_round(grid, points_mm, reach_mm + grid.spacing_mm)
    steps, tree, spacing_mm = np.array(part.shape[::-1]) - 1, KDTree(points_mm), reach_mm / _NODES_PER_REACH
    while True:
        cells = np.minimum(np.ceil(steps * part.spacing_mm / spacing_mm), steps)
        to_voxels = affine(np.diag(steps.clip(1) / cells.clip(1)), np.zeros(3))
        nodes = grid_from_affine((cells[::-1] + 1).tolist(), part.index_to_world @ to_voxels)
        distances = tree.query(voxel_centres_mm(nodes), distance_upper_bound=2 * reach_mm)[0].clip(max=2 * reach_mm)
        if (count := np.count_nonzero(distances < reach_mm)) <= _MOST_NODES:
            break
        spacing_mm *= 1.05 * (count / _MOST_NODES) ** (1 / 3)
    weights = 1 - ramp(sampled(distances[None], nodes, part)[0] / reach_mm, _FADES_FROM, _FADED_AT)
    return Region(box, part, nodes, reach_mm, distances, weights)


def sampled(stack: np.ndarray, source: Grid, target: Grid, sigma_mm: ArrayLike = 0) -> Floats:
    """On a parallel grid, linearly, after a blur."""
    kernels = cpu_kernels()
    return filtered(kernels, kernels.upload(stack), blurring_bands(source, target, sigma_mm))


def ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 up to `low` and 1 from `high`, without a kink."""
    share = ((values - low) / (high - low)).clip(0, 1)
    return share * share * (3 - 2 * share)
