"""One structure's dose-volume histogram in one dose, as Python's users get it."""

import logging
from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles, read_only
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import Structure
from corelib.quality.dose import DoseVolume, dose_samples, dose_volume
from corelib.radiotherapy.course_scores import LEAST_KNOWN, is_of_hottest_part
from corelib.settings.checking import checked
from corelib.settings.dose_figures import PLAIN_FIGURES, dose_figure_named

_LEVELS = 501

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DVH:
    """A cumulative dose-volume histogram: `volume_percent` of the structure receives at least `dose_gy`.

    It is of the `covered_percent` of the structure whose dose is known. Under 95 %, the curve is NaN, and only the
    figures of the hottest part are given: max, Dcc and Vcc.
    """

    name: str
    volume_ml: float
    covered_percent: float
    dose_gy: Doubles
    volume_percent: Doubles
    _sorted: DoseVolume | None

    @checked
    def figure(self, name: str) -> float:
        """In Gy: "mean", "min", "max", "D95" or "D2cc". In percent: "V20", for 20 Gy. In millilitres: "V20cc"."""
        key = name.strip().lower().removeprefix("d")
        key = key if key in PLAIN_FIGURES else dose_figure_named(name).name
        if not (self._sorted and (self._is_whole or is_of_hottest_part(key))):
            raise ChronoRegError(f"The dose covers {self.covered_percent:.0f} % of {self.name!r}, so it has no {name}.")
        covered_ml = self.volume_ml * self.covered_percent / 100
        if (value := self._sorted.figure(key, covered_ml)) is None:
            raise ChronoRegError(f"{self.name!r} has only {covered_ml:.3g} ml, so it has no {name}.")
        return value

    def __repr__(self) -> str:
        parts = [f"{self.volume_ml:.1f} ml"]
        parts += [f"{self.covered_percent:.1f} % covered"] * (self.covered_percent < 99.95)
        parts += [f"{name} {self.figure(name):.4g} Gy" for name in ("D95", "mean", "D2") if self._is_whole]
        return f"DVH({self.name}: {', '.join(parts)})"

    @property
    def _is_whole(self) -> bool:
        return self.covered_percent >= 100 * LEAST_KNOWN


def histogram_of(name: str, structure: Structure, image: Grid, dose: Volume) -> DVH | None:
    """None where the structure has no volume."""
    if not (samples := dose_samples(structure, structure.coverage.grid if structure.coverage else image)):
        if structure.points_mm is None:
            _log.warning("%r has no volume, and is left out.", name)
        return None
    grid = grid_in_3d(dose.grid)
    doses = values_at_points(dose.array.reshape(1, *grid.shape), grid, samples.points_mm, outside=np.nan)[0]
    is_known = np.isfinite(doses)
    share = samples.share_of(is_known)
    if share < 1 - 1e-6:
        _log.warning("The dose does not cover %.1f %% of %r, which is left out of its DVH.", 100 * (1 - share), name)
    found = dose_volume(samples.part(is_known), doses[is_known]) if share else None
    levels = np.linspace(0, 1.002 * float(dose.array.max(initial=0, where=np.isfinite(dose.array))), _LEVELS)
    curve = found.percent_receiving(levels) if found and share >= LEAST_KNOWN else np.full(_LEVELS, np.nan)
    return DVH(
        name=name,
        volume_ml=structure.millilitres,
        covered_percent=100 * share,
        dose_gy=read_only(levels),
        volume_percent=read_only(curve),
        _sorted=found,
    )
