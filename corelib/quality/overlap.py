"""How well label maps agree. No function makes a volume for each label."""

import numpy as np

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.labels import Labels, nearest_labels


def resampled_labels(labels: Volume, grid: Grid, through: DisplacementField | Doubles) -> Labels:
    """The nearest label for each voxel of a 3D grid, mapped by its field or by a matrix."""
    if isinstance(through, DisplacementField):
        return through.warp(labels, labels=True).array
    return nearest_labels(labels, grid, through)


def dice_by_label(fixed: Labels, warped: Labels, labels: list[int]) -> dict[int, float]:
    """Each of `labels` must occur in `fixed`."""

    def counts(values: Labels) -> dict[int, int]:
        return dict(zip(*(part.tolist() for part in np.unique(values[values != 0], return_counts=True)), strict=True))

    first, second, both = counts(fixed), counts(warped), counts(fixed[fixed == warped])
    return {label: 2 * both.get(label, 0) / (first[label] + second.get(label, 0)) for label in labels}


def shared_labels(fixed: Labels, moving: Labels) -> list[int]:
    """Taken before warping, so that a structure that the field loses scores 0."""
    return [int(label) for label in np.intersect1d(fixed[fixed != 0], moving[moving != 0])]
