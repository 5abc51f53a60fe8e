"""The dose in a structure, from points that lie closer than the voxels of the image or of the dose."""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.sampling import parts_for, repeated, step_for, subdivided
from corelib.geometry.structures import Structure
from corelib.settings.dose_figures import PLAIN_FIGURES, dose_figure_named

_SAMPLES, _MOST_PARTS = 1e6, 16
_COARSEST_MM = 2.5
_FULL = 0.99


@dataclass(frozen=True)
class DoseSamples:
    """Points of a structure, and the part of its volume that each stands for.

    Those on its surface stand for none, but often have its least and largest dose. Only `is_within` points count for
    those: the others are of voxels that are partly outside.
    """

    points_mm: np.ndarray
    shares: np.ndarray
    is_within: np.ndarray

    def share_of(self, chosen: np.ndarray) -> float:
        return float(self.shares[chosen].sum(dtype=float) / self.shares.sum(dtype=float))

    def part(self, chosen: np.ndarray) -> "DoseSamples":
        return DoseSamples(self.points_mm[chosen], self.shares[chosen], self.is_within[chosen])


def dose_samples(structure: Structure, image: Grid, samples: float = _SAMPLES) -> DoseSamples | None:
    """None where the structure has no volume in the image."""
    if not (coverage := structure.coverage):
        return None
    grid = coverage.grid
    parts = parts_for(grid, min(step_for(grid, samples), _COARSEST_MM), _MOST_PARTS)
    values, fine = repeated(coverage.array, parts), subdivided(grid, parts)
    inner, weights = fine.to_world(np.argwhere(values > 0)[:, ::-1]), values[values > 0]
    # A small structure may fill no voxel by half.
    level = float(values.max()) / 2
    slices = 1, 1, parts[2]
    surface = subdivided(grid, slices).to_world(_surface(repeated(coverage.array, slices), level))
    points, kept = np.vstack([inner, surface]).astype(np.float32), image.contains(inner)
    if not kept.any():
        return None
    shares = np.pad(weights * kept, (0, len(surface)))
    is_within = np.append(weights >= _FULL * 2 * level, np.ones(len(surface), bool))
    chosen = np.append(kept, image.contains(surface))
    return DoseSamples(points[chosen], shares[chosen] / shares.sum(dtype=float), is_within[chosen])


def _surface(values: np.ndarray, level: float) -> Doubles:
    """As x, y and z indices: where the values pass the level between two voxels. Rims lie on both faces of a slice."""
    found = []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        padded = np.pad(values, np.transpose([step, step]))
        before = np.argwhere(np.diff(padded >= level, axis=axis))
        low, high = padded[*before.T], padded[*(before + step).T]
        places = before + np.outer((level - low) / (high - low) - 1, step)
        found += [places + np.array([side, 0, 0]) for side in (-0.499, 0.499)] if axis else [places]
    return np.vstack(found)[:, ::-1]


@dataclass(frozen=True)
class DoseVolume:
    """The structure's points by falling dose, and the part of its volume that each one and those before it fill."""

    doses: Doubles
    shares: Doubles

    @property
    def least(self) -> float:
        return float(self.doses[-1])

    @property
    def largest(self) -> float:
        return float(self.doses[0])

    def dose_to(self, percent: float) -> float:
        """The least dose in the hottest `percent` of the volume: D95 for 95."""
        return float(self.doses_to(np.array(percent)))

    def doses_to(self, percents: Doubles) -> Doubles:
        return self.doses[np.minimum(np.searchsorted(self.shares, percents / 100 - 1e-12), len(self.doses) - 1)]

    def percent_receiving(self, levels: Doubles) -> Doubles:
        """The cumulative dose-volume histogram."""
        return 100 * np.append(0, self.shares)[np.searchsorted(-self.doses, -levels, side="right")]

    @property
    def mean(self) -> float:
        return float((self.doses * np.diff(self.shares, prepend=0)).sum())

    def figure(self, name: str, millilitres: float) -> float | None:
        """One such as mean, D95, D2cc or V20, of a structure of that volume. None for a Dcc of more than that."""
        if name in PLAIN_FIGURES:
            return {"mean": self.mean, "min": self.least, "max": self.largest}[name]
        is_dose, value, in_ml = dose_figure_named(name)
        scale = millilitres / 100 if in_ml else 1.0
        if not is_dose:
            return float(self.percent_receiving(np.array([value]))[0]) * scale
        return self.dose_to(value / scale) if value <= 100 * scale else None

    def figures(self) -> dict[str, float]:
        return {
            "mean": self.mean,
            "min": self.least,
            "d95": self.dose_to(95),
            "d2": self.dose_to(2),
            "max": self.largest,
        }


def dose_volume(samples: DoseSamples, doses: np.ndarray) -> DoseVolume:
    """`doses` are those at the points."""
    within = doses[samples.is_within] if samples.is_within.any() else doses
    order = np.argsort(-doses)
    filled = samples.shares[order].cumsum(dtype=float)
    return DoseVolume(doses[order].clip(within.min(), within.max()).astype(float), filled / filled[-1])
