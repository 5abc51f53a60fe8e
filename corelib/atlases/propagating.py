"""Bringing one atlas onto the image's grid."""

import itertools
import math
from collections.abc import Iterator, MutableMapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.atlases.atlas import Atlas, key_of
from corelib.atlases.boxes import (
    NOWHERE,
    Box,
    Boxed,
    enclosing,
    grid_of_box,
    occupied,
    shape_of,
    shared_voxels,
    widened,
)
from corelib.atlases.target import Target, scaled
from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import adopt_field, components_of, field_in_3d
from corelib.geometry.grid import corners_mm
from corelib.geometry.structures import Structure
from corelib.quality.similarity import correlation, detail

Shelf = MutableMapping[str, NDArray[Any]]
FULL = 255
"""A voxel that a structure fills."""
_EMPTY = Boxed(NOWHERE, np.zeros((0, 0, 0), np.uint8))
_BLOCK, _MATCHED_MARGIN = 4, 4
# Of the smaller structure. Neighbours that were drawn apart share less.
_LEAST_OVERLAP = 0.1


class Propagated:
    """An atlas on the image's grid. Its arrays wait on a shelf, so that only one atlas is in memory at a time.

    `match` is the correlation of its detail with the image's, round its structures. Those have no coverage here.
    """

    is_doubted = False
    """By the network that registered it."""

    def __init__(self, name: str, atlas: Atlas, field: DisplacementField, target: Target, shelf: Shelf) -> None:
        self._name, self._shelf, field = name, shelf, field_in_3d(field)
        self.structures = [replace(own, coverage=None, points_mm=None) for own in atlas.structures if own.coverage]
        shares, reach = dict[str, Boxed](), _reach_of_blocks(field)
        for structure in atlas.structures:
            if structure.coverage:
                # A structure set may use a name twice.
                parts = _pulled(structure, field, reach), shares.get(key_of(structure), _EMPTY)
                box = enclosing(part.box for part in parts)
                shares[key_of(structure)] = Boxed(box, np.maximum(parts[0].within(box), parts[1].within(box)))
        self.boxes = {key: own.box for key, own in shares.items()}
        self.overlaps = _overlapping(shares)
        warped = field.warp(scaled(atlas.image, "atlas's"), outside=np.nan, labels=False).array
        if not min(shape_of(near := widened(enclosing(self.boxes.values()), _MATCHED_MARGIN, field.grid.shape))):
            raise ChronoRegError("Once it is registered, none of its structures lies in the image.")
        self.match = correlation(detail(warped[near]), detail(target.intensities[near]))
        shelf[f"{name} contrast"] = target.contrast_of(warped).astype(np.float16)
        shelf[f"{name} shares"] = np.concatenate([own.values.ravel() for own in shares.values()])

    def contrast(self, box: Box) -> NDArray[np.float32]:
        """NaN where the atlas shows nothing."""
        return self._shelf[f"{self._name} contrast"][box].astype(np.float32)

    def shares(self) -> Iterator[tuple[str, Boxed]]:
        """By each structure's key, the part of each voxel that it fills, up to `FULL`."""
        values, start = self._shelf[f"{self._name} shares"], 0
        for key, box in self.boxes.items():
            stop = start + math.prod(shape_of(box))
            yield key, Boxed(box, values[start:stop].reshape(shape_of(box)))
            start = stop


def _reach_of_blocks(field: DisplacementField) -> Doubles:
    """The least and the greatest x, y and z to which the field takes the voxels of each small block."""
    grid, ends = field.grid, []
    for axis, vectors in enumerate(components_of(field)):
        steps = zip(grid.index_to_world[axis, 2::-1], np.indices(grid.shape, sparse=True), strict=True)
        places = sum((np.float32(step) * index.astype(np.float32) for step, index in steps), vectors)
        for extreme in (np.minimum, np.maximum):
            values = places
            for along, side in enumerate(grid.shape):
                values = extreme.reduceat(values, np.arange(0, side, _BLOCK), along)
            ends.append(values + grid.origin_mm[axis])
    return np.reshape(ends, (3, 2, *ends[0].shape))


def _pulled(structure: Structure, field: DisplacementField, reach: Doubles) -> Boxed:
    """Only the blocks that land in its box are warped: a brain may have hundreds of structures."""
    assert structure.coverage
    corners, grid = corners_mm(structure.coverage.grid)[..., None, None, None], field.grid
    blocks = occupied(((reach[:, 1] >= corners.min(axis=0)) & (reach[:, 0] <= corners.max(axis=0))).all(axis=0))
    box = widened(tuple(slice(_BLOCK * side.start, _BLOCK * side.stop) for side in blocks), 0, grid.shape)
    if not min(shape_of(box)):
        return _EMPTY
    part = adopt_field(np.ascontiguousarray(components_of(field)[:, *box]), grid_of_box(grid, box), np.eye(4))
    values = part.warp(structure.coverage, outside=0.0, labels=False).array
    return Boxed(box, np.rint(FULL * values.clip(0, 1)).astype(np.uint8)).trimmed()


def _overlapping(shares: dict[str, Boxed]) -> set[frozenset[str]]:
    masks = {key: Boxed(own.box, own.values > FULL // 2 + 1) for key, own in shares.items()}
    sizes = {key: np.count_nonzero(own.values) for key, own in masks.items()}
    return {
        frozenset((first, second))
        for first, second in itertools.combinations(masks, 2)
        if shared_voxels(masks[first], masks[second]) > _LEAST_OVERLAP * min(sizes[first], sizes[second])
    }
