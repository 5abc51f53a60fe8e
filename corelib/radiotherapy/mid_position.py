"""One image of a whole breath: at the mean position, as the average, and as the maximum."""

from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.composing import compose_continued
from corelib.geometry.field import adopt_field, components_of
from corelib.geometry.structures import Structure, pulled
from corelib.geometry.volume import adopt_volume, resampled

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class MidPosition:
    """Where each place of the reference is on average: the field that leads there, and the one that leads back."""

    there: DisplacementField
    back: DisplacementField

    def carried(self, structure: Structure) -> Structure:
        points = None if structure.points_mm is None else self.there.to_moving(structure.points_mm)
        return replace(structure, coverage=pulled(structure, self.back), points_mm=points)


@dataclass(frozen=True)
class BreathImages:
    mid_position: Volume
    average: Volume
    maximum: Volume


def mid_position(grid: Grid, weighted: Iterable[tuple[DisplacementField, float]]) -> MidPosition:
    """The fields lead from the reference to each phase, and their weights add up to 1."""
    vectors, matrix = np.zeros((3, *grid.shape), np.float32), np.zeros((4, 4))
    for field, weight in weighted:
        vectors += np.float32(weight) * components_of(field)
        matrix += weight * field.initial_matrix
    there = adopt_field(vectors, grid, matrix)
    return MidPosition(there, there.inverse(grid))


def breath_images(
    middle: MidPosition,
    phases: Iterable[tuple[str, Volume, DisplacementField]],
    weights: Mapping[str, float],
    shelf: MutableMapping[str, np.ndarray],
) -> BreathImages:
    """On the reference's grid. Each phase is interpolated once, and counts only where it has a value."""
    grid, average, counted = middle.back.grid, _Mean(middle.back.grid), [name for name in weights if weights[name]]
    maximum = np.full(grid.shape, np.nan, np.float32)
    for name, volume, field in phases:
        values = (volume if volume.grid == grid else resampled(volume, grid, outside=np.nan)).array
        np.fmax(maximum, values, out=maximum)
        if name in counted:
            average.add(values, weights[name])
            shelf[name] = compose_continued(middle.back, field).warp(volume, outside=np.nan, labels=False).array
    plain, robust = average.values(), _Mean(grid)
    # Only a phase of no weight may reach there.
    np.copyto(plain, maximum, where=np.isnan(plain))
    low, high = _limits(shelf, counted, grid)
    for name in counted:
        robust.add(shelf.pop(name).clip(low, high), weights[name])
    carried = robust.values()
    np.copyto(carried, plain, where=np.isnan(carried))
    return BreathImages(*(adopt_volume(values, grid) for values in (carried, plain, maximum)))


def _limits(shelf: Mapping[str, np.ndarray], names: list[str], grid: Grid) -> tuple[Floats, Floats]:
    """Each voxel's values are held within these, so that one phase of five or more may be wrong, or two of eight."""
    spared = 2 if len(names) >= 8 else 1 if len(names) >= 5 else 0
    lows, highs = (np.full((spared + 1, *grid.shape), end, np.float32) for end in (np.inf, -np.inf))
    for values in map(shelf.__getitem__, names):
        for kept, outer, inner in ((lows, np.fmin, np.maximum), (highs, np.fmax, np.minimum)):
            passed = values
            for rank in kept:
                passed, rank[...] = inner(rank, passed), outer(rank, passed)
    # Near the image's faces, too few phases may have a value.
    is_known = lows[-1] <= highs[-1]
    return np.where(is_known, lows[-1], lows[0]), np.where(is_known, highs[-1], highs[0])


class _Mean:
    def __init__(self, grid: Grid) -> None:
        self._total, self._weight = np.zeros((2, *grid.shape), np.float32)

    def add(self, values: np.ndarray, weight: float) -> None:
        is_known = np.isfinite(values)
        np.add(self._total, np.float32(weight) * values, out=self._total, where=is_known)
        np.add(self._weight, np.float32(weight), out=self._weight, where=is_known)

    def values(self) -> Floats:
        return np.divide(self._total, self._weight, out=np.full_like(self._total, np.nan), where=self._weight > 0)
