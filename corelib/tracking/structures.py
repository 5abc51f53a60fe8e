"""A given structure's size at a later visit: the sum of the growth within it, with an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.regridding import long_axes
from corelib.geometry.structures import Structure
from corelib.tracking.boundaries import missed_growth
from corelib.tracking.changes import Measured
from corelib.tracking.halfway import FIRST, LATER
from corelib.tracking.lesions import Lesion
from corelib.tracking.stacks import Box, Marks, Singles

_Z95, _LEAST_SEEN = 1.96, 0.9
# In voxels: by how much a whole surface may be misplaced, and each patch of it. Then a patch's side.
_SURFACE_ERROR, _PATCH_ERROR, _PATCH = 0.003, 0.035, 4.0
# The part of a change that the field may miss.
_MISSED = 0.06
# A structure is a lesion if they share this part of the larger.
_SAME_PLACE = 0.3
# What may be left of a lesion that is gone: these voxels, and this part of it.
_UNSEEN_VOXELS, _UNSEEN_PART = 10, 0.1
# In standard errors, how far an edge may seem to have moved by chance. Then the error of what is added for it.
_CHANCE, _MISSED_AT_EDGE = 2.0, 0.25


def size_of(structure: Structure, grid: Grid) -> float:
    """In ml, or on a 2D grid in cm2. A 2D image is a slice of 1 mm."""
    return structure.millilitres * (10 if grid.ndim == 2 else 1)


@dataclass(frozen=True)
class Maps:
    """Arrays on the first image's 3D `grid`. `one_way` is the growth by each of the two registrations alone.

    `later` is aligned and evened. The growth of the `lesions` is that of their outlines.
    """

    grid: Grid
    first: Singles
    later: Singles
    seen: Marks
    growth: Singles
    one_way: Sequence[Singles]
    lesions: Sequence[Lesion]


def measured(structure: Structure, size: float, maps: Maps) -> Measured | None:
    grid = maps.grid
    box, coverage = structure.in_box(grid)
    if not coverage.any() or np.average(maps.seen[box], weights=coverage) < _LEAST_SEEN:
        return None
    ratio, forward, backward = (float(np.average(own[box], weights=coverage)) for own in (maps.growth, *maps.one_way))
    if lesion := next((own for own in maps.lesions if _is_lesion(own, grid, box, coverage)), None):
        if not lesion.outlines[LATER]:
            unseen = min(_UNSEEN_VOXELS / max(float(coverage.sum()), 1) + _UNSEEN_PART, 1)
            return Measured(size=0.0, ratio=0.0, ratio_low=0.0, ratio_high=unseen)
        error = math.hypot(lesion.ratio_error, math.log(ratio) - lesion.log_ratio)
    else:
        # What refining took from the one-way registrations, such as a breath that swelled a nodule, is partly left.
        discord = math.hypot(forward - ratio, backward - ratio) / (math.sqrt(2) * ratio)
        error = math.hypot(_surface_error(coverage, grid), _MISSED * math.log(ratio), discord)
        missed, doubt = missed_growth(coverage, box, grid, maps.first, maps.later)
        if (excess := missed**2 - (_CHANCE * doubt) ** 2) > 0:
            ratio *= math.exp(excess / missed)
            error = math.hypot(error, doubt, _MISSED_AT_EDGE * excess / missed)
    factor = math.exp(_Z95 * error)
    return Measured(size=ratio * size, ratio=ratio, ratio_low=ratio / factor, ratio_high=ratio * factor)


def _is_lesion(lesion: Lesion, grid: Grid, box: Box, coverage: Singles) -> bool:
    centre, outline = grid.to_index(lesion.centres_mm[FIRST])[::-1], lesion.outlines[FIRST]
    if not (outline and all(part.start - 1 < at < part.stop for part, at in zip(box, centre, strict=True))):
        return False
    offsets = grid.to_world((np.argwhere(coverage) + [part.start for part in box])[:, ::-1]) - outline.centre_mm
    near = np.linalg.norm(offsets, axis=1) < outline.radii_mm.max()
    shared = coverage[coverage > 0][near][outline.beyond_mm(offsets[near]) < 0].sum()
    return bool(shared > _SAME_PLACE * max(coverage.sum(), (outline.on(grid, 0)[1] < 0).sum()))


def _surface_error(coverage: Singles, grid: Grid) -> float:
    """Of the logarithm of its size. A thin or small structure has more surface for its volume."""
    axes = np.flatnonzero(long_axes(grid)[::-1])
    faces = sum(float(abs(np.diff(coverage, axis=axis, prepend=0, append=0)).sum()) for axis in axes)
    patches = max(faces / _PATCH ** (len(axes) - 1), 1)
    return faces / float(coverage.sum()) * math.hypot(_SURFACE_ERROR, _PATCH_ERROR / math.sqrt(patches))
