"""What a course's dose means for each structure: delivered against planned, as dose and as EQD2."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure
from corelib.quality.dose import DoseSamples, DoseVolume, dose_volume
from corelib.radiotherapy.course import CourseDose, StructureCourse, Totals
from corelib.radiotherapy.dose_bands import intervals
from corelib.radiotherapy.fractions import Floats, TotalDose

LEAST_KNOWN = 0.95
"""With less of its dose known, a structure has no DVH, and only the figures of its hottest part."""


class Curves(NamedTuple):
    """DVHs. `band` holds the true one at 95 %."""

    delivered: Doubles | None = None
    band: Doubles | None = None
    planned: Doubles | None = None


class Histograms(NamedTuple):
    levels: Doubles
    curves: list[tuple[Structure, Curves]]


@dataclass(frozen=True)
class Scored:
    """`figures` are named as d95, d95_low, d95_high, planned_d95 and earlier_d95."""

    figures: dict[str, float | None]
    curves: Curves


def alpha_beta_map(grid: Grid, default: float, own: Sequence[tuple[Structure, float]]) -> Floats:
    """Where structures overlap, the smaller decides, as a tumour within an organ should."""
    ratios = np.full(grid.shape, default, np.float32)
    for structure, ratio in sorted(own, key=lambda item: -item[0].millilitres):
        box, coverage = structure.in_box(grid)
        ratios[box][coverage >= 0.5] = ratio
    return ratios


class StructureScores:
    def __init__(self, course: CourseDose, own: StructureCourse, names: Sequence[str]) -> None:
        self._own, self._names = own, names
        self._totals = course.at(own.sums, own.samples.points_mm)
        self._drawn: Totals | None = None
        if own.draws:
            points = np.broadcast_to(own.draws.samples.points_mm[:, None], (*own.draws.shape, 3))
            self._drawn = course.at(own.drawn_sums, points)
        self._total = self._totals.with_earlier(self._totals.delivered)
        self.known = own.samples.share_of(np.isfinite(self._total.physical))
        """The part of it whose dose is known, or has a stand-in."""

    def largest(self, measure: Callable[[TotalDose], Floats]) -> float:
        """Delivered or planned."""
        doses = [self._total, *([self._totals.with_earlier(self._totals.planned)] if self._totals.planned else [])]
        return max(float(np.nan_to_num(measure(dose)).max()) for dose in doses)

    def scored(self, measure: Callable[[TotalDose], Floats], levels: Doubles) -> Scored:
        totals, figures = self._totals, dict[str, Any]()
        histogram, figures_of = self._histogram(measure(self._total))
        figures |= dict.fromkeys(self._names) | (figures_of(histogram) if histogram else {})
        curves = Curves(histogram.percent_receiving(levels) if histogram and self.known >= LEAST_KNOWN else None)
        if histogram and self._drawn and self._own.draws:
            drawn = measure(self._drawn.with_earlier(self._drawn.delivered))
            samples = self._own.draws.samples.part(is_known := np.isfinite(drawn[:, 0]))
            if samples.shares.any():
                ends, band = intervals(samples, drawn[is_known], histogram, levels, figures_of)
                figures |= ends
                curves = curves._replace(band=None if curves.delivered is None else band)
        others = {"planned": totals.planned and totals.with_earlier(totals.planned), "earlier": totals.earlier}
        for prefix, dose in others.items():
            histogram, figures_of = self._histogram(measure(dose)) if dose else (None, figures_of)
            found = figures_of(histogram) if histogram else {}
            figures |= {f"{prefix}_{name}": found.get(name) for name in self._names if dose}
            if histogram and prefix == "planned" and "mean" in found:
                curves = curves._replace(planned=histogram.percent_receiving(levels))
        return Scored(figures, curves)

    def _histogram(self, doses: Floats) -> tuple[DoseVolume | None, Callable[[DoseVolume], dict[str, float]]]:
        """Of the part whose dose is known; and what gives those of the figures that this part can."""
        share = self._own.samples.share_of(is_known := np.isfinite(doses))
        names = [name for name in self._names if share >= LEAST_KNOWN or is_of_hottest_part(name)]
        millilitres = share * self._own.structure.millilitres

        def figures_of(histogram: DoseVolume) -> dict[str, float]:
            found: Mapping[str, float | None] = {name: histogram.figure(name, millilitres) for name in names}
            return {name: value for name, value in found.items() if value is not None}

        samples: DoseSamples = self._own.samples.part(is_known)
        return dose_volume(samples, doses[is_known]) if share else None, figures_of


def is_of_hottest_part(name: str) -> bool:
    return name == "max" or name.endswith("cc")
