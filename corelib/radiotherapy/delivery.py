"""One fraction as it was delivered: where its scan shows the patient, and where its dose is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_from_affine
from corelib.geometry.sampling import values_at_points
from corelib.geometry.volume import adopt_volume, resampled
from corelib.preprocessing.field_of_view import field_of_view
from corelib.radiotherapy.dose_bands import FieldErrors
from corelib.radiotherapy.fractions import Floats

# Scanners pad with values from here down.
_PADDING_HU = -1900


def scan_view(scan: Volume) -> Volume:
    """1 where it shows anything: not beyond a round field of view, nor in padding."""
    inside = field_of_view(scan)
    shown = np.isfinite(scan.array) & (scan.array > _PADDING_HU) & (True if inside is None else inside)
    return adopt_volume(shown.astype(np.uint8), scan.grid)


def placed(dose: Volume, matrix: Doubles) -> Volume:
    """The same dose cloud, moved with the patient's couch."""
    return adopt_volume(dose.array, grid_from_affine(dose.grid.shape, matrix @ dose.grid.index_to_world))


def doses_at(dose: Volume, points_mm: np.ndarray) -> Floats:
    return values_at_points(dose.array[None], dose.grid, points_mm, outside=np.nan)[0]


def dose_on(dose: Volume, grid: Grid) -> Floats:
    return resampled(dose, grid, outside=np.nan).array


@dataclass(frozen=True)
class Delivery:
    """`field` leads from the planning CT to the day's scan, in whose frame `view` and one fraction's `dose` lie."""

    field: DisplacementField
    view: Volume
    dose: Volume
    fractions: int = 1
    is_earlier: bool = False
    errors: FieldErrors | None = None
    is_planned: bool = False
    """The dose is the plan's, and was not computed on this scan."""

    @cached_property
    def known_dose(self) -> Volume:
        """NaN where it is 0 only because the scan that it was computed on ends."""
        if self.is_planned:
            return self.dose
        is_unseen = resampled(self.view, self.dose.grid, outside=0.0).array < 0.5
        return adopt_volume(
            np.where(is_unseen & (self.dose.array == 0), np.float32(np.nan), self.dose.array), self.dose.grid
        )

    def shows(self, daily_points_mm: np.ndarray) -> np.ndarray:
        return values_at_points(self._view, self.view.grid, daily_points_mm, outside=0.0)[0] > 0.5

    @cached_property
    def _view(self) -> Floats:
        return self.view.array[None].astype(np.float32)
