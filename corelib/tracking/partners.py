"""A lesion that is outlined in one visit, as the other visit shows it."""

from functools import cached_property

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.tracking.aligning import Alignment
from corelib.tracking.outlines import Outline, outline_at, smoothed_round
from corelib.tracking.stacks import Singles, middle
from corelib.tracking.stars import Star

_SCALES = np.geomspace(0.3, 2.2, 21)
_FEW_VOXELS = 2.0


def surroundings(outline: Outline) -> Doubles:
    return outline.centre_mm + (outline.rays * (outline.radii_mm + 0.6 * outline.radius_mm)[:, None])[outline.open]


class Across:
    """`there` is the outline, carried to the other visit by its surroundings. Within it, the field may err."""

    def __init__(self, alignment: Alignment, outline: Outline, side: int) -> None:
        self._alignment, self._outline, self._side = alignment, outline, side
        self._own, self._other = (alignment.visits[own].image for own in (side, 1 - side))
        halfway, points = alignment.halfway, surroundings(outline)
        rigid = halfway.frames[1 - side] @ np.linalg.inv(halfway.frames[side])
        shifts = halfway.to_visit(halfway.from_visit(points, side), 1 - side) - apply_affine(rigid, points)
        self.there = outline.moved(apply_affine(rigid, outline.centre_mm) + np.median(shifts, axis=0), rigid[:3, :3])
        self._voxel_mm = float(self._other.grid.spacing_mm[long_axes(self._other.grid)].mean()) + outline.smoothing_mm

    def partner(self) -> Outline | None:
        """Its outline there. The sizes at which most of its rays meet an edge are tried first."""
        outline, there = self._outline, self.there
        shares = [self._shares(there.radii_mm[:, None] * _SCALES + way * self._voxel_mm) for way in (-0.7, 0.7)]
        falls = np.nan_to_num(shares[0] - shares[1]).clip(-0.3, 1)[outline.open].mean(axis=0)
        peaks = np.flatnonzero((falls >= np.r_[-1, falls[:-1]]) & (falls > np.r_[falls[1:], -1]) & (falls > 0.12))
        for scale in _SCALES[peaks[np.argsort(-falls[peaks])[:2]]]:
            guess = Star(there.centre_mm, there.rays, scale * there.radii_mm)
            found = outline_at(self._other, guess, np.sign(outline.contrast), smoothing_mm=outline.smoothing_mm)
            if found and 0.45 < found.contrast / outline.contrast < 2.2 and self._is_in_place(found):
                return self.levelled(found)
        return None

    def is_absent(self) -> bool:
        """Its place looks like the tissue round it."""
        shares = self._shares(self.there.radii_mm[:, None] * np.array([0.2, 0.4, 0.55, 0.7, 0.85, 1.5]))
        within, rim = shares[:, :-1], shares[self._outline.open, -1]
        if not (np.isfinite(within).all() and np.isfinite(rim).all()):
            return False
        within = within - middle(rim)
        return bool(abs(middle(rim)) < 0.4 and np.mean(within[:, :-1] > 0.4) < 0.25 and middle(within) > -0.7)

    def loss_shown(self, smaller: Outline) -> float:
        """The part of its size that the other visit lacks, along its open rays and by the intensities alone."""
        outline, dimensions = self._outline, self._outline.dimensions
        inner = 0.6 * min(smaller.radius_mm / outline.radius_mm, 1) * outline.radii_mm
        steps = np.linspace(inner, outline.radii_mm + self._voxel_mm, 16, axis=1)
        own = smoothed_round(self._own, outline, outline.smoothing_mm)
        here = (outline.profiles(own.array, own.grid, steps) - outline.outside) / outline.contrast
        # From the outside in, so that a hollow counts as filled.
        filled = [
            np.fmax.accumulate(own.clip(-0.3, 1.15)[:, ::-1], axis=1)[:, ::-1] for own in (here, self._shares(steps))
        ]
        losses = (np.nan_to_num(filled[0] - filled[1]) * np.gradient(steps**dimensions, axis=1)).sum(axis=1)
        return float(losses[outline.open].sum() / (outline.radii_mm[outline.open] ** dimensions).sum())

    def levelled(self, smaller: Outline) -> Outline:
        """A lesion of few voxels looks fainter than it is, and so too large. It takes its level from the larger."""
        outline, grid = self._outline, self._other.grid
        if smaller.radius_mm > min(_FEW_VOXELS * grid.spacing_mm[long_axes(grid)].max(), 0.95 * outline.radius_mm):
            return smaller
        sign, level = np.sign(outline.contrast), self._level(outline.inside)
        return outline_at(self._other, smaller, sign, level=level, smoothing_mm=outline.smoothing_mm) or smaller

    def _is_in_place(self, found: Outline) -> bool:
        return bool(np.linalg.norm(found.centre_mm - self.there.centre_mm) < max(self.there.radius_mm, found.radius_mm))

    def _shares(self, distances_mm: Doubles) -> Singles:
        """The other visit along the rays, from 0 for what lies round the lesion to 1 for the lesion."""
        inside, outside = self._level(self._outline.inside), self._level(self._outline.outside)
        values = self.there.profiles(self._smoothed.array, self._smoothed.grid, distances_mm.clip(0))
        return (values - outside) / (inside - outside)

    @cached_property
    def _smoothed(self) -> Volume:
        return smoothed_round(self._other, self.there, self._outline.smoothing_mm)

    def _level(self, own: float) -> float:
        """An intensity of its visit, under the other's gain and shading."""
        offset, gain = self._evening
        return (own * (1 + gain) + 2 * offset) / (1 - gain)

    @cached_property
    def _evening(self) -> Doubles:
        alignment = self._alignment
        if alignment.visits[self._side].is_calibrated:
            return np.zeros(2)
        evening, place = alignment.evening, alignment.halfway.from_visit(self._outline.centre_mm[None], self._side)
        return (0.5 - self._side) * values_at_points(evening.offset_and_gain, evening.coarse, place)[:, 0].clip(
            -1.5, 1.5
        )
