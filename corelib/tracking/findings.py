"""The map of findings, on the first image's grid."""

import numpy as np

from corelib.geometry.grid import grid_in_3d
from corelib.tracking.aligning import Alignment
from corelib.tracking.changes import KINDS
from corelib.tracking.halfway import FIRST, SIDES, OnFirst
from corelib.tracking.lesions import Lesion
from corelib.tracking.stacks import Singles


def findings_map(
    alignment: Alignment, on_first: OnFirst, lesions: list[Lesion], spots: list[tuple[np.ndarray, Singles]]
) -> tuple[np.ndarray, Singles]:
    """Labels and their strength. Later `spots` cover earlier ones. A lesion counts as large as it ever was."""
    grid, frames = grid_in_3d(on_first.grid), alignment.halfway.frames
    labels, strength = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    for kinds, scores in spots:
        if kinds.any():
            scores = on_first.values(scores[None], 0.0)
        for label in np.unique(kinds[kinds > 0]):
            inside = on_first.values(kinds[None] == label, 0.0) >= 0.5
            labels[inside], strength[inside] = label, scores[inside]
    turns = [frames[side][:3, :3] @ frames[FIRST][:3, :3].T for side in SIDES]
    for lesion in lesions:
        if kind := lesion.kind:
            for box, inside in lesion.extents(grid, 0, lesion.centres_mm[FIRST], turns):
                labels[box][inside], strength[box][inside] = KINDS.index(kind) + 1, lesion.certainty
    return labels, strength
