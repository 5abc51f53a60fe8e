"""How well a field matches the images, window by window over the tissue."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.field import displaced, field_on
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.kernels import cpu_kernels
from corelib.quality.local_correlation import local_correlation
from corelib.registration.qa.measuring import TISSUE, Previews

Marks = NDArray[np.bool_]
Singles = NDArray[np.float32]

_FLOOR = 0.004
# In voxels of the previews.
_WINDOW_SIGMA = 2.0
_MOST_SAMPLES = 3000
# A window shows anatomy if it deviates by so many times what a typical one leaves unexplained.
_ABOVE_NOISE = 2.0
# Of r squared, the part by which windows that rise together outweigh those that are opposed.
_LEAST_ALIKE = 0.97
_UNRELATED_R, _CLOSE_R = 0.5, 0.95


class Windows:
    """Gaussian windows on a lattice over the fixed image's tissue, within its mask. Arrays have a row for each.

    `some` picks enough of them for a median.
    """

    def __init__(self, previews: Previews) -> None:
        self.previews, self.axes = previews, long_axes(previews.grid)
        self.sigma_mm = _WINDOW_SIGMA * float(min(previews.grid.spacing_mm[self.axes], default=1))
        self.grid = coarsened(previews.grid, self.sigma_mm)
        self.fixed = np.where(previews.inside, previews.fixed, np.float32(np.nan))
        shares = self._shares(self.fixed > TISSUE)
        # A thin mask fills no window.
        self._chosen = shares > shares.max() / 2
        self.points_mm = self.grid.to_world(np.argwhere(self._chosen)[:, ::-1])
        self.some = np.sort(np.random.default_rng(0).permutation(len(self.points_mm))[:_MOST_SAMPLES])

    def fit(self, field: DisplacementField, warped: Singles | None = None) -> "Fit":
        """`warped` is the moving preview under that 3D field, if it is at hand."""
        grid = self.previews.grid
        if warped is None:
            warped = field_on(field, grid).warp(self.previews.moving, outside=np.nan, labels=False).array
        local = local_correlation(cpu_kernels(), self.fixed[None], warped[None], grid, self.sigma_mm, _FLOOR)
        seen = self._shares(np.isfinite(warped))[self._chosen] > 0.5
        return Fit(self, field, seen, local.r[0, self._chosen].clip(-1, 1), local.deviations[:, self._chosen])

    def peak(self, values: np.ndarray) -> tuple[float, np.intp]:
        """The highest mean over a few windows' width, and its window. What is not tissue counts as 0."""
        spread = np.zeros((1, *self.grid.shape), np.float32)
        spread[0, self._chosen] = values
        pooled = filtered(cpu_kernels(), spread, blurring_bands(self.grid, self.grid, 2 * self.sigma_mm))[
            0, self._chosen
        ]
        return float(pooled.max()), pooled.argmax()

    def place(self, window: np.intp) -> str:
        """A 2D image has no z."""
        point = self.points_mm[window]
        point = point if self.axes[2] or point[2] else point[:2]
        return f"({', '.join(str(round(value)) for value in point)}) mm"

    def _shares(self, marks: Marks) -> Singles:
        bands = blurring_bands(self.previews.grid, self.grid, self.sigma_mm / 2)
        return filtered(cpu_kernels(), marks[None].astype(np.float32), bands)[0]


@dataclass(frozen=True)
class Fit:
    """Pearson's r in each window, and both images' deviations. A window is `seen` if it lies in the moving image."""

    windows: Windows
    field: DisplacementField
    seen: Marks
    r: Singles
    deviations: Singles

    @cached_property
    def mapped_mm(self) -> Doubles:
        return displaced(self.field, self.windows.points_mm)

    @cached_property
    def _telling(self) -> Singles:
        """The r of the more varied half of the windows. The others may hold only noise."""
        deviations = self.deviations[0, self.seen]
        return self.r[self.seen][deviations >= np.median(deviations)] if self.seen.any() else np.zeros(1, np.float32)

    @cached_property
    def score(self) -> float:
        """The part of their detail that the images share, whatever the contrasts: under 0.1 by chance."""
        return float(np.square(self._telling).mean())

    @property
    def unmatched_share(self) -> float:
        """Where a good part matches as only one person's scans can, the part with as much detail that does not."""
        r = abs(self._telling)
        return float((r < _UNRELATED_R).mean()) if np.percentile(r, 75) > _CLOSE_R else 0.0

    @property
    def is_one_contrast(self) -> bool:
        return bool((self._telling * abs(self._telling)).mean() > _LEAST_ALIKE * self.score)

    @property
    def shows_anatomy(self) -> Marks:
        """Where both images stand out from their noise."""
        noise = np.median((self.deviations * np.sqrt(1 - self.r**2))[:, self.seen], axis=1, keepdims=True)
        return self.seen & (self.deviations > _ABOVE_NOISE * noise).all(axis=0)

    @cached_property
    def sampled(self) -> NDArray[np.intp]:
        """Some of the windows that are seen."""
        some = self.windows.some[self.seen[self.windows.some]]
        return some if len(some) else self.windows.some

    @cached_property
    def strain(self) -> float:
        """The median logarithm of the largest factor by which the field stretches or squeezes."""
        windows = self.windows
        points = windows.points_mm[self.sampled[::4], None]
        steps = windows.sigma_mm * windows.grid.direction.T[windows.axes]
        slopes = (displaced(self.field, points + steps) - displaced(self.field, points - steps)) / (
            2 * windows.sigma_mm
        )
        return float(np.median(abs(np.log(np.linalg.svd(slopes, compute_uv=False) + 1e-6)).max(axis=1)))

    @cached_property
    def pose(self) -> Doubles:
        """The rigid matrix that is nearest to the field."""
        points, mapped = self.windows.points_mm[self.sampled], self.mapped_mm[self.sampled]
        centre, across = points.mean(axis=0), self.windows.grid.direction[:, ~self.windows.axes]
        left, _, right = np.linalg.svd((mapped - mapped.mean(axis=0)).T @ (points - centre))
        turn = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        # A slice that is turned over would be mirrored.
        turn = np.eye(3) if (across * (turn @ across)).sum() < 0 else turn
        return affine(turn, mapped.mean(axis=0) - turn @ centre)

    def distances_mm(self, other: "Fit") -> Doubles:
        return np.linalg.norm(self.mapped_mm - other.mapped_mm, axis=1)

    def beats(self, other: "Fit") -> bool:
        """By more than a small difference in accuracy, or a flow's fitting of chance likeness, would explain."""
        return self.score - other.score > max(0.25 * min(other.score, 1 - other.score), 0.025)
