"""Where the voxels of an image lie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, affine, affine_in_3d, apply_affine, finite_array, read_only
from corelib.geometry.foreign import plain_array
from corelib.settings.checking import check

MAX_VOXELS = 2**30
_SLAB_VOXELS = 2**17


def check_voxel_count(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise ChronoRegError(
            f"The image has {math.prod(shape):,} voxels, over the limit of 2^30 ({MAX_VOXELS:,}).",
            "Crop or resample it.",
        )


@dataclass(frozen=True, init=False, eq=False)
class Grid:
    """A regular 2D or 3D lattice in LPS millimetres.

    `shape` is the array's (z, y, x). `spacing_mm` and `origin_mm`, the centre of the first voxel, are
    x, y, z. The columns of `direction` are the unit vectors of the x, y and z index axes.

    >>> Grid(shape=(103, 256, 256), spacing_mm=(1.2, 1.2, 3.0)).to_world([0, 0, 2])
    array([0., 0., 6.])
    """

    shape: tuple[int, ...]
    spacing_mm: Doubles
    origin_mm: Doubles
    direction: Doubles

    def __init__(
        self,
        *,
        shape: Sequence[int],
        spacing_mm: ArrayLike,
        origin_mm: ArrayLike | None = None,
        direction: ArrayLike | None = None,
    ) -> None:
        check("shape", shape, Sequence[float])
        ndim = len(shape)
        if ndim not in (2, 3) or any(not 1 <= side < math.inf or side != int(side) for side in shape):
            raise ChronoRegError(f"shape must be two or three positive whole numbers, not {tuple(shape)}.")
        sides = tuple(int(side) for side in shape)
        check_voxel_count(sides)
        spacing = finite_array("spacing_mm", spacing_mm, (ndim,))
        if (spacing <= 0).any():
            raise ChronoRegError(f"spacing_mm must be positive, not {spacing.tolist()}.")
        origin = finite_array("origin_mm", np.zeros(ndim) if origin_mm is None else origin_mm, (ndim,))
        axes = finite_array("direction", np.eye(ndim) if direction is None else direction, (ndim, ndim))
        if abs(np.linalg.norm(axes, axis=0) - 1).max() > 1e-3 or abs(np.linalg.det(axes)) < 0.5:
            raise ChronoRegError(
                f"The columns of direction must be unit vectors, roughly perpendicular, not {axes.tolist()}."
            )
        vars(self).update(shape=sides, spacing_mm=spacing, origin_mm=origin, direction=axes)

    def __eq__(self, other: object) -> bool:
        """Equal where every voxel coincides to a thousandth of its size, which is what headers keep."""
        if not isinstance(other, Grid):
            return NotImplemented
        if self.shape != other.shape:
            return False
        return bool(abs(corners_mm(self) - corners_mm(other)).max() < 1e-3 * self.spacing_mm.min())

    def __hash__(self) -> int:
        return hash(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def index_to_world(self) -> Doubles:
        """The affine matrix from an (x, y, z) index to LPS millimetres."""
        return read_only(affine(self.direction * self.spacing_mm, self.origin_mm))

    @cached_property
    def world_to_index(self) -> Doubles:
        return read_only(np.linalg.inv(self.index_to_world))

    @property
    def extent_mm(self) -> Doubles:
        """The length of the x, y and z axes, from face to face."""
        return self.spacing_mm * self.shape[::-1]

    @property
    def centre_mm(self) -> Doubles:
        return self.to_world((np.array(self.shape[::-1]) - 1) / 2)

    def to_world(self, indices: ArrayLike) -> Doubles:
        return apply_affine(self.index_to_world, self._rows("indices", indices))

    def to_index(self, points_mm: ArrayLike) -> Doubles:
        return apply_affine(self.world_to_index, self._rows("points_mm", points_mm))

    def contains(self, points_mm: ArrayLike) -> NDArray[np.bool_]:
        """Whether each point lies in a voxel."""
        indices = self.to_index(points_mm)
        return np.asarray(((indices >= -0.5) & (indices <= np.array(self.shape[::-1]) - 0.5)).all(axis=-1))

    def _rows(self, name: str, values: ArrayLike) -> Doubles:
        if (rows := plain_array(name, values, np.float64)).shape[-1:] != (self.ndim,):
            raise ChronoRegError(f"{name} must have {self.ndim} numbers in each row, not the shape {rows.shape}.")
        return rows


def grid_from_affine(shape: Sequence[int], index_to_world: Doubles) -> Grid:
    axes = index_to_world[:-1, :-1]
    spacing = np.linalg.norm(axes, axis=0)
    direction = axes / np.where(spacing > 0, spacing, 1)
    return Grid(shape=shape, spacing_mm=spacing, origin_mm=index_to_world[:-1, -1], direction=direction)


def grid_in_3d(grid: Grid) -> Grid:
    """A 2D grid as a single slice at z = 0; a 3D one unchanged."""
    return grid if grid.ndim == 3 else grid_from_affine((1, *grid.shape), affine_in_3d(grid.index_to_world))


def centred_grid(centre_mm: Doubles, extent_mm: Doubles, spacing_mm: Doubles, direction: Doubles) -> Grid:
    """The grid of about this extent. Being centred, it is the same lattice however its axes are flipped."""
    # The offset keeps exact halves, which halving produces all the time, from rounding either way.
    sides = np.maximum(np.floor(extent_mm / spacing_mm + 0.51), 1)
    origin = centre_mm - direction @ (spacing_mm * (sides - 1) / 2)
    return Grid(shape=sides[::-1].tolist(), spacing_mm=spacing_mm, origin_mm=origin, direction=direction)


def respaced(grid: Grid, spacing_mm: Doubles) -> Grid:
    return centred_grid(grid.centre_mm, grid.extent_mm, spacing_mm, grid.direction)


def box_round(grid: Grid, points_mm: Doubles, margin_mm: float | Doubles) -> tuple[tuple[slice, ...], Grid]:
    """The voxels within a margin of the points' bounding box: as slices of an array, and as a grid."""
    indices, margin, last = grid.to_index(points_mm), margin_mm / grid.spacing_mm, np.array(grid.shape[::-1]) - 1
    low = np.floor(indices.min(axis=0) - margin + 1e-6).clip(0, last).astype(int)
    high = np.ceil(indices.max(axis=0) + margin - 1e-6).clip(0, last).astype(int) + 1
    shape = (high - low)[::-1].tolist()
    part = Grid(shape=shape, spacing_mm=grid.spacing_mm, origin_mm=grid.to_world(low), direction=grid.direction)
    return tuple(map(slice, low[::-1].tolist(), high[::-1].tolist())), part


