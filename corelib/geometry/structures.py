"""Named regions of a patient. They may overlap."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.field import DisplacementField, adopt_field, components_of
from corelib.geometry.grid import Grid, box_round, centred_grid, corners_mm, grid_from_affine
from corelib.geometry.labels import MOST_LABELS
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import parts_for, pooled, repeated, step_for, subdivided
from corelib.geometry.volume import Volume, adopt_volume, occupied_corners_mm, resampled, volume_in_3d
from corelib.kernels import cpu_kernels

SAMPLES, MOST_PARTS = 2e6, 8
"""A structure's box is sampled at about so many points, in at most so many parts of a voxel's side."""
# A mask's volume may be off by this part before it is corrected.
_CLOSE_ENOUGH = 0.01
_MOST_PROBES = 5000
# Of a voxel. At most eight structures meet in one, so one of them has more.
_LEAST_CLAIM = 0.12
_COLOURS = ((230, 75, 53), (77, 187, 213), (0, 160, 135), (243, 155, 127), (132, 145, 180), (240, 200, 60))


@dataclass(frozen=True, kw_only=True)
class Structure:
    """`coverage` is the part of each voxel that it fills, on a 3D box round it; None where it has no volume.

    `points_mm` are its points of interest. `notes` are what its file format keeps beside name and colour.
    With `is_blocky`, its contours follow the edges of the voxels that it touches.
    """

    name: str
    number: int
    colour: tuple[float, ...]
    coverage: Volume | None
    points_mm: Doubles | None = None
    notes: Mapping[str, str] = field(default_factory=dict)
    is_blocky: bool = False

    @property
    def millilitres(self) -> float:
        if not self.coverage:
            return 0.0
        return (
            float(self.coverage.array.sum(dtype=float) * abs(np.linalg.det(self.coverage.grid.index_to_world))) / 1000
        )

    def on(self, grid: Grid) -> NDArray[np.float32]:
        """The part of each voxel of any 3D grid that it fills."""
        values, (box, coverage) = np.zeros(grid.shape, np.float32), self.in_box(grid)
        values[box] = coverage
        return values

    def in_box(self, grid: Grid) -> tuple[tuple[slice, ...], NDArray[np.float32]]:
        """As `on`, but only in a box round it."""
        if not self.coverage:
            return (slice(0),) * 3, np.zeros((0, 0, 0), np.float32)
        box, part = box_round(grid, corners_mm(self.coverage.grid), 0)
        source, parts = _finely(self.coverage, part)
        return box, pooled(resampled(source, subdivided(part, parts), outside=0.0).array, parts).round(4)


def usual_colour(number: int) -> tuple[float, ...]:
    return tuple(part / 255 for part in _COLOURS[(number - 1) % len(_COLOURS)])


def boxed(values: NDArray[Any], grid: Grid) -> Volume | None:
    """A coverage, cut to its box with a rim of zeros where the grid has room. None where it is empty."""
    whole = adopt_volume(values, grid)
    if not values.max(initial=0) > 0:
        return None
    box, part = box_round(grid, occupied_corners_mm(whole), grid.spacing_mm.max())
    return adopt_volume(np.array(values[box], np.float32), part)


def from_labels(labels: Volume) -> Iterator[Structure]:
    """One for each label, named by its number."""
    labels = volume_in_3d(labels)
    values = labels.array
    numbers = np.unique(values[values != 0])
    if len(numbers) > MOST_LABELS or (numbers < 0).any() or (numbers != numbers.round()).any():
        raise ChronoRegError(f"It is not a label map, which has up to {MOST_LABELS} whole values from 0 up.")
    for number in map(int, numbers):
        coverage = boxed(values == number, labels.grid)
        yield Structure(name=str(number), number=number, colour=usual_colour(number), coverage=coverage)


def label_layers(structures: Sequence[Structure], grid: Grid) -> tuple[list[NDArray[Any]], list[int]]:
    """As few label maps as hold the structures without overlap, and the layer of each."""
    dtype = np.min_scalar_type(max((structure.number for structure in structures), default=1))
    layers, places = [np.zeros(grid.shape, dtype)], []
    for structure, (box, inside) in zip(structures, _masks(structures, grid), strict=True):
        place = next((place for place, layer in enumerate(layers) if not layer[box][inside].any()), len(layers))
        layers += [np.zeros(grid.shape, dtype)] * (place == len(layers))
        layers[place][box][inside] = structure.number
        places.append(place)
    return layers, places


def _masks(structures: Sequence[Structure], grid: Grid) -> list[tuple[tuple[slice, ...], NDArray[np.bool_]]]:
    """The voxels that each fills by half, in its box; then the fullest beside them, until its volume is right.

    Structures that only touch never share a voxel, and leave none between them.
    """
    found, taken = [], np.zeros(grid.shape, np.float32)
    for structure in structures:
        box, coverage = structure.in_box(grid)
        inside = (coverage > 0.5 + 1e-4) & ~((taken[box] > 0) & (taken[box] + coverage < 1.01))
        taken[box] = np.where(inside, np.maximum(taken[box], coverage), taken[box])
        found.append((box, coverage, inside))
    for box, coverage, inside in found:
        lacking = round(coverage.sum(dtype=float)) - int(inside.sum())
        if abs(lacking) <= _CLOSE_ENOUGH * inside.sum():
            continue
        # Of voxels that are equally full, those in the midst of the structure go first.
        ranks = coverage + 1e-3 * scipy.ndimage.uniform_filter(coverage, 3, mode="constant")
        is_free = (taken[box] == 0) | (taken[box] + coverage > 1.01)
        choices = np.flatnonzero(~inside & is_free & (coverage > 0) if lacking > 0 else inside)
        changed = choices[np.argsort(-np.sign(lacking) * ranks.ravel()[choices], kind="stable")[: abs(lacking)]]
        inside.flat[changed] = lacking > 0
        taken[box] = np.where(inside, np.maximum(taken[box], coverage), taken[box])
    if len(found) > 1:
        _close_gaps(found, grid)
    return [(box, inside) for box, _, inside in found]


def _close_gaps(found: Sequence[tuple[tuple[slice, ...], NDArray[np.float32], NDArray[np.bool_]]], grid: Grid) -> None:
    """A voxel that neighbours fill between them, but that none has taken, goes to the one whose volume minds least."""
    total, taken = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, bool)
    for box, coverage, inside in found:
        total[box] += coverage
        taken[box] |= inside
    if not (gaps := (total > 0.99) & ~taken).any():
        return
    # The rims of structures that overlap can add up to a whole voxel too.
    gaps &= ~scipy.ndimage.maximum_filter(total > 1.01, 3)
    for box, coverage, inside in sorted(found, key=lambda own: -own[1].sum(dtype=float)):
        claimed = gaps[box] & (coverage > _LEAST_CLAIM)
        inside |= claimed
        gaps[box] &= ~claimed


def pulled(structure: Structure, through: DisplacementField) -> Volume | None:
    """Its coverage in a 3D field's grid: on its slices, with pixels that may be finer."""
    if not (stored := structure.coverage):
        return None
    # Its box is widened, so that it cannot slip between the voxels.
    extent_mm = stored.grid.extent_mm + 2 * through.grid.spacing_mm.max()
    cube = centred_grid(stored.grid.centre_mm, extent_mm, extent_mm, stored.grid.direction)
    reached = through.warp(adopt_volume(np.ones(cube.shape, np.float32), cube), outside=0.0, labels=False)
    if not reached.array.any():
        return None
    part = box_round(through.grid, occupied_corners_mm(reached), through.grid.spacing_mm)[1]
    source, parts = _finely(stored, part)
    fine = subdivided(part, parts)
    matrix = np.round(through.grid.world_to_index @ fine.index_to_world, 9)
    vectors = cpu_kernels().warp(components_of(through), fine.shape, matrix)
    values = adopt_field(vectors, fine, np.eye(4)).warp(source, outside=0.0, labels=False).array
    return boxed(pooled(values, (1, 1, parts[2])).round(5), subdivided(part, (*parts[:2], 1)))


