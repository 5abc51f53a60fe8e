"""Label maps, whose values must not be blended."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import Grid
from corelib.geometry.volume import Volume

Labels = NDArray[Any]
MOST_LABELS = 1000


def is_label_map(volume: Volume) -> bool:
    """Whole numbers from 0 up, in patches: most labelled voxels have a neighbour's value."""
    values = volume.array[tuple(slice(None, None, max(side // 128, 1)) for side in volume.grid.shape[:-1])]
    if not (values.min() >= 0 and (values.dtype.kind != "f" or (values == values.round()).all())):
        return False
    labelled = values[..., 1:] > values.min()
    alike = (values[..., 1:] == values[..., :-1])[labelled]
    if alike.size and alike.mean() > 0.6:
        return len(np.unique(values)) <= MOST_LABELS
    return len(np.unique(values.ravel()[::101])) <= 3 and len(np.unique(values)) <= 3


def nearest_labels(
    labels: Volume, grid: Grid, matrix: Doubles, vectors_mm: np.ndarray | None = None, outside: float = 0
) -> Labels:
    """For each voxel of a 3D grid, mapped by the matrix and then moved by its vector. Slice by slice, for memory."""
    found, indices = np.empty(grid.shape, labels.array.dtype), np.indices((1, *grid.shape[1:]))[::-1, 0]
    first = grid.to_world(np.moveaxis(indices, 0, -1))
    for z in range(grid.shape[0]):
        points = first + z * grid.index_to_world[:3, 2]
        moved = apply_affine(matrix, points) if vectors_mm is None else points + vectors_mm[z]
        # Rounding errors must not decide between two voxels that are equally near, as after a shift by half of one.
        places = np.moveaxis(labels.grid.to_index(moved), -1, 0)[::-1] + 1e-4
        found[z] = values_at(labels.array, places, outside)
    return found


def values_at(labels: Labels, indices: Doubles, outside: float = 0) -> Labels:
    """The nearest label at a stack of z, y and x indices."""
    return scipy.ndimage.map_coordinates(labels, indices, order=0, mode="grid-constant", cval=outside)
