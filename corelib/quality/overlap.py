"""How well label maps agree. No function makes a volume for each label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles, apply_affine

Labels = NDArray[Any]


def carried_labels(labels: Volume, grid: Grid, through: DisplacementField | Doubles) -> Labels:
    """The nearest label for each voxel of a 3D grid, mapped by its field or by a matrix. Slice by slice, for memory."""
    carried, indices = np.empty(grid.shape, labels.array.dtype), np.indices((1, *grid.shape[1:]))[::-1, 0]
    first = grid.to_world(np.moveaxis(indices, 0, -1))
    for z in range(grid.shape[0]):
        points = first + z * grid.index_to_world[:3, 2]
        moved = (
            points + through.vectors_mm[z] if isinstance(through, DisplacementField) else apply_affine(through, points)
        )
        carried[z] = values_at(labels.array, np.moveaxis(labels.grid.to_index(moved), -1, 0)[::-1])
    return carried


def values_at(labels: Labels, indices: Doubles) -> Labels:
    """The nearest label at a stack of z, y and x indices, or 0 beyond the map."""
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
