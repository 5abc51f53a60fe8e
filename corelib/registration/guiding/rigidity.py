"""Structures that move as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, affine, affine_in_3d, apply_affine
from corelib.geometry.composing import matrix_field
from corelib.geometry.field import components_of
from corelib.geometry.grid import box_round
from corelib.geometry.structures import Structure
from corelib.registration.guiding.region import Floats, Region, ramp

_MOST_FITTED = 20_000
# Beside a weight of 1 for the field in the whole structure.
_GUIDE_WEIGHT = 1000.0
# The tissue round a structure takes up the change over this many times its size, and at least a part of the reach.
_MARGIN_PER_CHANGE, _LEAST_MARGIN = 3.0, 0.15


@dataclass(frozen=True)
class Body:
    """The centres of the voxels that a rigid structure fills by at least a half."""

    points_mm: Doubles

    def on(self, grid: Grid) -> NDArray[np.bool_]:
        inside = np.zeros(grid.shape, bool)
        inside[*_voxels(grid, self.points_mm)] = True
        return inside


def body_of(structure: Structure, grid: Grid) -> Body:
    box, coverage = structure.in_box(grid)
    if not coverage.any():
        raise ChronoRegError(
            f"{structure.name!r} is empty or lies outside the fixed image, so it cannot be kept rigid.",
            "Check that it was drawn on that image.",
        )
    indices = np.argwhere(coverage >= coverage.max() / 2) + np.array([part.start for part in box])
    return Body(grid.to_world(indices[:, ::-1]))


def stiffened(
    region: Region, vectors: Floats, bodies: Sequence[Body], fixed_mm: Doubles, moving_mm: Doubles
) -> tuple[Floats, Floats]:
    """The field with each body's best rigid motion in it, and how far each voxel may still change, from 0 to 1."""
    from scipy import ndimage

    given, vectors, cores = vectors, vectors.copy(), []
    loose = np.ones(region.grid.shape, np.float32)
    for body in bodies:
        box, grid = box_round(region.grid, body.points_mm, region.reach_mm)
        inside = body.on(grid)
        points = body.points_mm[:: len(body.points_mm) // _MOST_FITTED + 1]
        guided = grid.contains(fixed_mm) & inside[*_voxels(grid, fixed_mm)]
        weights = np.r_[np.full(len(points), 1 / len(points)), np.full(guided.sum(), _GUIDE_WEIGHT)]
        pairs = np.vstack([points, fixed_mm[guided]]), np.vstack([region.mapped(given, points), moving_mm[guided]])
        matrix = _rigid_fit(*pairs, weights)
        rigid = components_of(matrix_field(matrix, grid))
        change_mm = np.linalg.norm(apply_affine(matrix, pairs[0]) - pairs[1], axis=1).max()
        # With a rim of one voxel, differences and interpolation are rigid up to the surface.
        core = ndimage.binary_dilation(inside)
        distances = ndimage.distance_transform_edt(~core, grid.spacing_mm[::-1]) if not core.all() else 0 * rigid[0]
        margin_mm = max(_MARGIN_PER_CHANGE * change_mm, _LEAST_MARGIN * region.reach_mm, 2 * grid.spacing_mm.max())
        beside = ramp(distances, 0, margin_mm)
        vectors[:, *box] += (1 - beside) * region.weights[box] * (rigid - vectors[:, *box])
        loose[box] = np.minimum(loose[box], ramp(distances, 0, 2 * grid.spacing_mm.max()))
        cores.append((box, rigid, core, inside))
    # A neighbour's margin must not bend a body, nor its rim.
    for part in (0, 1):
        for box, rigid, *masks in cores:
            np.copyto(vectors[:, *box], rigid, where=masks[part])
    return vectors, loose


def _voxels(grid: Grid, points_mm: Doubles) -> NDArray[np.int_]:
    return grid.to_index(points_mm).round().astype(int).clip(0, np.array(grid.shape[::-1]) - 1).T[::-1]


def _rigid_fit(sources: Doubles, targets: Doubles, weights: Doubles) -> Doubles:
    """Kabsch's least squares. Points that all have z = 0 are those of a 2D image, and turn in its plane."""
    if sources.shape[1] == 3 and not (sources[:, 2].any() or targets[:, 2].any()):
        return affine_in_3d(_rigid_fit(sources[:, :2], targets[:, :2], weights))
    source, target = (np.average(points, axis=0, weights=weights) for points in (sources, targets))
    # The trace of the identity settles the turn of a body that is a point or a line.
    left, _, right = np.linalg.svd((weights * (targets - target).T) @ (sources - source) + 1e-9 * np.eye(len(source)))
    left[:, -1] *= np.linalg.det(left @ right)
    return affine(left @ right, target - left @ right @ source)
