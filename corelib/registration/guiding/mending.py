"""The guides pull the field, the images are matched again from there, and the guides have the last word."""

import logging
from collections.abc import Sequence

import numpy as np

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_in_3d, voxel_centres_mm
from corelib.geometry.volume import adopt_volume
from corelib.preprocessing.intensities import mask_on
from corelib.registration.given_start import Solve, register_from
from corelib.registration.guiding.guides import Guides, guiding_pairs
from corelib.registration.guiding.holding import held
from corelib.registration.guiding.pulling import pulled
from corelib.registration.guiding.region import Floats, Region, ramp, region_round, sampled
from corelib.registration.guiding.rigidity import body_of
from corelib.registration.guiding.surfaces import SurfacePair, surface_pair

_REACH_MM = 50.0
# The error of placing a guide, as a part of the usual reach.
_TOLERANCE = 0.04
# In the pull, for a pair of points, and for the part of a surface that lies in one cell of the lattice.
_POINT_WEIGHT, _SURFACE_WEIGHT = 100.0, 1.0

_log = logging.getLogger(__name__)


def mend(
    field: DisplacementField,
    guides: Guides,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    solve: Solve | None,
) -> DisplacementField:
    """The field, which lies on the fixed grid, changed only within reach of the guides.

    `solve` is called at most once. Without it, the images have no say.
    """
    grid, usual_mm = grid_in_3d(field.grid), min(_REACH_MM, field.grid.extent_mm.max() / 3)
    reach_mm, tolerance_mm = guides.reach_mm or usual_mm, _TOLERANCE * usual_mm
    pairs = guiding_pairs(guides, field, moving.grid, tolerance_mm)
    points, partners = (np.pad(side, [(0, 0), (0, 3 - field.grid.ndim)]) for side in (pairs.fixed_mm, pairs.moving_mm))
    surfaces = [surface_pair(*pair, grid, grid_in_3d(moving.grid)) for pair in guides.structures]
    bodies = [body_of(structure, grid) for structure in guides.rigid]

    mended, places = field, np.vstack([points, *(pair.fixed_mm for pair in surfaces)])
    if len(places):
        region = region_round(grid, places, reach_mm)
        before = region.vectors_of(field)
        vectors = _guided(region, before, points, partners, surfaces)
        mended = region.put(vectors, field)
        if solve and (mask := _mask_within(region, fixed, fixed_mask, mended, moving_mask)):
            update = region.vectors_of(register_from(mended, fixed, moving, mask, moving_mask, solve)) - vectors
            trust = _trust(region, update, points, region.mapped(before, points) - partners, tolerance_mm)
            vectors = vectors + region.weights * trust * update
            mended = region.put(_guided(region, vectors, points, partners, surfaces), field)
    if bodies:
        region = region_round(grid, np.vstack([places, *(body.points_mm for body in bodies)]), reach_mm)
    vectors = held(region, region.vectors_of(mended), region.vectors_of(field), points, partners, bodies)

    misses = np.linalg.norm(region.mapped(vectors, points) - partners, axis=1).tolist()
    misses += [pair.distance_mm(region.mapped(vectors, pair.fixed_mm)) for pair in surfaces]
    names = [*pairs.labels, *(pair.name for pair in surfaces)]
    unmet = [f"{name!r} by {mm:.1f} mm" for name, mm in zip(names, misses, strict=True) if mm > tolerance_mm]
    if unmet and not guides.is_reverse:
        _log.warning(
            "The field still misses these guides: %s. Check that they contradict no other, nor a rigid structure, "
            "or let them reach further.",
            ", ".join(unmet),
        )
    return region.put(vectors, field)


def _guided(
    region: Region, vectors: Floats, points_mm: Doubles, partners_mm: Doubles, surfaces: Sequence[SurfacePair]
) -> Floats:
    groups = [(points_mm, partners_mm, np.full(len(points_mm), _POINT_WEIGHT))]
    for pair in surfaces:
        fixed_mm, moving_mm = pair.matched(region.mapped(vectors, pair.fixed_mm))
        cells = len(np.unique(region.nodes.to_index(fixed_mm).astype(int), axis=0))
        groups.append((fixed_mm, moving_mm, np.full(len(fixed_mm), _SURFACE_WEIGHT * cells / max(len(fixed_mm), 1))))
    return pulled(region, vectors, *map(np.concatenate, zip(*groups, strict=True)))


def _trust(
    region: Region, update: Floats, points_mm: Doubles, errors_mm: Doubles, tolerance_mm: float
) -> Floats | float:
    """Where the images would bring back the errors at the nearest guiding points, they mislead, and have no say."""
    from scipy.spatial import KDTree

    if not len(points_mm):
        return 1.0
    directions = errors_mm / np.linalg.norm(errors_mm, axis=1, keepdims=True).clip(tolerance_mm)
    returned_mm = ((region.mapped(update, points_mm) - points_mm) * directions).sum(axis=1)
    doubts = ramp(returned_mm, tolerance_mm / 2, tolerance_mm)
    distances, rows = KDTree(points_mm).query(voxel_centres_mm(region.nodes), range(1, min(len(points_mm), 8) + 1))
    doubt = np.average(doubts[rows], axis=-1, weights=1 / (distances + tolerance_mm) ** 2)
    doubt *= 1 - ramp(distances[..., 0] / region.reach_mm, 1, 1.5)
    return sampled(1 - doubt[None], region.nodes, region.grid)[0]


def _mask_within(
    region: Region,
    fixed: Volume,
    fixed_mask: Volume | None,
    field: DisplacementField,
    moving_mask: Volume | None,
) -> Volume | None:
    """The fixed voxels in reach that may be matched. None where the user's masks leave none."""
    inside = np.zeros(grid_in_3d(fixed.grid).shape, bool)
    inside[region.box] = region.weights > 0
    if fixed_mask:
        inside &= mask_on(fixed.grid, fixed_mask, "fixed") > 0
    shared = inside.reshape(fixed.grid.shape)
    if moving_mask:
        shared = shared & (field.warp(moving_mask, outside=0.0, labels=False).array > 0)
    return adopt_volume(inside.view(np.uint8), fixed.grid) if shared.any() else None
