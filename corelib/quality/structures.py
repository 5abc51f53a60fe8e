"""How well structures agree before and after a registration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure, boxed, pulled, share_beyond

_MOST_QUERIES = 20_000
_LEAST_CUT_OFF = 0.005


def paired(fixed: Sequence[Structure], moving: Sequence[Structure]) -> list[tuple[Structure | None, Structure | None]]:
    """By name, in any letter case. One that has no partner, or no volume, is paired with None."""

    def by_name(structures: Sequence[Structure]) -> dict[str, Structure]:
        solid = [structure for structure in structures if structure.coverage]
        named = {structure.name.strip().casefold(): structure for structure in solid}
        if twice := [
            structure.name for structure in solid if named[structure.name.strip().casefold()] is not structure
        ]:
            raise ChronoRegError(f"Two structures of one image are named {twice[0]!r}.", "Rename one.")
        return named

    first, second = by_name(fixed), by_name(moving)
    return [(first.get(name), second.get(name)) for name in first | second]


def agreement(fixed: Structure | None, moving: Structure | None, field: DisplacementField) -> dict[str, Any]:
    """Volumes in millilitres and, where both are there, each measure before and after. The field is 3D."""
    if mapped := moving and replace(moving, coverage=pulled(moving, field)):
        # Surfaces are compared on voxels that are alike.
        lattice = fixed.coverage.grid if fixed and fixed.coverage else field.grid
        is_finer = lattice.spacing_mm.min() < 0.9 * field.grid.spacing_mm.min()
        mapped = mapped if is_finer else replace(mapped, coverage=boxed(mapped.on(field.grid), field.grid))
    parts = {"fixed_ml": fixed, "moving_ml": moving, "mapped_ml": mapped}
    found: dict[str, Any] = {"name": next(one.name for one in parts.values() if one)}
    found |= {name: one and one.millilitres for name, one in parts.items()}
    found["beyond"] = share_beyond(moving, field.to_fixed, field.grid) if moving else 0.0
    for name, measure in (("dice", dice), ("surface_mm", surface_distance_mm), ("volume_percent", _volume_percent)):
        stages = {"before": moving, "after": mapped}
        found[name] = {stage: fixed and other and measure(fixed, other) for stage, other in stages.items()}
    return found


def dice(first: Structure, second: Structure) -> float:
    """On the first one's voxels. What lies beyond its image counts against the second."""
    assert first.coverage
    shared = np.minimum(first.coverage.array, second.on(first.coverage.grid)).sum(dtype=float)
    shared_ml = shared / first.coverage.array.sum(dtype=float) * first.millilitres
    return min(float(2 * shared_ml / (first.millilitres + second.millilitres)), 1.0)


def surface_distance_mm(first: Structure, second: Structure) -> float | None:
    """The mean distance from each surface to the other, by area. None where one has no surface."""
    surfaces = [
        surface_faces(side.coverage) for side in (first, second) if side.coverage and side.coverage.array.max() >= 0.5
    ]
    if len(surfaces) < 2:
        return None
    means = []
    for (points, areas), (others, _) in (surfaces, surfaces[::-1]):
        chosen = np.random.default_rng(0).permutation(len(points))[:_MOST_QUERIES]
        tree = scipy.spatial.KDTree(others, balanced_tree=False, compact_nodes=False)
        means.append(np.average(tree.query(points[chosen])[0], weights=areas[chosen]))
    return float(np.average(means, weights=[areas.sum() for _, areas in surfaces]))


def surface_faces(coverage: Volume) -> tuple[Doubles, Doubles]:
    """Where the coverage passes a half between two voxels, and the area of each such face."""
    grid, points, areas = coverage.grid, [], []
    # A single slice has no top or bottom.
    for axis in np.flatnonzero(np.array(grid.shape) > 1):
        values = np.pad(coverage.array, [(1, 1) if axis == other else (0, 0) for other in range(3)])
        before = np.argwhere(np.diff(values >= 0.5, axis=axis))
        step = np.eye(3, dtype=int)[axis]
        low, high = values[*before.T], values[*(before + step).T]
        points.append(grid.to_world((before + np.outer((0.5 - low) / (high - low) - 1, step))[:, ::-1]))
        areas.append(np.full(len(before), grid.spacing_mm.prod() / grid.spacing_mm[2 - axis]))
    return np.concatenate(points), np.concatenate(areas)


def _volume_percent(fixed: Structure, other: Structure) -> float:
    return 100 * (other.millilitres / fixed.millilitres - 1)


def cut_off(name: str, share_beyond: float) -> str | None:
    """The warning, if one is due."""
    if share_beyond < _LEAST_CUT_OFF:
        return None
    return f"{100 * share_beyond:.1f} % of {name!r} lies beyond the other image, and is cut off."
