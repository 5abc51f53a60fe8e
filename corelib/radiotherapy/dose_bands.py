"""How far a structure's accumulated dose may be off, from fields that are as likely as the registered ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import displaced
from corelib.geometry.sampling import values_at_points
from corelib.quality.dose import DoseSamples, DoseVolume, dose_volume

_DRAWS = 200
_WAVES = 192
_PERCENTS = np.linspace(0, 100, 401)
_INNER_POINTS, _SURFACE_POINTS = 2500, 500
# Gaussian correlations of these widths are mixed. Neighbouring errors differ, but a whole organ may lag too.
_LENGTHS_MM = 10.0, 40.0
# Of the variance. Phases and fractions are registered to one reference, and tend to miss the same motion.
_SHARED = 0.8
# Of Student's distribution, whose tails are heavier than a Gaussian's.
_FREEDOM = 6


@dataclass(frozen=True)
class FieldErrors:
    """Draws of one field's error. At any point, 95 % of them are shorter than `radius` there.

    Each is a sum of waves, so it needs no grid, and is the same for every structure. `number` tells the fields apart.
    """

    radius: Volume
    number: int

    def at(self, points_mm: np.ndarray) -> NDArray[np.float32]:
        """Of the shape (points, draws, 3). The second half of the draws mirrors the first."""
        random, half = np.random.default_rng(0), _DRAWS // 2
        lengths_mm = np.geomspace(*_LENGTHS_MM, _WAVES)
        angles = (points_mm @ (random.normal(size=(3, _WAVES)) / lengths_mm)).astype(np.float32)
        shared, own = (
            source.normal(size=(2 * _WAVES, half, 3)) for source in (random, np.random.default_rng([1, self.number]))
        )
        scales = np.sqrt(_FREEDOM / special.chdtri(_FREEDOM, (np.arange(half) + 0.5) / half))
        scales /= np.sqrt(3 * special.fdtri(3, _FREEDOM, 0.95) * _WAVES)
        weights = (np.sqrt(_SHARED) * shared + np.sqrt(1 - _SHARED) * own) * scales[:, None]
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        waves *= values_at_points(self.radius.array[None], self.radius.grid, points_mm).T
        errors = (waves @ weights.reshape(2 * _WAVES, -1).astype(np.float32)).reshape(-1, half, 3)
        return np.concatenate([errors, -errors], axis=1)


class DoseDraws:
    """What some of a structure's points have received so far: through the fields, and through each draw of them."""

    def __init__(self, samples: DoseSamples) -> None:
        random, surface = np.random.default_rng(0), np.flatnonzero(samples.shares == 0)
        steps = (np.arange(_INNER_POINTS) + random.random(_INNER_POINTS)) / _INNER_POINTS
        filling = samples.shares.cumsum(dtype=float)
        inner = filling.searchsorted(steps * filling[-1])
        chosen = np.append(inner, random.permutation(surface)[:_SURFACE_POINTS])
        shares = (np.arange(len(chosen)) < len(inner)) / len(inner)
        self.samples = DoseSamples(samples.points_mm[chosen], shares, samples.is_within[chosen])
        self.shape = len(chosen), 1 + _DRAWS
        self._doses = np.zeros(self.shape, np.float32)

    def moved(self, field: DisplacementField, errors: FieldErrors | None) -> np.ndarray:
        """For each point: where the field takes it, and then each draw. Without `errors`, the field is exact."""
        moved = displaced(field, self.samples.points_mm)[:, None]
        return np.concatenate([moved, moved + errors.at(self.samples.points_mm)], axis=1) if errors else moved

    def add(self, dose: Volume, field: DisplacementField, weight: float, errors: FieldErrors | None) -> None:
        doses = values_at_points(dose.array[None], dose.grid, self.moved(field, errors), outside=0.0)[0]
        self._doses += np.float32(weight) * doses

    def intervals(self, histogram: DoseVolume, levels: Doubles) -> tuple[dict[str, float], Doubles]:
        return intervals(self.samples, self._doses, histogram, levels)


def intervals(
    samples: DoseSamples,
    doses: np.ndarray,
    histogram: DoseVolume,
    levels: Doubles,
    figures: Callable[[DoseVolume], dict[str, float]] = DoseVolume.figures,
) -> tuple[dict[str, float], Doubles]:
    """The ends of each figure's interval, and the lower and upper DVH.

    `histogram` is of all the structure's points. The `doses` of its few `samples` tell only how much it changes.
    """

    def measures(own: DoseVolume) -> Doubles:
        return np.append(own.doses_to(_PERCENTS), list(figures(own).values()))

    plain, *drawn = (measures(dose_volume(samples, column)) for column in doses.T)
    # Draws mostly spoil a target's dose. But the registered field has errors too, so the truth may be better.
    reach = abs(np.quantile(np.subtract(drawn, plain), (0.025, 0.975), axis=0)).max(axis=0)
    # No figure can pass what it would be if every point had the least, or the largest, dose that any met.
    extremes = min(histogram.least, doses.min()), max(histogram.largest, doses.max())
    limits = (measures(DoseVolume(np.array([extreme], float), np.ones(1))) for extreme in extremes)
    low, high = (measures(histogram) + np.array([-reach, reach])).clip(*limits)
    named = {
        f"{name}_{end}": float(values[place])
        for place, name in enumerate(figures(histogram), len(_PERCENTS))
        for end, values in (("low", low), ("high", high))
    }
    rising = np.minimum.accumulate(low[: len(_PERCENTS)])[::-1], np.maximum.accumulate(high[len(_PERCENTS) - 1 :: -1])
    lower, upper = (np.interp(levels, ends, _PERCENTS[::-1]) for ends in rising)
    curve = histogram.percent_receiving(levels)
    return named, np.array([np.minimum(lower, curve), np.maximum(upper, curve)])
