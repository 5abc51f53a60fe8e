"""The lattices on which the viewer keeps a volume, and reading a volume on a lattice or a plane."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles, affine, apply_affine
from corelib.geometry.grid import box_round, centred_grid, corners_mm, grid_from_affine
from corelib.geometry.regridding import filtered, long_axes, resolution_along, samples_between
from corelib.geometry.volume import adopt_volume, resampled
from corelib.kernels import cpu_kernels
from corelib.kernels.bands import Samples, linear_band
from corelib.reports.planes import Plane

# Browsers and JPEG limit a picture's sides.
_LONGEST_SIDE = 2048
_VOXELS_AT_ONCE = 4e6


def viewing_axes(grid: Grid) -> Doubles:
    """As columns: the patient's own, or for a single oblique slice those nearest to them that lie in it."""
    if long_axes(grid).sum() != 2:
        return np.eye(3)
    normal = np.cross(*grid.direction.T[long_axes(grid)])
    nearest = np.eye(3)[abs(normal).argmax()]
    normal = normal * np.sign(normal @ nearest) / np.linalg.norm(normal)
    turn = np.outer(normal, nearest) - np.outer(nearest, normal)
    return np.eye(3) + turn + turn @ turn / (1 + normal @ nearest)


def upright(grid: Grid, axes: Doubles, most_voxels: float = 2**28) -> Grid:
    """A lattice along `axes` that holds the grid. It has the grid's own voxels, where they fit and are that few."""
    extent_mm, finest_mm = np.ptp(corners_mm(grid) @ axes, axis=0), resolution_along(grid, axes)
    sides = np.round(extent_mm / finest_mm).clip(1, _LONGEST_SIDE)
    # The finest axes give way first, so that thick slices are all kept.
    step_mm = finest_mm.min()
    while sides.prod() > most_voxels:
        step_mm *= 1.03
        sides = np.minimum(sides, np.ceil(extent_mm / step_mm))
    return centred_grid(grid.centre_mm, extent_mm, extent_mm / sides, axes)


def plane_lattice(plane: Plane, size: tuple[int, int]) -> Grid:
    """The pixels of a plane that is shown at this width and height, as one thin slice."""
    spacing_mm = np.array(plane.points_mm.shape[1::-1]) * plane.pixel_mm / size
    first_mm = plane.points_mm[0, 0] + (spacing_mm - plane.pixel_mm) / 2 @ [plane.right, plane.down]
    normal = np.cross(plane.right, plane.down)
    direction = np.transpose([plane.right, plane.down, normal / np.linalg.norm(normal)])
    return Grid(shape=(1, *size[::-1]), spacing_mm=(*spacing_mm, 1e-3), origin_mm=first_mm, direction=direction)


def values_on(volume: Volume, lattice: Grid, outside: float, matrix: Doubles | None = None) -> NDArray[np.float32]:
    """Of a 3D volume, linearly. `matrix` leads from the lattice's points to the volume's.

    Only the voxels round the lattice are read, a slab at a time, and of a far finer volume only some.
    """
    grid, corners = volume.grid, corners_mm(lattice)
    box, part = box_round(grid, corners if matrix is None else apply_affine(matrix, corners), 0)
    is_along_an_axis = abs(lattice.direction[:, 2] @ grid.direction).max() > 0.99
    if np.prod(part.shape) > _VOXELS_AT_ONCE and lattice.shape[0] > 1 and is_along_an_axis:
        return np.concatenate([values_on(volume, half, outside, matrix) for half in _halves(lattice)])
    steps = np.maximum(resolution_along(lattice, grid.direction) / grid.spacing_mm // 2, 1).astype(int)
    steps = np.where(np.array(part.shape[::-1]) > 2 * steps, steps, 1)
    voxels = volume.array[box][*(slice(step // 2, None, step) for step in steps[::-1])]
    part = grid_from_affine(voxels.shape, part.index_to_world @ affine(np.diag(steps), steps // 2))
    stack = np.ascontiguousarray(voxels[None], np.float32)
    if matrix is None and abs(part.direction - lattice.direction).max() < 1e-9:
        return _separably(stack, samples_between(part, lattice), outside)
    return resampled(adopt_volume(stack, part), lattice, matrix, outside=outside).array


def _halves(lattice: Grid) -> Iterator[Grid]:
    depth, *sides = lattice.shape
    for first, count in ((0, depth // 2), (depth // 2, depth - depth // 2)):
        yield grid_from_affine((count, *sides), lattice.index_to_world @ affine(np.eye(3), (0, 0, first)))


def _separably(stack: NDArray[np.float32], samples: list[Samples], outside: float) -> NDArray[np.float32]:
    """Where the axes agree, as in most scans, this gives the same several times as fast."""
    values = filtered(cpu_kernels(), stack, tuple(map(linear_band, samples)))[0]
    for axis, own in enumerate(samples[::-1]):
        if (is_beyond := abs(own.positions[:, 0] - (own.input_size - 1) / 2) > own.input_size / 2).any():
            values = np.where(is_beyond.reshape(-1, *[1] * (2 - axis)), np.float32(outside), values)
    return values
