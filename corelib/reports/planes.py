"""Slices of the fixed grid, turned the way a radiologist looks at them."""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import axes_along_lps
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points

# By the world axis that is cut: the name, then the LPS directions that point right and down on the page.
_VIEWS = {
    2: ("Axial", (1, 0, 0), (0, 1, 0)),
    1: ("Coronal", (1, 0, 0), (0, 0, -1)),
    0: ("Sagittal", (0, 1, 0), (0, 0, -1)),
}
_LETTERS = ("RL", "AP", "IS")


@dataclass(frozen=True, eq=False)
class Plane:
    """`points_mm` holds the world position of each pixel. `right` and `down` are the page's unit vectors."""

    title: str
    points_mm: Doubles
    right: Doubles
    down: Doubles
    pixel_mm: float
    side_letters: str


def sample(array: np.ndarray, grid: Grid, points_mm: Doubles, *, order: int = 1) -> np.ndarray:
    """At a plane's points: linearly, or with `order` 0 from the nearest voxel. The edges continue."""
    if order:
        return values_at_points(array.reshape(1, *grid.shape), grid, points_mm)[0]
    indices = np.moveaxis(np.floor(grid.to_index(points_mm) + 0.5).astype(int), -1, 0)[::-1]
    return array.take(np.ravel_multi_index(tuple(indices), grid.shape, mode="clip")).astype(np.float32)


def planes_through(grid: Grid, point_mm: Doubles, pixels: int = 300) -> list[Plane]:
    """The grid's own planes that are nearest to axial, coronal and sagittal; only one for a single slice."""
    axis_along = axes_along_lps(grid)
    index = np.round(grid.to_index(point_mm))
    planes = []
    for cut, (name, *page) in _VIEWS.items():
        world_axes = [int(np.flatnonzero(direction)[0]) for direction in page]
        across, along = (axis_along[world] for world in world_axes)
        if not long_axes(grid)[[across, along]].all():
            continue
        right, down = (
            grid.direction[:, axis] * np.sign(grid.direction[:, axis] @ direction)
            for axis, direction in zip((across, along), page, strict=True)
        )
        middle = (np.array(grid.shape[::-1]) - 1) / 2
        middle[axis_along[cut]] = index[axis_along[cut]]
        centre, pixel_mm = grid.to_world(middle), grid.extent_mm[[across, along]].max() / pixels
        columns, rows = (_offsets(grid.extent_mm[axis], pixel_mm) for axis in (across, along))
        points = centre + columns[None, :, None] * right + rows[:, None, None] * down
        title = f"{name}, {'xyz'[cut]} = {centre[cut]:.0f} mm" if long_axes(grid).all() else ""
        planes.append(Plane(title, points, right, down, pixel_mm, _LETTERS[world_axes[0]] if title else "  "))
    return planes


def _offsets(extent_mm: float, pixel_mm: float) -> Doubles:
    count = max(round(extent_mm / pixel_mm), 2)
    return (np.arange(count) - (count - 1) / 2) * pixel_mm
