"""How well label maps agree. No function makes a volume for each label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles

Labels = NDArray[Any]


def labels_at(labels: Volume, points_mm: Doubles) -> Labels:
    """The label of the voxel that each point lies in, or 0 beyond the map."""
    return values_at(labels.array, np.moveaxis(labels.grid.to_index(points_mm), -1, 0)[::-1])


def values_at(labels: Labels, indices: Doubles) -> Labels:
    """The same for a stack of z, y and x indices."""
    return ndimage.map_coordinates(labels, indices, order=0, mode="grid-constant")


def dice_by_label(fixed: Labels, warped: Labels, labels: list[int]) -> dict[int, float]:
    """Each of `labels` must occur in `fixed`."""

    def counts(values: Labels) -> dict[int, int]:
        return dict(zip(*(part.tolist() for part in np.unique(values[values != 0], return_counts=True)), strict=True))

    first, second, both = counts(fixed), counts(warped), counts(fixed[fixed == warped])
    return {label: 2 * both.get(label, 0) / (first[label] + second.get(label, 0)) for label in labels}


def shared_labels(fixed: Labels, moving: Labels) -> list[int]:
    """Taken before warping, so that a structure that the field loses scores 0."""
    return [int(label) for label in np.intersect1d(fixed[fixed != 0], moving[moving != 0])]
