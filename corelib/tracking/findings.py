"""The map of findings, on the first image's grid."""

from collections.abc import Iterable

import numpy as np
import scipy

from corelib.geometry import Grid
from corelib.geometry.grid import grid_in_3d
from corelib.tracking.changes import KINDS
from corelib.tracking.halfway import FIRST, SIDES, Halfway, OnFirst
from corelib.tracking.lesions import Lesion
from corelib.tracking.spots import Spot
from corelib.tracking.stacks import Marks, Singles

_CRUMB = 2


def findings_map(
    halfway: Halfway, on_first: OnFirst, lesions: list[Lesion], spots: Iterable[Spot]
) -> tuple[np.ndarray, Singles]:
    """Labels and their strength. A lesion counts as large as it ever was."""
    grid, (kinds, scores) = grid_in_3d(on_first.grid), painted(spots, halfway.grid)
    labels, strength = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    for label in np.unique(kinds[kinds > 0]):
        share = on_first.values(kinds == label, 0.0)
        inside = _without_crumbs(share >= 0.5)
        labels[inside] = label
        strength[inside] = on_first.values(scores * (kinds == label), 0.0)[inside] / share[inside]
    turns = [halfway.frames[side][:3, :3] @ halfway.frames[FIRST][:3, :3].T for side in SIDES]
    for lesion in lesions:
        if kind := lesion.kind:
            for box, inside in lesion.extents(grid, 0, lesion.centres_mm[FIRST], turns):
                labels[box][inside], strength[box][inside] = KINDS.index(kind) + 1, lesion.certainty
    return labels, strength


def painted(spots: Iterable[Spot], grid: Grid) -> tuple[np.ndarray, Singles]:
    """Stacks of their labels and scores. Later spots cover earlier ones."""
    labels, scores = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    for label, box, inside, own in spots:
        labels[box][inside], scores[box][inside] = label, own[inside]
    return labels[None], scores[None]


def _without_crumbs(marks: Marks) -> Marks:
    """Resampling breaks single voxels off a spot, and each would be listed as a finding."""
    at = np.nonzero(marks)
    if len(at[0]):
        box = tuple(slice(own.min(), own.max() + 1) for own in at)
        numbers = scipy.ndimage.label(marks[box], np.ones((3, 3, 3)))[0]
        marks[box] &= np.bincount(numbers.ravel())[numbers] > _CRUMB
    return marks
