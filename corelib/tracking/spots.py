"""Places of any shape where the visits differ beyond chance: in their intensities, or in local volume."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from corelib.geometry.regridding import long_axes
from corelib.tracking.aligning import Alignment
from corelib.tracking.changes import KINDS
from corelib.tracking.evening import Compared
from corelib.tracking.stacks import Box, Marks, Singles, blurred, middle, spread, widely_blurred

NEW, GONE, GROWN, SHRUNK = range(1, len(KINDS) + 1)
# Of the grid's longest side, which is about 200 mm for a head.
_SMOOTHING, _RIM, _SURROUNDINGS, _NEIGHBOURHOOD = 0.004, 0.012, 0.035, 0.045
_SLIP, _SLIDING = 0.004, 0.005
# In standard deviations: what a spot must reach, and where it ends.
_PEAK, _EDGE, _FAINT_PEAK, _FAINT_EDGE, _SWELLING_PEAK = 6.5, 3.0, 6.0, 2.0, 8.0
# Of the window for a CT, where it is 28 HU. Otherwise, of the tissue's intensity.
_LEAST_CT_CONTRAST, _LEAST_CONTRAST = 0.02, 0.08
# Of a CT's window: -300 HU, and 125 HU. A breath changes the lung's density by about that.
_LUNG, _LEAST_LUNG_CONTRAST = 0.5, 0.09
# Of the tissue's intensity. In MR, fluid and vessels are under the first, and flow changes their signal at random.
_DARK, _SOLID, _FAT = 0.7, 0.85, 1.6
# Of the tissue's intensity, summed over a faint spot's voxels.
_LEAST_TOTAL = 1.4
# Of the grid's longest side: the side of a cube that is too large to be such an artefact.
_LARGEST_ARTEFACT = 0.07
_LEAST_SWELLING = np.log(1.3)


class Spot(NamedTuple):
    """`inside` marks it in a box of the halfway grid. `scores` are how far the box's voxels stand out."""

    label: int
    box: Box
    inside: Marks
    scores: Singles


