"""Volumes as the viewer keeps them: a byte for each voxel, in pictures that a browser decodes by itself."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, centred_grid, corners_mm
from corelib.geometry.structures import Structure
from corelib.geometry.volume import adopt_volume
from corelib.preprocessing.intensities import Window, intensity_window
from corelib.reports.canvas import jpeg_uri, picture_uri
from corelib.reports.lattices import upright, values_on

Bytes = NDArray[np.uint8]

# The voxels kept of a whole image, and again round the centre: a share of its own, within bounds.
_SHARE_OF_WHOLE, _WHOLE_VOXELS = 1 / 4, (1.5e6, 6e6)
_SHARE_OF_FOCUS, _FOCUS_VOXELS = 1 / 16, (0.5e6, 3e6)
_ROUND_TARGET_MM = 10
# Hounsfield units and their bytes. Soft tissue gets half of them, so that a narrow window still shows it.
_CT_KNOTS = ((-1024, -200, 300, 1600), (0, 85, 210, 255))
_AIR_BELOW, _LUNG_BELOW, _MOST_HU = -700, -200, 3100
_FINE_STEPS = 4095


@dataclass(frozen=True)
class Lattices:
    """`whole` has the first image's voxels, along the viewer's axes. Within `focus`, a part of it, detail is kept."""

    whole: Grid
    focus: Grid

    @property
    def image_voxels(self) -> tuple[float, float]:
        return _allowed(self.whole, _SHARE_OF_WHOLE, _WHOLE_VOXELS), _allowed(
            self.whole, _SHARE_OF_FOCUS, _FOCUS_VOXELS
        )

    def of(self, grid: Grid, most_voxels: Sequence[float]) -> list[Grid]:
        """For what is shown of a volume on `grid`: all of it, and where that is coarsened, its part in the focus."""
        axes = self.whole.direction
        own = upright(grid, axes)
        shown, near = (box_round(own, corners_mm(region), 0)[1] for region in (self.whole, self.focus))
        coarse, fine = upright(shown, axes, most_voxels[0]), upright(near, axes, most_voxels[1])
        is_finer = fine.spacing_mm.prod() < 0.8 * coarse.spacing_mm.prod() and math.prod(fine.shape) > max(fine.shape)
        return [coarse, fine] if is_finer else [coarse]


def lattices_round(whole: Grid, centre_mm: Doubles, target: Structure | None) -> Lattices:
    """The focus is a cube of as many voxels as are allowed, widened where the target reaches beyond it."""
    most, side_mm, axes = _allowed(whole, _SHARE_OF_FOCUS, _FOCUS_VOXELS), whole.extent_mm.max(), whole.direction
    while (np.minimum(side_mm, whole.extent_mm) / whole.spacing_mm + 5).clip(None, whole.shape[::-1]).prod() > most:
        side_mm *= 0.97
    cube = corners_mm(centred_grid(centre_mm, np.full(3, side_mm), np.full(3, side_mm), axes))
    if target and target.coverage:
        rimmed = box_round(whole, corners_mm(target.coverage.grid), _ROUND_TARGET_MM)[1]
        cube = np.vstack([cube, corners_mm(rimmed)])
    return Lattices(whole, box_round(whole, cube, 0)[1])


def _allowed(grid: Grid, share: float, bounds: tuple[float, float]) -> float:
    return float(np.clip(share * math.prod(grid.shape), *bounds))


@dataclass(frozen=True)
class Greys:
    """How an image's values become bytes."""

    window: Window

    @property
    def is_ct(self) -> bool:
        return -_MOST_HU < self.window.low < _AIR_BELOW and _LUNG_BELOW < self.window.high < _MOST_HU

    @property
    def limits(self) -> tuple[float, float]:
        """What is black and what is white. A CT's padding is no darker than its air."""
        knots = self.knots[0]
        return max(self.window.low, knots[0]), min(self.window.high, knots[-1])

    @property
    def knots(self) -> tuple[Sequence[float], Sequence[float]]:
        return _CT_KNOTS if self.is_ct else ((self.window.low, self.window.high), (0, 255))

    def known(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        above = self.window.padded_above
        return values if above is None else np.where(values > above, np.float32(np.nan), values)

    def __call__(self, values: NDArray[np.float32]) -> Bytes:
        low, *_, high = self.knots[0]
        if not self.is_ct:
            return scaled(self.known(values), low, high)
        table = np.interp(np.linspace(low, high, _FINE_STEPS + 1), *self.knots).round().astype(np.uint8)
        return table.take(scaled(self.known(values), low, high, _FINE_STEPS))


def scaled(values: NDArray[np.float32], low: float, high: float, top: int = 255) -> NDArray[Any]:
    """As whole numbers from 0 to `top`. What is unknown is 0."""
    steps = np.fmax(values, np.float32(low))
    np.minimum(steps, np.float32(high), out=steps)
    steps -= low
    steps *= top / (high - low)
    steps += 0.5
    return steps.astype(np.min_scalar_type(top))


def image_layer(volume: Volume, lattices: Lattices) -> tuple[Greys, list[dict[str, Any]]]:
    grids = lattices.of(volume.grid, lattices.image_voxels)
    values, window = [values_on(volume, grid, np.nan) for grid in grids], Window(0, 1, None)
    # A field that misses the moving image leaves a blank, and that must be reported too.
    with suppress(ChronoRegError):
        window = intensity_window(adopt_volume(values[0], grids[0]), "shown")
    greys = Greys(window)
    return greys, [_block(greys(own), grid, jpeg_uri) for own, grid in zip(values, grids, strict=True)]


def exact_layer(
    volume: Volume, lattices: Lattices, most_voxels: float, to_bytes: Callable[[NDArray[np.float32]], Bytes]
) -> list[dict[str, Any]]:
    """For doses and structures, whose edges JPEG would move."""
    grids = lattices.of(volume.grid, (most_voxels, most_voxels))
    return [_block(to_bytes(values_on(volume, grid, 0.0)), grid, picture_uri) for grid in grids]


def placement(lattice: Grid) -> dict[str, Any]:
    """Along the viewer's axes."""
    first_mm = lattice.origin_mm @ lattice.direction
    return {"sides": lattice.shape[::-1], "first": first_mm.tolist(), "step": lattice.spacing_mm.tolist()}


def _block(voxels: Bytes, lattice: Grid, to_uri: Callable[[Image.Image], str]) -> dict[str, Any]:
    """The slices are tiled, row by row, into a picture that is about square."""
    depth, height, width = voxels.shape
    columns = min(max(round(math.sqrt(depth * height / width)), 1), depth)
    tiles = np.pad(voxels, ((0, -depth % columns), (0, 0), (0, 0))).reshape(-1, columns, height, width)
    mosaic = Image.fromarray(tiles.swapaxes(1, 2).reshape(-1, columns * width))
    return {**placement(lattice), "picture": to_uri(mosaic)}
