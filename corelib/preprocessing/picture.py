"""Any image that can be compared over time: grey or colour, 2D or 3D, with or without a scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.grid import Grid, axes_along_lps, grid_in_3d
from corelib.geometry.volume import Volume
from corelib.lazy import handed_down
from corelib.preprocessing.cohort import Image, Source

Floats = NDArray[np.float32]
_LEAST_SIDE = 4


@dataclass(frozen=True)
class Picture:
    """`channels` is (1 or 3, *grid.shape). Without `has_scale`, the grid only counts pixels.

    Upright, its axes lie nearest to the world's z, y and x, and an axis of one voxel is left out.
    """

    channels: NDArray[Any]
    grid: Grid
    has_scale: bool

    @property
    def dimensions(self) -> int:
        return len(self._long_axes)

    @property
    def upright_spacing(self) -> NDArray[np.float64]:
        return np.array([self._grid_in_3d.spacing_mm[2 - axis] for axis in self._long_axes])

    @property
    def upright_extent(self) -> NDArray[np.float64]:
        return self.upright_spacing * [self._grid_in_3d.shape[axis] for axis in self._long_axes]

    @property
    def first_axis_is_z(self) -> bool:
        """Then it runs towards the head, and is drawn reversed."""
        return self._long_axes[0] == self._turn[0][0]

    def upright(self) -> NDArray[Any]:
        order, flipped = self._turn
        channels = np.flip(self.channels.reshape(-1, *self._grid_in_3d.shape), tuple(axis + 1 for axis in flipped))
        channels = channels.transpose(0, *(axis + 1 for axis in order))
        return channels.reshape(len(channels), *(side for side in channels.shape[1:] if side > 1))

    def as_stored(self, upright: Floats) -> Volume:
        """One value for each upright voxel, on the picture's own grid."""
        (order, flipped), shape = self._turn, self._grid_in_3d.shape
        values = upright.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        return Volume(np.flip(values, tuple(flipped)).reshape(self.grid.shape), self.grid)

    @cached_property
    def _grid_in_3d(self) -> Grid:
        return grid_in_3d(self.grid)

    @cached_property
    def _turn(self) -> tuple[list[int], list[int]]:
        """The array's axes in upright order, and those that run backwards."""
        grid = self._grid_in_3d
        axes = axes_along_lps(grid)
        flipped = [2 - axis for world, axis in enumerate(axes) if grid.direction[world, axis] < 0]
        return [2 - axis for axis in reversed(axes)], flipped

    @property
    def _long_axes(self) -> list[int]:
        return [axis for axis in self._turn[0] if self._grid_in_3d.shape[axis] > 1]


def image_from(source: Source, name: str) -> Image:
    image = source() if callable(source) else source
    return image if isinstance(image, Volume | np.ndarray) else handed_down("taken_image")(image, name)


def as_picture(source: Source) -> Picture:
    image = image_from(source, "Its image")
    if isinstance(image, Volume):
        picture = Picture(image.array[None], image.grid, has_scale=True)
    else:
        channels = _channels_first(image)
        picture = Picture(channels, Grid(shape=channels.shape[1:], spacing_mm=np.ones(channels.ndim - 1)), False)
    if sum(side >= _LEAST_SIDE for side in picture.grid.shape) < 2:
        raise ChronoRegError(f"Its shape, {picture.grid.shape}, is not that of an image.")
    return picture


def _channels_first(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biuf":
        raise ChronoRegError(f"An image must hold real numbers, not {array.dtype}.")
    squeezed = array.squeeze().astype(np.uint8) if array.dtype.kind == "b" else array.squeeze()
    if squeezed.ndim not in (2, 3):
        raise ChronoRegError(f"The array's shape is {array.shape}.", "Give (y, x), (y, x, colour) or (z, y, x).")
    if squeezed.ndim == 3 and squeezed.shape[-1] in (2, 3, 4):
        colours = np.moveaxis(squeezed[..., :3], -1, 0)
    elif squeezed.ndim == 3 and len(squeezed) in (2, 3):
        colours = squeezed
    else:
        return squeezed[None]
    if len(colours) == 2:
        colours = np.stack([*colours, colours.min(axis=0)])
    # Many programs save grey pictures as colour.
    return colours[:1] if (colours == colours[0]).all() else colours
