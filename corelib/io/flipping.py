"""Slicer reverses the slices of a volume whose axes are left-handed, so the same voxels may come in another order."""

import itertools

import numpy as np

from corelib.geometry import Grid, Volume
from corelib.geometry.grid import centred_grid, corners_mm
from corelib.geometry.volume import adopt_volume

# In voxels. Readers of DICOM round the slices' positions differently.
_SAME_PLACE = 0.05


def flipped_axes(own: Grid, wanted: Grid) -> tuple[int, ...] | None:
    """The axes of an array on one 3D grid that run the other way on the other. None if their voxels differ."""
    for signs in itertools.product((1, -1), repeat=3) if own.shape == wanted.shape else ():
        corners = corners_mm(centred_grid(own.centre_mm, own.extent_mm, own.spacing_mm, own.direction * signs))
        if abs(wanted.to_index(corners) - wanted.to_index(corners_mm(wanted))).max() < _SAME_PLACE:
            return tuple(2 - axis for axis, sign in enumerate(signs) if sign < 0)
    return None


def on_lattice(volume: Volume, grid: Grid) -> Volume | None:
    axes = flipped_axes(volume.grid, grid)
    return None if axes is None else adopt_volume(np.ascontiguousarray(np.flip(volume.array, axes)), grid)


def right_handed(volume: Volume) -> Volume:
    own = volume.grid
    if np.linalg.det(own.direction) > 0:
        return volume
    return Volume(
        volume.array[::-1], centred_grid(own.centre_mm, own.extent_mm, own.spacing_mm, own.direction * (1, 1, -1))
    )
