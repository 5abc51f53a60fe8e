"""A structure, grown by how far each of its points may be off, or by a margin in millimetres."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import displaced
from corelib.geometry.grid import box_round, centred_grid, corners_mm, grid_in_3d, slabs_mm
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import parts_for, step_for, subdivided, values_at_points
from corelib.geometry.structures import MOST_PARTS, Structure, boxed
from corelib.geometry.volume import resampled

Values = NDArray[np.float32]
_FEWEST_SAMPLES, _MOST_SAMPLES = 1e5, 4e6


def margin_name(name: str) -> str:
    """The mark leads, because programs cut long names short."""
    return f"Margin+ {name}"


def with_margin(structure: Structure, grid: Grid, radius: Volume, to_fixed: DisplacementField | None) -> Structure:
    """The union of the balls round its points, as `pulled` gives a coverage on the 3D `grid`.

    `radius` is on the fixed image. `to_fixed` leads there, where the structure is not.
    """
    named = replace(structure, name=margin_name(structure.name), points_mm=None, notes={})
    if not (coverage := structure.coverage):
        return named

    on = grid_in_3d(radius.grid)

    def radius_at(points_mm: Doubles) -> Values:
        fixed_mm = displaced(to_fixed, points_mm) if to_fixed else points_mm
        return values_at_points(radius.array.reshape(1, *on.shape), on, fixed_mm)[0]

    largest_mm = _where_inside(coverage, float(coverage.array.max()) / 20, radius_at).max()
    part = box_round(grid, corners_mm(coverage.grid), largest_mm + grid.spacing_mm)[1]
    step_mm = float(np.clip(grid.spacing_mm.min() / 2, step_for(part, _MOST_SAMPLES), step_for(part, _FEWEST_SAMPLES)))
    lattice = _cubic_lattice(part, step_mm)
    filled = resampled(coverage, lattice, outside=0.0)
    level = _surface_level(filled.array)
    reach = _where_inside(filled, level, radius_at) / step_mm + _depth(filled.array, level) + 0.5
    balls = Volume(_union_of_balls(np.where(filled.array >= level, reach, 0).astype(np.float32)), lattice)
    fine = subdivided(part, (*parts_for(part, step_mm, MOST_PARTS)[:2], 1))
    return replace(named, coverage=boxed(np.maximum(replace(named, coverage=balls).on(fine), structure.on(fine)), fine))


def expanded(structure: Structure, grid: Grid, margins_mm: Sequence[float]) -> Structure:
    """A structure of whole voxels of `grid`, with each voxel whose centre is within the margin of their faces.

    The margin is an ellipsoid, with these radii along the world's x, y and z.
    """
    sizes = ",".join(f"{size:g}" for size in margins_mm[: 1 if len(set(margins_mm)) == 1 else 3])
    named = replace(structure, name=f"+{sizes}mm {structure.name}")
    if not structure.coverage:
        return named
    radii = np.maximum(margins_mm, 1e-4)
    reach = np.floor(np.linalg.norm(grid.world_to_index[:3, :3] * radii, axis=1) + 0.501).astype(int)
    offsets = np.moveaxis(np.indices(2 * reach[::-1] + 1)[::-1], 0, -1) - reach
    gaps_mm = (offsets - offsets.clip(-0.5, 0.5)) @ grid.index_to_world[:3, :3].T
    ball = (np.linalg.norm(gaps_mm / radii, axis=-1) < 1.0001).astype(np.float32)
    part = box_round(grid, corners_mm(structure.coverage.grid), reach * grid.spacing_mm)[1]
    shape = [fft.next_fast_len(side, real=True) for side in np.add(part.shape, ball.shape).tolist()]
    inside = (structure.on(part) > 0.5).astype(np.float32)
    counts = fft.irfftn(fft.rfftn(inside, shape) * fft.rfftn(ball, shape), shape)
    return replace(named, coverage=boxed(counts[*map(slice, reach[::-1], reach[::-1] + part.shape)] > 0.5, part))


def _cubic_lattice(grid: Grid, step_mm: float) -> Grid:
    """Its axes are perpendicular even where the grid's are sheared. A single slice stays one."""
    axes = np.linalg.qr(grid.direction)[0]
    spacing_mm = np.where(long_axes(grid), step_mm, grid.spacing_mm)
    return centred_grid(grid.centre_mm, np.ptp(corners_mm(grid) @ axes, axis=0), spacing_mm, axes)


def _surface_level(coverage: Values) -> float:
    """A half, or less where that would enclose less than the volume, as for a small or thin structure."""
    falling = np.sort(coverage[coverage > 0])[::-1]
    return float(falling[: int(falling.sum(dtype=float)) + 1].min(initial=0.5))


def _where_inside(coverage: Volume, level: float, function: Callable[[Doubles], Values]) -> Values:
    values = np.zeros(coverage.grid.shape, np.float32)
    for rows, points_mm in slabs_mm(coverage.grid):
        inside = coverage.array[rows] >= level
        values[rows][inside] = function(points_mm[inside])
    return values


def _depth(coverage: Values, level: float) -> Values:
    """How far the surface lies beyond the centre of a voxel inside it, up to one voxel."""
    falls = [coverage - ndimage.minimum_filter1d(coverage, 3, axis) for axis in range(3)]
    return np.clip((coverage - level) / np.maximum(np.sqrt(sum(fall**2 for fall in falls)), 1e-6), 0, 1)


def _union_of_balls(reach: Values) -> Values:
    """`reach` is in voxels. The coverage rises from 0 there to 1 a voxel nearer.

    The greatest of reach squared less distance squared is found along one axis after another, each moved to the front.
    """
    power = reach**2
    for _ in range(3):
        before, reach_before = (np.ascontiguousarray(np.moveaxis(values, 2, 0)) for values in (power, reach))
        power, reach = before.copy(), reach_before.copy()
        for shift in range(1, min(int(reach.max()) + 1, len(power))):
            for to, source in ((np.s_[shift:], np.s_[:-shift]), (np.s_[:-shift], np.s_[shift:])):
                offered = before[source] - shift**2
                np.copyto(reach[to], reach_before[source], where=offered > power[to])
                np.maximum(power[to], offered, out=power[to])
    return np.clip(reach - np.sqrt(np.maximum(reach**2 - power, 0)), 0, 1)