def corners_mm(grid: Grid) -> Doubles:
    """The outer corners of the corner voxels."""
    return grid.to_world(list(itertools.product(*[(-0.5, side - 0.5) for side in grid.shape[::-1]])))


def voxel_centres_mm(grid: Grid) -> Doubles:
    """Of shape (*grid.shape, ndim)."""
    return grid.to_world(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))


def slabs_mm(grid: Grid) -> Iterator[tuple[slice, Doubles]]:
    """A 3D grid's voxel centres, a few slices at a time."""
    count = max(_SLAB_VOXELS // (grid.shape[1] * grid.shape[2]), 1)
    first = grid.to_world(np.moveaxis(np.indices((count, *grid.shape[1:]))[::-1], 0, -1)[: grid.shape[0]])
    for z in range(0, grid.shape[0], count):
        yield slice(z, z + count), first[: grid.shape[0] - z] + z * grid.index_to_world[:3, 2]


def axes_along_lps(grid: Grid) -> list[int]:
    """Which of a 3D grid's axes come nearest to the world's x, y and z."""
    return list(max(itertools.permutations(range(3)), key=lambda axes: abs(grid.direction[range(3), axes]).sum()))


def is_sheared(grid: Grid) -> bool:
    return bool(abs(grid.direction.T @ grid.direction - np.eye(grid.ndim)).max() > 1e-3)


def grid_record(grid: Grid) -> dict[str, Any]:
    """The arguments of `Grid`, as JSON can store them."""
    return {part.name: np.asarray(getattr(grid, part.name)).tolist() for part in fields(grid)}
