"""A map of findings as rows: one for each connected region of one kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.structures import Structure
from corelib.geometry.volume import occupied_corners_mm, volume_in_3d
from corelib.results.records import Block
from corelib.results.records.tracks import SIZE_COLUMNS
from corelib.tracking.changes import KINDS, Change

# Their extents give a region's length to within 2 %.
_DIRECTIONS = np.random.default_rng(0).normal(size=(3, 300))
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=0)
_MOST_PROBES = 20_000


def unit_of(grid: Grid) -> str:
    return "ml" if long_axes(grid_in_3d(grid)).all() else "cm2"


def finding_columns(grid: Grid) -> list[str]:
    size, axes = SIZE_COLUMNS[unit_of(grid)], "xyz"[: grid.ndim]
    places = [f"{when}{axis}_mm" for when in ("", "later_") for axis in axes]
    figures = size, "length_mm", "growth", "difference", "strength"
    return ["visit", "finding", "kind", *places, *figures, "structure"]


def finding_rows(change: Change, visit: int, structures: Sequence[Structure]) -> list[Block]:
    """The weightiest first: by size times strength."""
    findings = volume_in_3d(change.findings)
    if not findings.array.any():
        return []
    # It is slow to import.
    from skimage import measure

    box, grid = box_round(findings.grid, occupied_corners_mm(findings), 0)
    kinds, growth, difference, strength = (
        volume_in_3d(own).array[box] for own in (change.findings, change.growth, change.difference, change.strength)
    )
    labels = measure.label(kinds)
    found = [(region.centroid, tuple(region.coords.T)) for region in measure.regionprops(labels)]
    order = sorted(range(len(found)), key=lambda number: -np.nansum(strength[found[number][1]], dtype=float))
    places = grid.to_world([centre[::-1] for centre, _ in found])[:, : change.field.grid.ndim]
    later, within = change.field.to_moving(places), _structure_names(labels, grid, structures)
    voxel, columns, rows = _voxel_size(findings.grid), finding_columns(change.field.grid), list[Block]()
    for number in order:
        voxels = found[number][1]
        cells = (
            *(visit, len(rows) + 1, KINDS[kinds[voxels][0] - 1]),
            *np.round([*places[number], *later[number]], 2).tolist(),
            rounded(voxel * len(voxels[0])),
            round(_length_mm(np.transpose(voxels[::-1]), findings.grid), 1),
            rounded(np.median(growth[voxels]), 4),
            *(rounded(difference[voxels].mean(dtype=float), 4), rounded(strength[voxels].max(), 3)),
            within.get(number + 1, ""),
        )
        rows.append(dict(zip(columns, cells, strict=True)))
    return rows


def rounded(value: Any, digits: int = 6) -> float | None:
    """To significant digits. JSON has no NaN."""
    return float(f"{value:.{digits}g}") if value is not None and np.isfinite(value) else None


def slab_to_area(grid: Grid) -> float:
    """One slice of a 3D grid is measured in ml. Times this, that is its area; for any other grid it is 1."""
    return float(_voxel_size(grid) / abs(np.linalg.det(grid.index_to_world)) * 1000) if grid.ndim == 3 else 1.0


def _voxel_size(grid: Grid) -> float:
    axes = grid.index_to_world[:3, :3][:, long_axes(grid)]
    return float(np.sqrt(np.linalg.det(axes.T @ axes))) / (1000 if unit_of(grid) == "ml" else 100)


def _length_mm(indices: Doubles, grid: Grid) -> float:
    """Its longest diameter. A convex hull, as scikit-image makes it, takes seconds and fails on flat regions."""
    points = grid.to_world(indices[:: len(indices) // _MOST_PROBES + 1])
    return float(np.ptp(points @ _DIRECTIONS, axis=0).max() + grid.spacing_mm[long_axes(grid)].min())


def _structure_names(labels: np.ndarray, grid: Grid, structures: Sequence[Structure]) -> dict[int, str]:
    """Of each region, the smallest structure that it touches: a nodule, not the lung round it."""
    names: dict[int, str] = {}
    for structure in sorted(structures, key=lambda own: -own.millilitres):
        box, coverage = structure.in_box(grid)
        names |= dict.fromkeys(np.unique(labels[box][coverage > 0]).tolist(), structure.name)
    return names
