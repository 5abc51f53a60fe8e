"""Roundish lesions, outlined in each visit by itself and then paired.

A smooth field cannot follow a nodule that doubles, nor tell a new one from a swollen vessel. Outlines can.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.tracking.aligning import Alignment
from corelib.tracking.blobs import blobs_in
from corelib.tracking.evening import Compared
from corelib.tracking.halfway import FIRST, LATER, SIDES
from corelib.tracking.outlines import Outline, outline_at
from corelib.tracking.stacks import Box, Marks, Singles, blurred

# In 2D and 3D, so many of the clearest blobs are outlined, and so many of those where the visits differ most.
_CLEAREST, _MOST_CHANGED = {2: 16, 3: 60}, {2: 10, 3: 30}
# A lesion with less than this part of its volume in the other visit is new or gone.
_LEAST_REMAINDER = 1 / 14
# A vessel's fork has an outline too: under this radius, with branches. A lesion may arise on one.
_FORK_MM, _FORK_OPEN, _FORK_REMAINDER = 3.5, 0.9, 1 / 2.5
_FEW_VOXELS, _ROUGH = 2.0, 0.06
_FOLLOWED, _MOST_ROUGHNESS = 0.35, 0.13
# A radius, as a part of the halfway grid's longest side.
_LARGEST = 0.2
# Of the logarithm of its size, by whether both visits show it. Smaller and fainter ones are left to the field.
_MOST_ERROR = {True: 0.12, False: 0.055}
_LEAST_CHANGE, _SURE = math.log(1.2), 5.0
# Of the log ratio: an edge that is misplaced alike in both visits weighs more in the smaller.
_MISSED = 0.022


@dataclass(frozen=True)
class Lesion:
    """It has an outline in one visit or in both. `centres_mm` are its places in both.

    `around` is the log growth of its surroundings.
    """

    outlines: tuple[Outline | None, Outline | None]
    centres_mm: tuple[Doubles, Doubles]
    around: float

    @property
    def log_ratio(self) -> float:
        first, later = self.outlines
        if first and later:
            return first.dimensions * (math.log(later.radius_mm) - math.log(first.radius_mm))
        return math.inf if later else -math.inf

    @property
    def error(self) -> float:
        errors = [outline.error for outline in self.outlines if outline]
        return math.hypot(*errors, _MISSED * self.log_ratio if all(self.outlines) else 0)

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

    def extents(
        self, grid: Grid, margin_mm: float, centre_mm: Doubles, turns: Sequence[Doubles]
    ) -> Iterator[tuple[Box, Marks]]:
        """Each outline, widened, round that point of a grid. `turns` lead from the grid's world to each visit's."""
        for outline, turn in zip(self.outlines, turns, strict=True):
            if outline:
                placed = replace(outline, centre_mm=centre_mm, rays=outline.rays @ turn)
                box, beyond = placed.on(grid, margin_mm)
                yield box, beyond < margin_mm


def lesions_in(alignment: Alignment, compared: Compared) -> list[Lesion]:
    halfway = alignment.halfway
    log_growth = halfway.log_growth()
    surprise = np.minimum(compared.difference**2 / compared.variance, 100) + (log_growth / 0.1) ** 2
    surprise = blurred(surprise * alignment.body, halfway.grid, 2 * halfway.nodes.spacing_mm, halfway.nodes)
    found = [list(_outlines(alignment, side, surprise)) for side in SIDES]
    across = [[_across(alignment, outline, side) for outline in found[side]] for side in SIDES]
    pairs = sorted(
        (distance, i, j)
        for i, first in enumerate(found[FIRST])
        for j, later in enumerate(found[LATER])
        if _are_alike(first, later) and (distance := _apart(first, across[FIRST][i], later, across[LATER][j])) < 1
    )
    lesions: list[Lesion | None] = []
    paired: tuple[set[int], set[int]] = set(), set()
    for _, i, j in pairs:
        if i not in paired[FIRST] and j not in paired[LATER]:
            paired[FIRST].add(i)
            paired[LATER].add(j)
            lesions.append(_lesion(alignment, log_growth, (found[FIRST][i], found[LATER][j]), None))
    for side in SIDES:
        for number in sorted(set(range(len(found[side]))) - paired[side]):
            lesions.append(_unpaired(alignment, log_growth, found[side][number], side, across[side][number]))
    return _distinct([lesion for lesion in lesions if lesion and _is_telling(lesion, alignment)])


def spared_by(lesions: list[Lesion], alignment: Alignment, reach: float = 0.2) -> Marks:
    """The lesions on the halfway grid, with a margin that grows by `reach` of their radius."""
    halfway, marks = alignment.halfway, np.zeros_like(alignment.body)
    turns = [frame[:3, :3] for frame in halfway.frames]
    voxel_mm = halfway.grid.spacing_mm[long_axes(halfway.grid)].max()
    for lesion in lesions:
        centre = np.mean([apply_affine(np.linalg.inv(halfway.frames[s]), lesion.centres_mm[s]) for s in SIDES], axis=0)
        margin_mm = 1.5 * voxel_mm + reach * max(outline.radius_mm for outline in lesion.outlines if outline)
        for box, inside in lesion.extents(halfway.grid, margin_mm, centre, turns):
            marks[0][box] |= inside
    return marks


def _outlines(alignment: Alignment, side: int, surprise: Singles) -> Iterator[Outline]:
    visit, halfway = alignment.visits[side], alignment.halfway
    blobs = blobs_in(visit)
    tried: list[Outline] = []
    places = halfway.from_visit(blobs.centres_mm, side)
    changes = values_at_points(surprise, halfway.nodes, places, outside=0.0)[0] * np.sqrt(abs(blobs.contrast))
    dimensions = int(long_axes(halfway.grid).sum())
    clearest, most_changed = np.flatnonzero(changes), np.argsort(-changes)
    for row in np.union1d(clearest[: _CLEAREST[dimensions]], most_changed[: _MOST_CHANGED[dimensions]]):
        centre, radius = blobs.centres_mm[row], blobs.radii_mm[row]
        if not changes[row] or any(np.linalg.norm(centre - own.centre_mm) < own.radius_mm for own in tried):
            continue
        if outline := outline_at(visit.image, centre, radius, np.sign(blobs.contrast[row])):
            tried.append(outline)
            yield outline


def _surroundings(outline: Outline) -> Doubles:
    return outline.centre_mm + (outline.rays * (outline.radii_mm + 0.6 * outline.radius_mm)[:, None])[outline.open]


def _across(alignment: Alignment, outline: Outline, side: int) -> Doubles:
    """Where its centre lies in the other visit, by the motion of its surroundings. Within it, the field may err."""
    halfway, points = alignment.halfway, _surroundings(outline)
    rigid = halfway.frames[1 - side] @ np.linalg.inv(halfway.frames[side])
    shifts = halfway.to_visit(halfway.from_visit(points, side), 1 - side) - apply_affine(rigid, points)
    return apply_affine(rigid, outline.centre_mm) + np.median(shifts, axis=0)


def _are_alike(one: Outline, other: Outline) -> bool:
    return 0.5 < (one.inside - one.outside) / (other.inside - other.outside) < 2


def _apart(first: Outline, first_across: Doubles, later: Outline, later_across: Doubles) -> float:
    """As a part of the larger radius."""
    misses = np.linalg.norm([first_across - later.centre_mm, later_across - first.centre_mm], axis=1)
    return float(misses.min() / max(first.radius_mm, later.radius_mm))


def _unpaired(alignment: Alignment, log_growth: Singles, outline: Outline, side: int, there: Doubles) -> Lesion | None:
    """It is sought where it should be. If something else lies there, it is left to the field."""
    image, contrast = alignment.visits[1 - side].image, outline.inside - outline.outside
    turn = (alignment.halfway.frames[1 - side] @ np.linalg.inv(alignment.halfway.frames[side]))[:3, :3]
    spokes = (outline.rays * outline.radii_mm[:, None]) @ turn.T
    points = there + spokes * np.array([0.2, 0.4, 0.55, 0.7, 1.5])[:, None, None]
    values = values_at_points(image.array[None], image.grid, points, outside=np.nan)[0]
    if not np.isfinite(values[:-1]).all() or not np.isfinite(rim := values[-1, outline.open]).all():
        return None
    other = None
    for share in (1, 0.6):
        other = outline_at(image, there, share * outline.radius_mm, np.sign(contrast))
        if other and _are_alike(outline, other) and np.linalg.norm(other.centre_mm - there) < outline.radius_mm:
            break
        other = None
    is_absent = abs(np.median(rim) - outline.outside) < 0.4 * abs(contrast)
    is_absent &= np.mean((values[:-1] - np.median(rim)) / contrast > 0.4) < 0.25
    if not (other or is_absent):
        return None
    return _lesion(alignment, log_growth, (other, outline) if side else (outline, other), there)


def _lesion(
    alignment: Alignment, log_growth: Singles, outlines: tuple[Outline | None, Outline | None], there: Doubles | None
) -> Lesion | None:
    halfway, around = alignment.halfway, []
    if outlines[0] and outlines[1]:
        outlines = _levelled(alignment, outlines[0], outlines[1])
    for side, outline in enumerate(outlines):
        if outline:
            points = outline.centre_mm + 2 * (_surroundings(outline) - outline.centre_mm)
            around.append(np.median(values_at_points(log_growth, halfway.grid, halfway.from_visit(points, side))))
    first, later = (outline.centre_mm if outline else np.asarray(there) for outline in outlines)
    lesion = Lesion(outlines, (first, later), float(np.mean(around)))
    smaller = outlines[FIRST if lesion.log_ratio > 0 else LATER]
    may_be_vessel = smaller and smaller.radius_mm < _FORK_MM and smaller.open.mean() < _FORK_OPEN
    if abs(lesion.log_ratio) > -math.log(_FORK_REMAINDER if may_be_vessel else _LEAST_REMAINDER):
        return replace(lesion, outlines=(None, outlines[LATER]) if lesion.log_ratio > 0 else (outlines[FIRST], None))
    is_ct = alignment.visits[FIRST].is_calibrated
    if all(outlines) and (lesion.error > _ROUGH or not is_ct):
        # The field must bear out a rough measure, and any in MR, where a ventricle's tip or a gyrus has an outline too.
        within = values_at_points(log_growth, halfway.grid, halfway.from_visit(first[None], FIRST)).item()
        followed = (within - lesion.around) * np.sign(lesion.log_ratio)
        is_round = is_ct or all(own.roughness < _MOST_ROUGHNESS for own in outlines if own)
        return lesion if is_round and followed > _FOLLOWED * min(abs(lesion.log_ratio), 0.7) else None
    return lesion


def _levelled(alignment: Alignment, first: Outline, later: Outline) -> tuple[Outline, Outline]:
    """A lesion of few voxels looks fainter than it is, and so too large. It takes its level from the other visit."""
    small, large = sorted((first, later), key=lambda outline: outline.radius_mm)
    side = int(small is later)
    image, halfway = alignment.visits[side].image, alignment.halfway
    if small.radius_mm > _FEW_VOXELS * image.grid.spacing_mm[long_axes(image.grid)].max():
        return first, later
    level = large.inside
    if not alignment.visits[side].is_calibrated:
        evening, place = alignment.evening, halfway.from_visit(small.centre_mm[None], side)
        offset, gain = (2 * side - 1) * values_at_points(evening.offset_and_gain, evening.coarse, place)[:, 0] / 2
        level = (level * (1 + gain) + 2 * offset) / (1 - gain)
    again = outline_at(image, small.centre_mm, small.radius_mm, np.sign(small.inside - small.outside), level)
    return (first, again or later) if side else (again or first, later)


def _is_telling(lesion: Lesion, alignment: Alignment) -> bool:
    """A whole brain is roundish too, but the field measures its slight change far better."""
    grid, radius_mm = alignment.halfway.grid, max(outline.radius_mm for outline in lesion.outlines if outline)
    # With one outline alone, it has only lost its partner.
    has_resized = all(lesion.outlines) and lesion.kind
    is_organ = radius_mm > _LARGEST * grid.extent_mm[long_axes(grid)].max() and not has_resized
    return lesion.error < _MOST_ERROR[all(lesion.outlines)] and not is_organ


def _distinct(lesions: list[Lesion]) -> list[Lesion]:
    """Of those that share an outline, the surest."""
    kept: list[Lesion] = []
    for lesion in sorted(lesions, key=lambda lesion: (not all(lesion.outlines), lesion.error)):
        if not any(
            own and other and np.linalg.norm(own.centre_mm - other.centre_mm) < max(own.radius_mm, other.radius_mm)
            for earlier in kept
            for own, other in zip(lesion.outlines, earlier.outlines, strict=True)
        ):
            kept.append(lesion)
    return kept