def _finely(coverage: Volume, target: Grid) -> tuple[Volume, NDArray[np.int_]]:
    """The coverage in about cubic voxels with a rim of zeros, and the parts of the target's voxels that match them.

    A slice stays a slab with flat faces. Interpolating between whole slices would blur it over both neighbours.
    """
    grid = coverage.grid
    step_mm = max(step_for(target, SAMPLES), min(grid.spacing_mm.min(), target.spacing_mm.min()))
    parts = parts_for(grid, step_mm, MOST_PARTS)
    values, fine = np.pad(repeated(coverage.array, parts), 1), subdivided(grid, parts)
    padded = grid_from_affine(values.shape, fine.index_to_world @ affine(np.eye(3), (-1, -1, -1)))
    return adopt_volume(values, padded), parts_for(target, step_mm, MOST_PARTS)


def share_beyond(structure: Structure, mapped: Callable[[Doubles], Doubles], grid: Grid) -> float:
    """The part of its volume that `mapped` takes out of a grid."""
    if not (coverage := structure.coverage):
        return 0.0
    filling, random = coverage.array.ravel().cumsum(dtype=float), np.random.default_rng(0)
    chosen = np.unravel_index(filling.searchsorted(random.random(_MOST_PROBES) * filling[-1]), coverage.grid.shape)
    indices = np.transpose(chosen[::-1]) + random.uniform(-0.5, 0.5, (_MOST_PROBES, 3)) * long_axes(coverage.grid)
    return float(1 - grid.contains(mapped(coverage.grid.to_world(indices))).mean())
