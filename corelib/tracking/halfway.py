"""The space halfway between two visits, and the deformation that leads from it to both."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from corelib.errors import ChronoRegError
from corelib.flow.folding import jacobian_on
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles, affine, affine_in, apply_affine
from corelib.geometry.composing import compose_continued, matrix_field, then_matrix
from corelib.geometry.field import adopt_field, components_of, displaced, field_in_3d, inverted
from corelib.geometry.grid import centred_grid, corners_mm, grid_in_3d, respaced
from corelib.geometry.regridding import bands_between, filtered, long_axes, resolution_along
from corelib.geometry.sampling import values_at_points
from corelib.kernels import cpu_kernels
from corelib.kernels.bands import spline_band
from corelib.tracking.stacks import Singles, blurred
from corelib.tracking.visits import Visit

SIDES = FIRST, LATER = 0, 1
_MOST_VOXELS, _MOST_NODES = 1.6e6, 6e5
# Of the lattice's longest side.
_MARGIN, _CLOSEST_NODES = 0.04, 1 / 110
_HALVINGS, _LEAST_JACOBIAN, _MOST_SMOOTHINGS = 6, 0.2, 40


@dataclass(frozen=True)
class Halfway:
    """The point p lies at `frames[0] @ (p - u)` in the first visit, and at `frames[1] @ (p + u)` in the later one.

    Both frames are rigid. `vectors` holds u on `nodes`. The images are compared on `grid`. Swapping the visits swaps
    the frames and negates u.
    """

    grid: Grid
    nodes: Grid
    frames: tuple[Doubles, Doubles]
    vectors: Singles

    def holding(self, vectors: Singles) -> "Halfway":
        return replace(self, vectors=vectors)

    def dense(self) -> Singles:
        return filtered(cpu_kernels(), self.vectors, bands_between(self.nodes, self.grid, spline_band))

    def sampled(self, volume: Volume, side: int, dense: Singles, outside: float | None = np.nan) -> Singles:
        """One visit's 3D volume on the grid."""
        to_index = volume.grid.world_to_index @ self.frames[side]
        return cpu_kernels().warp(
            volume.array[None], self.grid.shape, to_index @ self.grid.index_to_world,
            field=dense, vector_to_image=(2 * side - 1) * to_index[:3, :3], outside=outside,
        )  # fmt: skip

    def to_visit(self, points_mm: Doubles, side: int) -> Doubles:
        vectors = values_at_points(self.vectors, self.nodes, points_mm).T
        return apply_affine(self.frames[side], points_mm + (2 * side - 1) * vectors)

    def from_visit(self, points_mm: Doubles, side: int) -> Doubles:
        points = start = apply_affine(np.linalg.inv(self.frames[side]), points_mm)
        for _ in range(2 * _HALVINGS):
            points = (points + start - (2 * side - 1) * values_at_points(self.vectors, self.nodes, points).T) / 2
        return points

    def jacobians(self) -> tuple[Singles, Singles]:
        """Local volume in each visit over that halfway, on the grid."""
        kernels, dense = cpu_kernels(), self.dense()
        first, later = (jacobian_on(kernels, sign * dense, self.grid).clip(_LEAST_JACOBIAN / 2) for sign in (-1, 1))
        return first, later

    def log_growth(self) -> Singles:
        first, later = self.jacobians()
        return np.log(later) - np.log(first)

    def unfolded(self) -> "Halfway":
        """Smoothed round the places where either half all but folds."""
        kernels, vectors, nodes = cpu_kernels(), self.vectors, self.nodes
        for _ in range(_MOST_SMOOTHINGS):
            is_low = np.minimum(*(jacobian_on(kernels, sign * vectors, nodes) for sign in (-1, 1))) < _LEAST_JACOBIAN
            if not is_low.any():
                break
            share = np.minimum(20 * blurred(is_low, nodes, nodes.spacing_mm), 1)
            vectors = vectors + share * (blurred(vectors, nodes, nodes.spacing_mm) - vectors)
        return self.holding(vectors)


class OnFirst:
    """Brings what was found halfway onto the first image's grid, which may be 2D."""

    def __init__(self, halfway: Halfway, grid: Grid) -> None:
        self._halfway, self.grid, self._target = halfway, grid, grid_in_3d(grid)
        self._to_halfway = np.linalg.inv(halfway.frames[FIRST]) @ self._target.index_to_world
        kernels, nodes = cpu_kernels(), halfway.nodes
        on_nodes = filtered(kernels, halfway.vectors, bands_between(nodes, nodes, spline_band))
        back = components_of(inverted(adopt_field(-on_nodes, nodes, np.eye(4)), nodes)[0])
        self._vectors = kernels.warp(back, self._target.shape, nodes.world_to_index @ self._to_halfway)

    def values(self, stack: np.ndarray, outside: float | None, source: Grid | None = None) -> Singles:
        """Of one channel, on the halfway grid or on `source`."""
        kernels, to_index = cpu_kernels(), (source or self._halfway.grid).world_to_index
        return kernels.warp(
            kernels.upload(stack), self._target.shape, to_index @ self._to_halfway,
            field=self._vectors, vector_to_image=to_index[:3, :3], outside=outside,
        )[0]  # fmt: skip

    def field(self) -> DisplacementField:
        first, later = self._halfway.frames
        rigid = later @ np.linalg.inv(first)
        vectors = np.tensordot((2 * later[:3, :3]).astype(np.float32), self._vectors, 1)
        vectors += components_of(matrix_field(rigid, self._target))
        return adopt_field(vectors, self.grid, affine_in(self.grid.ndim, rigid))