class Search:
    """The body's surface is left out: skin moves, and masks differ. So are sliding surfaces, and what is `known`.

    Where a changed lesion has `disturbed` the field, fine detail does not match.
    """

    def __init__(self, alignment: Alignment, compared: Compared, known: Marks, disturbed: Marks) -> None:
        self._alignment, self._compared, self._grid = alignment, compared, alignment.halfway.grid
        self._size_mm = float(self._grid.extent_mm[long_axes(self._grid)].max())
        self._is_ct = alignment.visits[0].is_calibrated
        self._searched = (self._blurred(alignment.body & compared.seen, _RIM) > 0.93) & ~known & ~self._is_sliding()
        self._calm = ~disturbed[0]
        self._mean, self._difference = (self._blurred(own, _SMOOTHING) for own in (compared.mean, compared.difference))

    def clear_spots(self) -> Iterator[Spot]:
        """What is new or gone, brighter or darker, beyond what noise and a slip at an edge explain."""
        deviation = np.sqrt(self._blurred(self._compared.variance, _SMOOTHING))
        scores, difference = self._standardised(self._difference / deviation, self._searched), self._difference[0]
        least: float | Singles = _LEAST_CONTRAST * self._tissue
        if self._is_ct:
            least = np.where(self._calm, np.where(self._mean[0] < _LUNG, _LEAST_LUNG_CONTRAST, _LEAST_CT_CONTRAST), 1)
        for sign in (1, -1):
            signed = sign * scores
            for box, inside in _clusters(signed > _EDGE, seeds := (signed > _PEAK) & (sign * difference > least)):
                if not (inside & seeds[box] & self._beyond_a_slip(box, sign)).any():
                    continue
                around = scipy.ndimage.binary_dilation(inside, iterations=2) & ~inside
                change, mean = sign * difference[box], self._mean[0][box]
                inside &= change > 0.3 * middle(change[inside], 0.9)
                level, step = middle(mean[inside]), middle(change[inside]) / 2
                surroundings = middle(mean[around]) if around.any() else level
                # The visit in which it stands out from its surroundings is the one that has it.
                is_bright = level > surroundings
                without = level - step if is_bright else level + step
                if not is_bright and around.any():
                    without = min(without, middle((mean - change / 2)[around], 0.15))
                if not self._may_be_flow(min(without, surroundings), inside):
                    yield Spot(NEW if is_bright == (sign > 0) else GONE, box, inside, signed[box])

    def faint_spots(self) -> Iterator[Spot]:
        """In MR, less evidence is needed where deep tissue is abnormally bright in one visit, as most lesions are."""
        if self._is_ct:
            return
        mean, solid = self._mean, self._searched & (self._mean > _SOLID * self._tissue)
        share = self._widely(solid, _SURROUNDINGS) + 0.01
        limit = 2 * spread(self._difference[solid][::5])
        drift = self._widely(self._difference.clip(-limit, limit) * solid, _SURROUNDINGS) / share
        difference, usual = self._difference - drift, self._widely(mean * solid, _SURROUNDINGS) / share
        half = abs(difference) / 2
        brightness = (((mean + half) / (usual + 1e-3) - 0.95) / 0.2).clip(0, 1.3)
        depth = ((self._widely(mean > 0.6 * self._tissue, _SURROUNDINGS) - 0.6) / 0.25).clip(0.3, 1)
        scores = self._standardised(difference, solid) * (brightness * depth * (mean - half > _DARK * self._tissue))[0]
        is_large = ((2 * half > _LEAST_CONTRAST * usual) & (mean - half < _FAT * self._tissue))[0]
        for sign, label in ((1, NEW), (-1, GONE)):
            signed = sign * scores
            for box, inside in _clusters(signed > _FAINT_EDGE, (signed > _FAINT_PEAK) & is_large):
                inside &= half[0][box] > 0.2 * middle(half[0][box][inside], 0.9)
                # A difference in sharpness only moves intensity to the neighbours.
                own, near = sign * difference[0][box], scipy.ndimage.binary_dilation(inside, iterations=2)
                if (total := own[inside].sum()) > _LEAST_TOTAL * self._tissue and own[near].sum() > 0.7 * total:
                    yield Spot(label, box, inside, signed[box])

    def swellings(self, log_growth: Singles) -> Iterator[Spot]:
        """What has grown or shrunk against its surroundings."""
        log_growth = self._blurred(log_growth, 2.5 * _SMOOTHING)
        swelling = log_growth - self._widely(log_growth, 2 * _NEIGHBOURHOOD)
        scores = self._standardised(swelling, self._searched)
        # A lung swells unevenly with each breath, and what a lesion gains, its surroundings seem to lose.
        may_swell = (self._widely(~self._calm[None], _RIM)[0] < 0.02) & ~(self._is_ct & (self._mean[0] < _LUNG))
        for sign, label in ((1, GROWN), (-1, SHRUNK)):
            size, signed = np.minimum(sign * swelling[0], sign * log_growth[0]), sign * scores
            marks, seeds = (size > _LEAST_SWELLING / 2) & (signed > _EDGE), (size > _LEAST_SWELLING) & may_swell
            for box, inside in _clusters(marks, seeds & (signed > _SWELLING_PEAK)):
                yield Spot(label, box, inside, signed[box])

    @cached_property
    def _tissue(self) -> float:
        return middle(self._mean[self._searched][::9], 0.6) if self._searched.any() else 1.0

    def _beyond_a_slip(self, box: Box, sign: int) -> Marks:
        """Where one visit has a value far from any that the other has nearby."""
        half = sign * self._difference[0][box] / 2
        sides = 2 * np.ceil(_SLIP * self._size_mm / self._grid.spacing_mm[::-1]).astype(int) + 1
        is_beyond = np.zeros(half.shape, bool)
        for mean in (self._mean[0][box], -self._mean[0][box]):
            most, least = (
                own(mean - half, sides) for own in (scipy.ndimage.maximum_filter, scipy.ndimage.minimum_filter)
            )
            is_beyond |= mean + half - most > np.maximum(0.5 * (most - least), half)
        return is_beyond

    def _is_sliding(self) -> Marks:
        """Along a surface where organs slide, a smooth field always leaves some mismatch."""
        halfway = self._alignment.halfway
        sigma_mm = _SURROUNDINGS * self._size_mm
        steps = 2 * (halfway.vectors - widely_blurred(halfway.vectors, halfway.nodes, sigma_mm))
        unrest = widely_blurred((steps * steps).sum(axis=0, keepdims=True), halfway.nodes, sigma_mm)
        return blurred(unrest, halfway.nodes, 0, self._grid) > (_SLIDING * self._size_mm) ** 2

    def _may_be_flow(self, background: float, inside: Marks) -> bool:
        sides = self._grid.spacing_mm[long_axes(self._grid)] / (_LARGEST_ARTEFACT * self._size_mm)
        return not self._is_ct and background < _DARK * self._tissue and inside.sum() * sides.prod() < 1

    def _standardised(self, values: Singles, usual: Marks) -> Singles:
        """Over their spread where it is `usual`, or over that of the neighbourhood, where all of it is restless."""
        scores = values * self._searched / np.float32(max(spread(values[usual][::5]), 1e-3))
        calm = usual & (abs(scores) < 2 * _PEAK)
        local = self._widely(np.minimum(scores * scores, _EDGE**2) * calm, _NEIGHBOURHOOD)
        return (scores / np.sqrt(np.maximum(local / (self._widely(calm, _NEIGHBOURHOOD) + 1e-3), 1)))[0]

    def _blurred(self, stack: np.ndarray, share: float) -> Singles:
        return blurred(stack, self._grid, share * self._size_mm)

    def _widely(self, stack: np.ndarray, share: float) -> Singles:
        return widely_blurred(stack, self._grid, share * self._size_mm)


def _clusters(marks: Marks, seeds: Marks) -> Iterator[tuple[Box, Marks]]:
    """The connected marks that hold a seed, each in a box with a margin."""
    if not (seeds := seeds & marks).any():
        return
    numbers = scipy.ndimage.label(marks)[0]
    boxes = scipy.ndimage.find_objects(numbers)
    for number in np.unique(numbers[seeds]):
        box = tuple(slice(max(part.start - 3, 0), part.stop + 3) for part in boxes[number - 1])
        yield box, numbers[box] == number
