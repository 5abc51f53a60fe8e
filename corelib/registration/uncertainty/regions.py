"""The tissue and the structures of the fixed image, as few enough points to be quick."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import displaced
from corelib.geometry.grid import grid_from_affine
from corelib.geometry.regridding import blurring_bands, filtered
from corelib.geometry.sampling import step_for, values_at_points
from corelib.geometry.structures import Structure
from corelib.geometry.volume import resampled
from corelib.kernels import cpu_kernels
from corelib.registration.qa.measuring import TISSUE, Previews

# Of the window, and of the longest side.
_DENSE, _THIN = 0.15, 0.02
_LATTICE_POINTS, _FEWEST_POINTS, _STRUCTURE_POINTS = 100_000, 200, 5000


@dataclass(frozen=True)
class Tissue:
    """On a coarse lattice: which points are tissue within the fixed mask, and the radius at each."""

    grid: Grid
    inside: NDArray[np.bool_]
    radius_mm: NDArray[np.float32]


@dataclass(frozen=True)
class ProbedStructure:
    """`points_mm` lie in it, in the fixed image. One that was drawn on the moving image has the field `through`."""

    structure: Structure
    points_mm: Doubles
    through: DisplacementField | None

    def holds(self, points_mm: Doubles) -> NDArray[np.bool_]:
        coverage = self.structure.coverage
        assert coverage
        points = displaced(self.through, points_mm) if self.through else points_mm
        return values_at_points(coverage.array[None], coverage.grid, points, outside=0.0)[0] >= 0.5


def tissue_of(previews: Previews, radius: Volume) -> Tissue:
    """Where nothing counts as tissue, as in a mask round a cavity, all of the mask does."""
    whole = previews.grid
    steps = np.maximum(np.round(step_for(whole, _LATTICE_POINTS) / whole.spacing_mm), 1).astype(int)
    # A small mask could slip between the points.
    x, y, z = steps if np.count_nonzero(previews.inside) > _FEWEST_POINTS * steps.prod() else (1, 1, 1)
    masked, fixed = previews.inside[::z, ::y, ::x], previews.fixed[::z, ::y, ::x]
    grid, bright = grid_from_affine(fixed.shape, whole.index_to_world * (x, y, z, 1)), masked & (fixed > TISSUE)
    choices = bright & _within_body(fixed, grid) if masked.all() else bright, bright, masked, ~masked
    return Tissue(grid, next(own for own in choices if own.any()), resampled(radius, grid, outside=None).array)


def _within_body(image: NDArray[np.float32], grid: Grid) -> NDArray[np.bool_]:
    """Thick and dense matter, and what lies between it along an axis. A couch is a thin shell round foam."""
    dense = (image > _DENSE).astype(np.float32)[None]
    thick = filtered(cpu_kernels(), dense, blurring_bands(grid, grid, _THIN * grid.extent_mm.max()))[0] > 0.5
    body = thick.copy()
    for axis in range(3):
        along, inside = np.moveaxis(thick, axis, 0), np.moveaxis(body, axis, 0)
        inside |= np.logical_or.accumulate(along) & np.logical_or.accumulate(along[::-1])[::-1]
    return body


def probed(fixed: Structure | None, moving: Structure | None, field: DisplacementField) -> ProbedStructure:
    """Of a pair, the fixed image's own counts. The field is 3D."""
    structure = fixed or moving
    assert structure
    assert structure.coverage
    values, grid = structure.coverage.array, structure.coverage.grid
    voxels = np.flatnonzero(values >= values.max() / 2)
    if len(voxels) > _STRUCTURE_POINTS:
        voxels = np.sort(np.random.default_rng(0).choice(voxels, _STRUCTURE_POINTS))
    points = grid.to_world(np.transpose(np.unravel_index(voxels, grid.shape)[::-1]))
    points = points if fixed else field.to_fixed(points)
    return ProbedStructure(structure, points[field.grid.contains(points)], None if fixed else field)


def value_at(volume: Volume, points_mm: Doubles) -> NDArray[np.float32]:
    return values_at_points(volume.array[None], volume.grid, points_mm)[0]