def halfway_between(visits: tuple[Visit, Visit], fields: tuple[DisplacementField, DisplacementField]) -> Halfway:
    """The mean of two registrations, each of which leads from its visit to the other."""
    fields = field_in_3d(fields[FIRST]), field_in_3d(fields[LATER])
    frames, grid = _lattice(visits, _rigid_part(visits, fields))
    spacing = _capped(grid, np.maximum(grid.spacing_mm, _CLOSEST_NODES * grid.extent_mm.max()), _MOST_NODES)
    nodes = respaced(grid, grid.extent_mm / np.round(grid.extent_mm / spacing).clip(1))
    there, back = (_halved(fields[side], frames[side], frames[1 - side], nodes) for side in SIDES)
    return Halfway(grid, nodes, frames, (there - back) / 2).unfolded()


def _rigid_part(visits: tuple[Visit, Visit], fields: tuple[DisplacementField, DisplacementField]) -> Doubles:
    """From first to later points. It is fitted to the pairs of points of both registrations at once."""
    pairs = []
    for visit, field in zip(visits, fields, strict=True):
        inside = np.argwhere(visit.body.array)
        points = visit.body.grid.to_world(inside[:: len(inside) // 5000 + 1, ::-1])
        pairs.append((points, displaced(field, points)))
    first, later = np.vstack([pairs[0][0], pairs[1][1]]), np.vstack([pairs[0][1], pairs[1][0]])
    # A slice may not be turned over.
    normals = [grid.direction[:, ~long_axes(grid)] for grid in (visit.image.grid for visit in visits)]
    normal = normals[0] @ normals[0].T + normals[1] @ normals[1].T
    left, _, right = np.linalg.svd((later - later.mean(axis=0)).T @ (first - first.mean(axis=0)) + 1e12 * normal)
    turn = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return affine(turn, later.mean(axis=0) - turn @ first.mean(axis=0))


def _lattice(visits: tuple[Visit, Visit], rigid: Doubles) -> tuple[tuple[Doubles, Doubles], Grid]:
    """Its axes lie midway between those of the images, so that both are resampled alike. It covers what both show."""
    grids, turn = [visit.image.grid for visit in visits], rigid[:3, :3]
    own, other = grids[FIRST].direction, turn.T @ grids[LATER].direction
    left, _, right = np.linalg.svd(own + other @ _reordering(own.T @ other))
    axes = left @ right
    axes = axes @ _reordering(axes + turn @ axes)
    frames = [affine(axes, np.zeros(3)), rigid @ affine(axes, np.zeros(3))]
    backs = [np.linalg.inv(frame) for frame in frames]
    bodies = np.vstack([apply_affine(backs[side], visits[side].corners_mm) for side in SIDES])
    boxes = [bodies, *(apply_affine(backs[side], corners_mm(grids[side])) for side in SIDES)]
    low, high = np.max([box.min(axis=0) for box in boxes], 0), np.min([box.max(axis=0) for box in boxes], 0)
    is_long = abs(axes.T @ own) @ long_axes(grids[FIRST]) > 0.5
    spacing = np.minimum(*(resolution_along(grids[side], frames[side][:3, :3]) for side in SIDES))
    if ((high - low < 2 * spacing) & is_long).any():
        raise ChronoRegError("The visits show no anatomy in common.", "Check that they are of the same body part.")
    extent = np.where(is_long, high - low + 2 * _MARGIN * (high - low)[is_long].max(), spacing)
    grid = centred_grid(np.zeros(3), extent, spacing, np.eye(3))
    first, later = (frame @ affine(np.eye(3), (low + high) / 2) for frame in frames)
    return (first, later), respaced(grid, _capped(grid, spacing, _MOST_VOXELS))


def _reordering(matrix: Doubles) -> Doubles:
    """The signed permutation of its columns that brings it closest to the identity."""
    order = max(itertools.permutations(range(3)), key=lambda columns: abs(matrix[range(3), columns]).sum())
    return np.eye(3)[:, order] * np.where(matrix[range(3), order] < 0, -1, 1)


def _capped(grid: Grid, spacing_mm: Doubles, most: float) -> Doubles:
    """The finest axes are coarsened until the grid has no more voxels than that."""
    is_long, spacing = long_axes(grid), spacing_mm
    while np.prod((grid.extent_mm / spacing)[is_long]) > most:
        spacing = np.maximum(spacing, 1.03 * spacing[is_long].min())
    return np.where(is_long, spacing, grid.spacing_mm)


def _halved(field: DisplacementField, source: Doubles, target: Doubles, nodes: Grid) -> Singles:
    """The u with which the field takes p - u to p + u."""
    whole = then_matrix(compose_continued(matrix_field(source, nodes), field), np.linalg.inv(target))
    half, to_index = components_of(whole) / 2, -nodes.world_to_index[:3, :3]
    vectors = half
    for _ in range(_HALVINGS):
        vectors = 0.3 * vectors + 0.7 * cpu_kernels().warp(
            half, nodes.shape, np.eye(4), field=vectors, vector_to_image=to_index
        )
    return vectors
