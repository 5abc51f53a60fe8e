"""A compact lesion, with its outline in each visit.

A smooth field cannot follow a nodule that doubles, nor tell a new one from a swollen vessel. Outlines can.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.regridding import long_axes
from corelib.tracking.aligning import Alignment
from corelib.tracking.halfway import FIRST, LATER, SIDES, Halfway
from corelib.tracking.outlines import Outline
from corelib.tracking.stacks import Box, Marks, middle
from corelib.tracking.stars import Star

_LEAST_CHANGE, _SURE = math.log(1.2), 5.0
# Of the log ratio: an edge that is misplaced alike in both visits weighs more in the smaller.
_MISSED = 0.022
_LEAST_ERROR, _PER_ROUGHNESS, _VESSEL_SHARE = 0.005, 2.0, 0.6


@dataclass(frozen=True)
class Lesion:
    """It has an outline in one visit or in both. `centres_mm` are its places in both.

    `around` is the log growth of its surroundings. `drawn` is its shape, if it was given as a structure.
    """

    outlines: tuple[Outline | None, Outline | None]
    centres_mm: tuple[Doubles, Doubles]
    around: float
    drawn: Star | None

    @property
    def larger(self) -> Outline:
        return max(filter(None, self.outlines), key=lambda outline: outline.radius_mm)

    @property
    def log_ratio(self) -> float:
        first, later = self.outlines
        if first and later:
            return first.dimensions * (math.log(later.radius_mm) - math.log(first.radius_mm)) + self._outgrown
        return math.inf if later else -math.inf

    @cached_property
    def _outgrown(self) -> float:
        """Where the first outline bulges beyond the drawn one, it has taken in a vessel, which does not grow along."""
        first, later = self.outlines
        if not (first and later and self.drawn and later.radius_mm > first.radius_mm):
            return 0.0
        all_round = max(middle(np.log(first.radii_mm / self.drawn.radii_mm), 0.15), 0)
        bulge = first.dimensions * max(math.log(first.radius_mm / self.drawn.radius_mm) - all_round, 0)
        return _VESSEL_SHARE * bulge * (1 - (first.radius_mm / later.radius_mm) ** first.dimensions)

    @property
    def error(self) -> float:
        errors = [outline.error for outline in self.outlines if outline]
        return math.hypot(*errors, _MISSED * self.log_ratio if all(self.outlines) else 0)

    @property
    def ratio_error(self) -> float:
        """The standard error of `log_ratio`, given that the outlines are of one lesion.

        One that is far rougher than its partner has probably taken in a vessel.
        """
        first, later = filter(None, self.outlines)
        changed = math.hypot(first.bias, later.bias) * self.log_ratio
        unlike = _PER_ROUGHNESS * (first.roughness - later.roughness)
        return math.hypot(_LEAST_ERROR, first.scatter, later.scatter, changed, unlike, self._outgrown / 2)

    @property
    def certainty(self) -> float:
        """In standard errors. What only swells with its surroundings, as in a breath, has not changed."""
        change = self.log_ratio - np.clip(self.log_ratio, min(self.around, 0), max(self.around, 0))
        return min(abs(change), 1.0) / self.error if abs(change) > _LEAST_CHANGE else 0.0

    @property
    def kind(self) -> str | None:
        if not all(self.outlines):
            return "new" if self.outlines[LATER] else "gone"
        return None if self.certainty < _SURE else "grown" if self.log_ratio > 0 else "shrunk"

    def placed(self, halfway: Halfway) -> "Lesion":
        """Where a visit lacks it, its place there is what this field says."""
        if all(self.outlines):
            return self
        side = LATER if self.outlines[LATER] else FIRST
        centre = halfway.from_visit(self.centres_mm[side][None], side)
        first, later = (self.centres_mm[own] if own == side else halfway.to_visit(centre, own)[0] for own in SIDES)
        return replace(self, centres_mm=(first, later))

    def extents(
        self, grid: Grid, margin_mm: float, centre_mm: Doubles, turns: Sequence[Doubles]
    ) -> Iterator[tuple[Box, Marks]]:
        """Each outline, widened, round that point of a grid. `turns` lead from the grid's world to each visit's."""
        for outline, turn in zip(self.outlines, turns, strict=True):
            if outline:
                box, beyond = outline.moved(centre_mm, turn.T).on(grid, margin_mm)
                yield box, beyond < margin_mm


def spared_by(lesions: list[Lesion], alignment: Alignment, reach: float = 0.2) -> Marks:
    """The lesions on the halfway grid, with a margin that grows by `reach` of their radius."""
    halfway, marks = alignment.halfway, np.zeros_like(alignment.body)
    turns = [frame[:3, :3] for frame in halfway.frames]
    voxel_mm = halfway.grid.spacing_mm[long_axes(halfway.grid)].max()
    for lesion in lesions:
        centre = np.mean([apply_affine(np.linalg.inv(halfway.frames[s]), lesion.centres_mm[s]) for s in SIDES], axis=0)
        margin_mm = 1.5 * voxel_mm + reach * lesion.larger.radius_mm
        for box, inside in lesion.extents(halfway.grid, margin_mm, centre, turns):
            marks[0][box] |= inside
    return marks
