"""What the images and the field show at a place whose radius is large."""

import itertools

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import adopt_field, components_of
from corelib.geometry.grid import box_round, grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.quality.sliding import on_sliding_surface
from corelib.registration.methods import Solution
from corelib.registration.qa.measuring import Measurements, Previews
from corelib.settings.flow import CROSS_CONTRAST

AT_EDGE = "near or beyond the edge of the overlap"
# Of an axis of the image.
_WIDEST_EDGE = 0.1
# In voxels: of the previews, and of the field.
_PATCH, _SLIDING_REACH, _SLIDING_BOX = 3, 2, 11
# Of the window.
_FLAT = 0.02
_POOR_CORRELATION = 0.7
# The weakest direction's squared slope over the strongest's.
_ONE_SIDED = 0.1


def at_edge_of_overlap(points_mm: Doubles, reaches_mm: Doubles, previews: Previews) -> NDArray[np.bool_]:
    """Whether either image's data ends within each point's reach."""
    grid = previews.grid
    lengths = np.minimum(reaches_mm[:, None], _WIDEST_EDGE * grid.extent_mm) * long_axes(grid)
    around = points_mm + (np.r_[np.eye(3), -np.eye(3), [[0, 0, 0]]][:, None] * lengths) @ grid.direction.T
    values = [values_at_points(own[None], grid, around, outside=np.nan)[0] for own in (previews.fixed, previews.after)]
    return np.asarray(np.isnan(values).any(axis=(0, 1)))


def likely_cause(point_mm: Doubles, solution: Solution, measured: Measurements) -> str:
    """The first that applies. It is a hint at what to look for, and played no part in the radius."""
    previews, grid = measured.previews, grid_in_3d(measured.jacobian.grid)
    reach_mm = _PATCH * previews.grid.spacing_mm[long_axes(previews.grid)].max()
    patch, near = (box_round(own, point_mm[None], reach_mm)[0] for own in (previews.grid, grid))
    fixed, after = previews.fixed[patch], previews.after[patch]
    if (missing := np.isnan(fixed + after)).all():
        return AT_EDGE
    if solution.result.transform == "deformable" and _slides(solution.result.field, point_mm):
        return "a sliding surface"
    jacobian, sliding = (own.reshape(grid.shape)[near] for own in (measured.jacobian.array, measured.sliding_folds))
    if ((jacobian <= 0) & ~sliding).any():
        return "the field folds"
    first, second = fixed[~missing], after[~missing]
    one_contrast = solution.result.data_term != CROSS_CONTRAST
    if (max if one_contrast else min)(first.std(), second.std()) < _FLAT:
        return "little texture"
    if one_contrast and np.cov(first, second, bias=True)[0, 1] <= _POOR_CORRELATION * first.std() * second.std():
        return "a poor match"
    axes = np.flatnonzero(np.array(fixed.shape) > 1)
    slopes = np.nan_to_num([np.gradient(fixed, previews.grid.spacing_mm[2 - axis], axis=axis).ravel() for axis in axes])
    weakest, strongest = np.linalg.eigvalsh(slopes @ slopes.T)[[0, -1]]
    return "an edge with little texture along it" if weakest < _ONE_SIDED * strongest else "no plain cause"


def _slides(field: DisplacementField, point_mm: Doubles) -> bool:
    """Only a box of the field is searched, for speed."""
    grid = grid_in_3d(field.grid)
    voxel_mm = grid.spacing_mm[long_axes(grid)].max()
    box, part = box_round(grid, point_mm[None], _SLIDING_BOX * voxel_mm)
    nearby = adopt_field(np.array([own[box] for own in components_of(field)]), part, affine_in_3d(field.initial_matrix))
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3))) * long_axes(grid)
    return bool(on_sliding_surface(nearby, point_mm + _SLIDING_REACH * voxel_mm * steps @ grid.direction.T).sum() > 2)
