"""The few places of a field that are most worth a look."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import displaced
from corelib.geometry.regridding import blurring_bands, filtered, long_axes
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels
from corelib.registration.methods import Solution
from corelib.registration.qa.measuring import Measurements
from corelib.registration.uncertainty.causes import AT_EDGE, at_edge_of_overlap, likely_cause
from corelib.registration.uncertainty.regions import ProbedStructure, Tissue, value_at
from corelib.results.uncertainty import Place

_MOST_PLACES = 5
# As parts of the image's longest side.
_REGION, _APART = 0.015, 0.125
# Of the tissue round the deepest point. The skin and the image's faces have less.
_LEAST_DEPTH = 0.85
_STRUCTURE_WEIGHT = 2.0


def places_to_check(
    radius: Volume, tissue: Tissue, structures: Sequence[ProbedStructure], solution: Solution, measured: Measurements
) -> list[Place]:
    """Regions of tissue whose radius is larger than a voxel. Those in a structure are preferred. All is 3D."""
    grid, field = radius.grid, solution.result.field
    side_mm, voxel_mm = (lengths[long_axes(grid)].max() for lengths in (grid.extent_mm, grid.spacing_mm))
    doubt = _regional_radius(tissue, _REGION * side_mm)
    worst_within = [
        own.points_mm[[value_at(doubt, own.points_mm).argmax()]] for own in structures if len(own.points_mm)
    ]
    points = np.concatenate([doubt.grid.to_world(np.argwhere(_peaks(doubt.array, voxel_mm))[:, ::-1]), *worst_within])
    radii_mm, moved = value_at(radius, points), displaced(field, points)
    weights, names = np.minimum(value_at(doubt, points), radii_mm), np.full(len(points), None)
    weights[weights <= voxel_mm] = 0
    for own in sorted(structures, key=lambda own: -own.structure.millilitres) if weights.any() else ():
        names[own.holds(points)] = own.structure.name
    weights[names.astype(bool)] *= _STRUCTURE_WEIGHT
    at_edge = at_edge_of_overlap(points, radii_mm + 2 * _REGION * side_mm, measured.previews)
    places: list[Place] = []
    while len(places) < _MOST_PLACES and weights.any():
        best = weights.argmax()
        weights[np.linalg.norm(points - points[best], axis=1) < _APART * side_mm] = 0
        # What one image lacks has the largest radius of all, and would crowd out what can be mended.
        weights[at_edge[best] & at_edge & (names == names[best])] = 0
        fixed_mm, moving_mm = (ends[best, : field.grid.ndim].tolist() for ends in (points, moved))
        why = AT_EDGE if at_edge[best] else likely_cause(points[best], solution, measured)
        place = Place(
            fixed_mm=fixed_mm, moving_mm=moving_mm, radius_mm=radii_mm[best].item(), structure=names[best], why=why
        )
        places.append(place)
    return sorted(places, key=lambda place: -place["radius_mm"])


def _regional_radius(tissue: Tissue, sigma_mm: float) -> Volume:
    """The radius that both a point and the tissue round it have. It is 0 but deep in the tissue."""
    grid, inside = tissue.grid, tissue.inside.astype(np.float32)
    for axis in np.flatnonzero(np.array(grid.shape) > 2):
        np.moveaxis(inside, axis, 0)[[0, -1]] = 0
    blur = blurring_bands(grid, grid, np.maximum(sigma_mm, 0.7 * grid.spacing_mm))
    depth, total = filtered(cpu_kernels(), np.stack([inside, inside * tissue.radius_mm]), blur)
    is_deep = (depth > _LEAST_DEPTH * depth.max()) & tissue.inside
    return adopt_volume(is_deep * np.minimum(total / np.maximum(depth, 1e-6), tissue.radius_mm), grid)


def _peaks(values: Doubles, least: float) -> NDArray[np.bool_]:
    highest = values.copy()
    for axis in range(3):
        along = np.moveaxis(highest, axis, 0)
        along[1:] = np.maximum(along[1:], along[:-1])
        along[:-1] = np.maximum(along[1:], along[:-1])
    return (values == highest) & (values > least)
