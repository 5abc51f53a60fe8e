"""The dose that a structure accumulates through several fields."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.field import displaced
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import Structure
from corelib.quality.dose import DoseSamples, dose_samples, dose_volume

_log = logging.getLogger(__name__)


@dataclass
class StructureDose:
    """A structure's points, the dose that they have received so far, and whether every dose has reached them."""

    structure: Structure
    samples: DoseSamples

    def __post_init__(self) -> None:
        self.doses = np.zeros(len(self.samples.shares), np.float32)
        self.is_reached = np.ones(len(self.samples.shares), bool)

    def add(self, dose: Volume, field: DisplacementField, weight: float) -> None:
        moved = displaced(field, self.samples.points_mm)
        values = values_at_points(dose.array[None], dose.grid, moved, outside=np.nan)[0]
        self.is_reached &= np.isfinite(values)
        self.doses += np.float32(weight) * np.nan_to_num(values)

    def measured(self, levels: np.ndarray) -> tuple[Structure, dict[str, Any], np.ndarray]:
        structure, histogram = self.structure, dose_volume(self.samples, self.doses)
        beyond = self.samples.shares[~self.is_reached].sum()
        if beyond > 0.005 or not self.is_reached[self.samples.is_within].all():
            part = f"{100 * beyond:.1f} %" if beyond >= 0.001 else "The rim"
            _log.warning("%s of %r lies beyond a dose's grid, where the dose counts as 0.", part, structure.name)
        summary = {
            "name": structure.name,
            "volume_ml": structure.millilitres,
            "mean": histogram.mean,
            "min": histogram.least,
        }
        summary |= {"d95": histogram.dose_to(95), "d2": histogram.dose_to(2), "max": histogram.largest}
        return structure, summary, histogram.percent_receiving(levels)


def structure_doses(structures: Sequence[Structure], grid: Grid) -> Iterator[StructureDose]:
    for structure in structures:
        if samples := dose_samples(structure, grid):
            yield StructureDose(structure, samples)
        else:
            _log.warning("%r has no volume in the reference phase, and is left out.", structure.name)
