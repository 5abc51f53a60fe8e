"""Which structure is the target, and so where a report's slices meet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure

# The innermost first: its centre lies in the others.
_KINDS = ("gtv", "itv", "ctv", "ptv", "tumou?r", "lesion", "nodule", "target")
_KIND = re.compile("(?<![a-z])[ip]?(?:{})".format("|".join(f"({kind})" for kind in _KINDS)))
# What planners derive from a target lies round it: "Lungs-GTV", "PTV ring".
_DERIVED = re.compile(rf"(?<![a-z])(ring|shell|minus|sub|excl?|not|avoid)(?![a-z])|-\s*i?({'|'.join(_KINDS[:4])})")


@dataclass(frozen=True)
class Centre:
    """`structure` is the one that it lies in, if that is why it was chosen."""

    point_mm: Doubles
    structure: Structure | None = None


def target_centre(structures: Sequence[Structure], grid: Grid) -> Centre | None:
    """In the likeliest target that the 3D grid holds: by its RT ROI type, and then by its name."""
    ranked = sorted((rank, number) for number, one in enumerate(structures) if one.coverage and (rank := _rank(one)))
    centres = (_centre(structures[number], grid) for _, number in ranked)
    return next(filter(None, centres), None)


def nearest_centre(structures: Sequence[Structure], grid: Grid, point_mm: Doubles) -> Centre:
    """Without a target, the structure nearest to a point makes sure that the slices show a contour."""
    solid = [(one, one.coverage.grid.centre_mm) for one in structures if one.coverage]
    centres = (_centre(one, grid) for one, _ in sorted(solid, key=lambda own: np.square(own[1] - point_mm).sum()))
    return next(filter(None, centres), Centre(point_mm))


def hottest_point(dose: Volume) -> Doubles:
    values = dose.array if np.isfinite(dose.array.max()) else np.nan_to_num(dose.array, posinf=0)
    return dose.grid.to_world(np.unravel_index(values.argmax(), values.shape)[::-1])


def _rank(structure: Structure) -> tuple[float, ...] | None:
    name = structure.name.strip().lower()
    typed, named = _KIND.fullmatch(structure.notes.get("RTROIInterpretedType", "").lower()), _KIND.search(name)
    if not (kind := typed or named):
        return None
    is_leading = bool(named and named.start() == 0)
    if (is_derived := bool(_DERIVED.search(name))) and not (typed or is_leading):
        return None
    # Of GTVp and GTVn the larger is wanted; of "Boost GTV" and "Lung_GTV", the smaller.
    size = -structure.millilitres if is_leading else structure.millilitres
    return is_derived, not typed, not is_leading, kind.lastindex or 0, size


def _centre(structure: Structure, grid: Grid) -> Centre | None:
    """Its centre of mass; or, as that may lie between two lesions or beyond the grid, a voxel well within it."""
    assert structure.coverage
    values, own = structure.coverage.array, structure.coverage.grid
    profiles = [values.sum(axis=others, dtype=float) for others in ((0, 1), (0, 2), (1, 2))]
    if not profiles[0].any():
        return None
    index = np.array([np.average(range(len(profile)), weights=profile) for profile in profiles])
    half = values.max() / 2
    if values[*index[::-1].round().astype(int)] > half and grid.contains(point := own.to_world(index)):
        return Centre(point, structure)
    inside = np.flatnonzero(values > half)
    indices = np.transpose(np.unravel_index(inside[:: len(inside) // 100_000 + 1], values.shape)[::-1])
    if not len(indices := indices[grid.contains(own.to_world(indices))]):
        return None
    # Its fullest slice, that slice's fullest row, and the middle of that row's voxels.
    for axis in (2, 1):
        fullest = np.flatnonzero((counts := np.bincount(indices[:, axis])) == counts.max())
        indices = indices[indices[:, axis] == fullest[len(fullest) // 2]]
    runs = np.split(indices, np.flatnonzero(np.diff(indices[:, 0]) > len(inside) // 100_000 + 1) + 1)
    longest = max(runs, key=len)
    return Centre(own.to_world(longest[len(longest) // 2]), structure)
