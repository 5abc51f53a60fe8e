"""The dose that a course accumulates on the planning CT. It holds sums alone, however many fractions there are."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from corelib.geometry import Grid, Volume
from corelib.geometry.field import displaced
from corelib.geometry.structures import Structure
from corelib.quality.dose import DoseSamples, dose_samples
from corelib.radiotherapy.delivery import Delivery, dose_on, doses_at
from corelib.radiotherapy.dose_bands import DoseDraws
from corelib.radiotherapy.fractions import Floats, FractionSums, TotalDose

# A clinic has dozens of structures, and each point keeps several sums.
_SAMPLES, _MOST_SAMPLES = 2e5, 1_000_000

_log = logging.getLogger(__name__)


class Covered(NamedTuple):
    """The parts of a structure that one fraction's scan shows, and in which its dose is known."""

    by_scan: float
    by_dose: float


class Totals(NamedTuple):
    """At some points. `planned` is for as many fractions as were delivered, and None without a plan."""

    delivered: TotalDose
    planned: TotalDose | None
    earlier: TotalDose | None

    def with_earlier(self, dose: TotalDose) -> TotalDose:
        return dose + self.earlier if self.earlier else dose


class CourseSums:
    """Earlier courses are kept apart, since nothing can stand in for their dose."""

    def __init__(self, shape: tuple[int, ...], *, has_earlier: bool) -> None:
        self.parts = [FractionSums(shape) for _ in range(1 + has_earlier)]

    def add(self, each: Floats, delivery: Delivery) -> None:
        self.parts[delivery.is_earlier].add(each, delivery.fractions)

    def totals(self, counts: Sequence[int], planned: Floats | None) -> Totals:
        """`counts` are the fractions of this course and of earlier ones."""
        earlier = self.parts[1].total(counts[1]) if counts[1] else None
        if earlier:
            for values in (earlier.physical, earlier.squares):
                values[self.parts[1].covering < counts[1]] = np.nan
        scaled = None if planned is None else TotalDose.of(planned, counts[0])
        return Totals(self.parts[0].total(counts[0], planned), scaled, earlier)


class StructureCourse:
    def __init__(self, structure: Structure, samples: DoseSamples, *, bands: bool, has_earlier: bool) -> None:
        self.structure, self.samples, self.draws = structure, samples, DoseDraws(samples) if bands else None
        self.sums = CourseSums(samples.shares.shape, has_earlier=has_earlier)
        self.drawn_sums = CourseSums(self.draws.shape if self.draws else (0,), has_earlier=has_earlier)

    def add(self, delivery: Delivery) -> Covered:
        moved = displaced(delivery.field, self.samples.points_mm)
        self.sums.add(doses := doses_at(delivery.known_dose, moved), delivery)
        if self.draws:
            drawn = doses_at(delivery.known_dose, self.draws.moved(delivery.field, delivery.errors))
            # Whether a dose covers a point is for the field to say, and not for a draw.
            self.drawn_sums.add(np.where(np.isfinite(drawn + drawn[:, :1]), drawn, drawn[:, :1]), delivery)
        return Covered(self.samples.share_of(delivery.shows(moved)), self.samples.share_of(np.isfinite(doses)))


class CourseDose:
    """`planned` is one fraction of the plan."""

    def __init__(
        self, grid: Grid, structures: Sequence[Structure], planned: Volume | None, *, bands: bool, has_earlier: bool
    ) -> None:
        self.grid, self.planned, self.counts = grid, planned, np.zeros(2, int)
        self.sums = CourseSums(grid.shape, has_earlier=has_earlier)
        self.structures = [
            StructureCourse(structure, samples, bands=bands, has_earlier=has_earlier)
            for structure, samples in _sampled(structures, grid)
        ]

    def add(self, delivery: Delivery, mapped: Floats) -> list[Covered]:
        """`mapped` is its known dose on the grid."""
        self.sums.add(mapped, delivery)
        self.counts[int(delivery.is_earlier)] += delivery.fractions
        return [own.add(delivery) for own in self.structures]

    def on_grid(self) -> Totals:
        return self.sums.totals(self.counts.tolist(), dose_on(self.planned, self.grid) if self.planned else None)

    def at(self, sums: CourseSums, points_mm: np.ndarray) -> Totals:
        return sums.totals(self.counts.tolist(), doses_at(self.planned, points_mm) if self.planned else None)

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that adding changes."""
        every = [self.sums, *(sums for own in self.structures for sums in (own.sums, own.drawn_sums))]
        return [self.counts, *(part.values for sums in every for part in sums.parts)]


def _sampled(structures: Sequence[Structure], grid: Grid) -> Iterator[tuple[Structure, DoseSamples]]:
    for structure in structures:
        if samples := dose_samples(structure, grid, _SAMPLES):
            chance = np.random.default_rng(0).random(len(samples.shares), np.float32)
            yield structure, samples.part(chance < _MOST_SAMPLES / len(chance))
        elif structure.points_mm is None:
            _log.warning("%r has no volume in the planning CT, and is left out.", structure.name)
