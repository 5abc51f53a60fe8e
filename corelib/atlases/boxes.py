"""Values that are kept only in a box of a 3D grid, so that no structure needs a whole volume."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.geometry.arrays import affine
from corelib.geometry.grid import Grid, grid_from_affine

Box = tuple[slice, ...]
NOWHERE: Box = (slice(0, 0),) * 3


@dataclass(frozen=True)
class Boxed:
    """It is 0 beyond its `box`."""

    box: Box
    values: NDArray[Any]

    def within(self, box: Box) -> NDArray[Any]:
        """Any box, even one that reaches beyond the grid."""
        values = np.zeros(shape_of(box), self.values.dtype)
        shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self.box, box, strict=True))
        if min(shape_of(shared)) > 0:
            values[relative(shared, box)] = self.values[relative(shared, self.box)]
        return values

    def trimmed(self) -> "Boxed":
        tight = occupied(self.values)
        return Boxed(shifted(tight, (side.start for side in self.box)), self.values[tight].copy())


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def shifted(box: Box, voxels: Iterable[int]) -> Box:
    return tuple(slice(side.start + by, side.stop + by) for side, by in zip(box, voxels, strict=True))


def relative(box: Box, outer: Box) -> Box:
    return shifted(box, (-side.start for side in outer))


def grid_of_box(grid: Grid, box: Box) -> Grid:
    return grid_from_affine(shape_of(box), grid.index_to_world @ affine(np.eye(3), [side.start for side in box[::-1]]))


def occupied(values: NDArray[Any]) -> Box:
    spans = [np.flatnonzero(values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans) if len(spans[0]) else NOWHERE


def enclosing(boxes: Iterable[Box]) -> Box:
    sides = list(zip(*(box for box in boxes if min(shape_of(box))), strict=True))
    return tuple(slice(min(one.start for one in axis), max(one.stop for one in axis)) for axis in sides) or NOWHERE


def widened(box: Box, voxels: ArrayLike, shape: tuple[int, ...] | None = None) -> Box:
    """With a `shape`, it ends at the faces of that grid."""
    if not min(shape_of(box)):
        return box
    ends = np.array([(side.start, side.stop) for side in box]) + np.multiply.outer(np.broadcast_to(voxels, 3), (-1, 1))
    return tuple(slice(*own) for own in (ends.clip(0, np.c_[list(shape)]) if shape else ends).tolist())


def shared_voxels(first: Boxed, second: Boxed) -> int:
    """Of two masks."""
    if any(a.stop <= b.start or b.stop <= a.start for a, b in zip(first.box, second.box, strict=True)):
        return 0
    return int(np.count_nonzero(first.values & second.within(first.box)))
