"""An image with its place in the patient."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry.arrays import Doubles, read_only
from corelib.geometry.foreign import NibabelImage, SimpleITKImage, plain_array
from corelib.geometry.grid import Grid, grid_in_3d
from corelib.kernels import cpu_kernels
from corelib.lazy import handed_down
from corelib.settings.checking import checked


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Volume:
    """A 2D or 3D image of one value per voxel. It keeps a read-only copy of `array`. NaN means unknown.

    `array` is indexed z, y, x, and `grid` may be that of another image. `corelib.as_volume` makes one of a path, of
    another library's image, or of an array and its spacing.

    >>> Volume(np.zeros((4, 8, 8)), Grid(shape=(4, 8, 8), spacing_mm=(1, 1, 2.5)))
    Volume(shape=(4, 8, 8), dtype=float64)
    """

    array: NDArray[Any]
    grid: Grid

    @checked
    def __init__(self, array: ArrayLike, grid: Grid | Volume | SimpleITKImage) -> None:
        voxels, grid = plain_array("array", array), grid_from(grid, "grid")
        if voxels.shape != grid.shape:
            raise ChronoRegError(f"The array has the shape {voxels.shape}, but its grid has {grid.shape} (z, y, x).")
        # Image files can store neither of the two narrow types.
        dtype = voxels.dtype.newbyteorder("=")
        dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype))
        vars(self).update(array=read_only(np.array(voxels, dtype, order="C")), grid=grid)

    def __repr__(self) -> str:
        return f"Volume(shape={self.grid.shape}, dtype={self.array.dtype})"

    def to_simpleitk(self) -> Any:
        """A copy as a `SimpleITK.Image`."""
        return handed_down("volume_to_simpleitk")(self)

    def to_nibabel(self) -> Any:
        """A copy as a `nibabel.Nifti1Image`: indexed x, y, z, with an affine to RAS millimetres."""
        return handed_down("volume_to_nibabel")(self)


ImageLike = Volume | AnyPath | SimpleITKImage | NibabelImage
GridLike = Grid | ImageLike


def volume_from(image: ImageLike, name: str) -> Volume:
    """For what a user gave as the argument `name`."""
    return image if isinstance(image, Volume) else handed_down("taken_volume")(image, name)


def grid_from(image: GridLike, name: str) -> Grid:
    if isinstance(image, Grid | Volume):
        return image if isinstance(image, Grid) else image.grid
    return handed_down("taken_grid")(image, name)


def adopt_volume(array: NDArray[Any], grid: Grid) -> Volume:
    """A volume round a contiguous array that nobody will change, without the copy."""
    volume = object.__new__(Volume)
    vars(volume).update(array=read_only(array.reshape(grid.shape)), grid=grid)
    return volume


def volume_in_3d(volume: Volume) -> Volume:
    return adopt_volume(volume.array, grid_in_3d(volume.grid))


def resampled(volume: Volume, grid: Grid, to_volume_world: Doubles | None = None, *, outside: float | None) -> Volume:
    """A 3D volume on another grid, linearly and without a blur. None for `outside` continues the edges."""
    kernels = cpu_kernels()
    between = np.eye(4) if to_volume_world is None else to_volume_world
    matrix = volume.grid.world_to_index @ between @ grid.index_to_world
    return adopt_volume(kernels.warp(kernels.upload(volume.array[None]), grid.shape, matrix, outside=outside), grid)


def lowest_value(volume: Volume) -> float:
    """The least finite value, or 0 where there is none."""
    lowest = float(volume.array.min())
    if np.isfinite(lowest):
        return lowest
    finite = volume.array[np.isfinite(volume.array)]
    return float(finite.min()) if finite.size else 0.0


def occupied_corners_mm(mask: Volume) -> Doubles:
    """The first and the last voxel of the box round a mask's positive voxels."""
    inside, axes = mask.array > 0, range(mask.grid.ndim)
    spans = [np.flatnonzero(inside.any(axis=tuple(set(axes) - {axis})))[[0, -1]] for axis in reversed(axes)]
    return mask.grid.to_world(np.transpose(spans))
