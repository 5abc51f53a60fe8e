"""The dose that a structure accumulates through several fields."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.field import displaced
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import Structure
from corelib.quality.dose import DoseSamples, dose_samples, dose_volume
from corelib.radiotherapy.dose_bands import DoseDraws, FieldErrors

_log = logging.getLogger(__name__)


class ScoredStructure(NamedTuple):
    """`curve` is its DVH, and `band` the lower and the upper curve that hold the true one at 95 %."""

    structure: Structure
    summary: dict[str, Any]
    curve: np.ndarray
    band: np.ndarray | None


@dataclass
class StructureDose:
    """A structure's points, the dose that they have received so far, and whether every dose has reached them."""

    structure: Structure
    samples: DoseSamples
    draws: DoseDraws | None = None

    def __post_init__(self) -> None:
        self.doses = np.zeros(len(self.samples.shares), np.float32)
        self.is_reached = np.ones(len(self.samples.shares), bool)

    def add(self, dose: Volume, field: DisplacementField, weight: float, errors: FieldErrors | None = None) -> None:
        if self.draws:
            self.draws.add(dose, field, weight, errors)
        moved = displaced(field, self.samples.points_mm)
        values = values_at_points(dose.array[None], dose.grid, moved, outside=np.nan)[0]
        self.is_reached &= np.isfinite(values)
        self.doses += np.float32(weight) * np.nan_to_num(values)

    def measured(self, levels: np.ndarray) -> ScoredStructure:
        structure, histogram = self.structure, dose_volume(self.samples, self.doses)
        beyond = self.samples.shares[~self.is_reached].sum()
        if beyond > 0.005 or not self.is_reached[self.samples.is_within].all():
            part = f"{100 * beyond:.1f} %" if beyond >= 0.001 else "The rim"
            _log.warning("%s of %r lies beyond a dose's grid, where the dose counts as 0.", part, structure.name)
        ends, band = self.draws.intervals(histogram, levels) if self.draws else ({}, None)
        summary = {"name": structure.name, "volume_ml": structure.millilitres, **histogram.figures(), **ends}
        return ScoredStructure(structure, summary, histogram.percent_receiving(levels), band)


def structure_doses(structures: Sequence[Structure], grid: Grid, *, bands: bool = False) -> Iterator[StructureDose]:
    for structure in structures:
        if samples := dose_samples(structure, grid):
            yield StructureDose(structure, samples, DoseDraws(samples) if bands else None)
        else:
            _log.warning("%r has no volume in the reference phase, and is left out.", structure.name)
