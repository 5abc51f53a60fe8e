"""What differs between two aligned visits though the anatomy does not: gain, shading, sharpness and noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.regridding import coarsened, long_axes
from corelib.tracking.stacks import Marks, Singles, bend, blurred, slope, spread

# Of the grid's longest side.
_SHADING = 0.11
# Of the window, and in voxels: no two scans agree better than this.
_LEAST_NOISE, _LEAST_SLIP = 0.004, 0.04
_OUTLIER, _SAMPLES = 3.0, 30_000


@dataclass(frozen=True)
class Compared:
    """Two visits on the halfway grid: their mean, and the later less the first, evened. Both are 0 unless `seen`.

    `variance` is what that difference has where nothing changed. It is `noise` squared, and more at edges.
    """

    mean: Singles
    difference: Singles
    variance: Singles
    seen: Marks
    noise: float

    def trust(self) -> Singles:
        """From 1 to 0, as the difference grows beyond chance."""
        excess = self.difference**2 / (_OUTLIER**2 * self.variance)
        return self.seen / (1 + excess * excess)


class Evening:
    """later - first = offset + gain * mean + a blur of the mean, where offset and gain vary slowly.

    Each comparison improves the fit, so that it settles together with the deformation.
    """

    def __init__(self, grid: Grid, body: Marks) -> None:
        self._grid, self._body, self._axes = grid, body, np.flatnonzero(long_axes(grid)).tolist()
        self._sigma_mm = _SHADING * grid.extent_mm[self._axes].max()
        self.coarse = coarsened(grid, self._sigma_mm / 3)
        self.offset_and_gain = np.zeros((2, *self.coarse.shape), np.float32)
        self._blurs = np.zeros(len(self._axes), np.float32)
        inside = np.flatnonzero(body)
        self._some = np.sort(np.random.default_rng(0).choice(inside, min(_SAMPLES, len(inside)), replace=False))

    def compared(self, first: Singles, later: Singles, ignored: Marks, rounds: int = 1) -> Compared:
        """`ignored` voxels are compared, but do not shape the fit."""
        mean, difference = (first + later) / 2, later - first
        bends = [bend(mean, axis) for axis in self._axes]
        edges: Any = sum(
            (slope(mean, self._grid, axis) * np.float32(self._grid.spacing_mm[axis])) ** 2 for axis in self._axes
        )
        seen = np.isfinite(edges + mean)
        for values in (mean, difference, edges, *bends):
            np.copyto(values, 0, where=~seen)
        used = seen & ~ignored
        some = self._some[used.ravel()[self._some]]
        difference -= self._explained(self.offset_and_gain, self._blurs, mean, bends)
        for _ in range(rounds):
            noise, variance = _variance(difference, edges, some)
            weights = Compared(mean, difference, variance, used, noise).trust() * (noise**2 / variance)
            blurs = self._fitted_blurs(difference, mean, bends, weights, some)
            shading = self._fitted_shading(difference, mean, weights)
            self._blurs += blurs
            self.offset_and_gain += shading
            difference -= self._explained(shading, blurs, mean, bends)
        difference *= seen
        noise, variance = _variance(difference, edges, some)
        return Compared(mean, difference, variance, seen, noise)

    def _explained(self, shading: Singles, blurs: Singles, mean: Singles, bends: list[Singles]) -> Singles:
        offset, gain = blurred(shading, self.coarse, 0, self._grid)
        total = gain * mean + offset
        for blur, values in zip(blurs, bends, strict=True):
            total += blur * values
        return total

    def _fitted_blurs(
        self, difference: Singles, mean: Singles, bends: list[Singles], weights: Singles, some: np.ndarray
    ) -> Singles:
        roots = np.sqrt(weights.ravel()[some]).astype(float)
        columns = np.transpose([*(values.ravel()[some] for values in (*bends, mean)), np.ones(len(some))])
        fit = np.linalg.lstsq(columns * roots[:, None], difference.ravel()[some] * roots, rcond=1e-6)[0]
        return fit[: len(bends)].astype(np.float32)

    def _fitted_shading(self, difference: Singles, mean: Singles, weights: Singles) -> Singles:
        """A straight line in each Gaussian window."""
        weighted, near = weights * mean, self._sigma_mm / 5
        products = weights, weighted, weighted * mean, weights * difference, weighted * difference
        sums = np.concatenate([blurred(values, self._grid, near, self.coarse) for values in products])
        count, x, xx, y, xy = blurred(sums, self.coarse, self._sigma_mm).astype(float)
        count, xx = count + 1e-4, xx + 1e-4 * (count + 0.1)
        gain = (count * xy - x * y) / (count * xx - x * x)
        return np.array([(y - gain * x) / count, gain], np.float32)


def _variance(difference: Singles, edges: Singles, some: np.ndarray) -> tuple[float, Singles]:
    """The noise shows in the flatter half of the voxels, and the slip between the visits in the steepest tenth."""
    if not len(some):
        return _LEAST_NOISE, _LEAST_NOISE**2 + edges
    sizes, steepness = difference.ravel()[some], edges.ravel()[some]
    middle, high = np.percentile(steepness, (50, 90))
    noise, is_steep = max(spread(sizes[steepness <= middle]), _LEAST_NOISE), steepness >= high
    slip = (spread(sizes[is_steep]) ** 2 - noise**2) / max(float(np.median(steepness[is_steep])), 1e-12)
    return noise, noise**2 + min(max(slip, _LEAST_SLIP**2), 1.0) * edges
