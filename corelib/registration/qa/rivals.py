"""Other answers, found quickly on small copies of the images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from corelib.alignment import find_start
from corelib.alignment.patches import Patches
from corelib.alignment.pyramid import Pyramid
from corelib.alignment.search import unheard
from corelib.errors import ChronoRegError
from corelib.flow import AlignedPair, SolverContext, dense_field
from corelib.flow.feature_flow import feature_flow
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.regridding import coarsened, long_axes
from corelib.geometry.sampling import step_for
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import silent
from corelib.registration.qa.matching import Fit, Windows
from corelib.settings.flow import FeatureParameters

_FLOW_VOXELS = 56**3
_QUICK = FeatureParameters(
    finest_scale_mm=3.5, descriptor_reach=2, node_spacing=3, warps=2, jacobian_blur=0, sliding_rounds=0
)
# Voxels along a side of the smaller image; the number of patches and their side; how many guesses go on.
_ROUNDS = ((13, 150, 3, 3), (22, 400, 3, 1), (36, 1000, 4, 1))
_STEPS = 6
_WRONG_SIZES = (0.5, 0.7, 1.4, 2.0)


@dataclass(frozen=True)
class Placement:
    """A matrix from fixed to moving points. Its score is about 0 by chance, 3 for a copy, and uncertain by `luck`."""

    matrix: Doubles
    score: float
    luck: float

    def leads(self, other: "Placement", factor: float = 1.0) -> bool:
        return self.score > factor * max(other.score, 0) + self.luck


class Rivals:
    """The flows run on the device of `kernels`."""

    def __init__(self, windows: Windows, kernels: Kernels) -> None:
        previews, self._windows, self._kernels = windows.previews, windows, kernels
        self._fixed = _prepared(previews.fixed, previews.grid, previews.inside)
        self._moving = _prepared(previews.moving.array, previews.moving.grid)
        self._centred = affine(np.eye(3), self._moving.grid.centre_mm - self._fixed.grid.centre_mm)

    def near(self, guesses: Sequence[Doubles], *, rigid: bool = True) -> Placement:
        """The best placement near any guess, whatever the contrasts. A guess that mirrors goes on doing so."""
        rounds, is_swapped = self._rounds
        matrices = np.linalg.inv(np.array(guesses)) if is_swapped else np.array(guesses)
        for patches, (*_, kept) in zip(rounds, _ROUNDS, strict=True):
            patches.calibrate(matrices)
            matrices, scores = patches.fitted(matrices, rigid=rigid, steps=_STEPS, tolerance=0.05)
            matrices = matrices[np.argsort(-scores)[:kept]]
        return Placement(np.linalg.pinv(matrices[0]) if is_swapped else matrices[0], scores.max(), patches.uncertainty)

    def mirrored(self, pose: Doubles, *, rigid: bool = True) -> Placement:
        """One scan is flipped along an axis. If the patient is nearly symmetric, `pose` is right but for that."""
        moving, flips = self._moving.grid, 1 - 2 * np.eye(3)
        of_moving = _scalings(moving, moving.centre_mm, flips[long_axes(moving)])
        of_fixed = _scalings(self._fixed.grid, self._windows.points_mm.mean(axis=0), flips[self._windows.axes])
        stored = [flip @ rest for flip in of_moving for rest in (np.eye(4), self._centred)]
        return self.near(stored + [pose @ flip for flip in of_fixed], rigid=rigid)

    def resized(self, pose: Doubles) -> Placement:
        """One scan has the wrong size of slices, of pixels or of both, or should have the other's extent."""
        moving = self._moving.grid
        sizes = [np.where(axes, size, 1) for axes in ((0, 0, 1), (1, 1, 0), (1, 1, 1)) for size in _WRONG_SIZES]
        sizes = [np.ones(3), moving.extent_mm / self._fixed.grid.extent_mm, *sizes]
        scalings = _scalings(moving, moving.centre_mm, np.where(long_axes(moving), sizes, 1))
        return self.near([scaling @ rest for scaling in scalings for rest in (pose, self._centred)], rigid=False)

    def searched(self) -> list[Doubles]:
        """The start that we would find, if any."""
        try:
            with unheard():
                return [find_start(self._fixed, self._moving, "auto").matrix]
        except ChronoRegError:
            return []

    def flow(self, start: Doubles, data_term: str) -> Fit:
        images, kernels = (self._fixed, self._moving), self._kernels
        step_mm = min(step_for(image.grid, _FLOW_VOXELS) for image in images)
        fixed, moving = (image.on(cpu_kernels(), coarsened(image.grid, step_mm)) for image in images)
        pair = AlignedPair(fixed.uploaded(kernels), moving.uploaded(kernels), start)
        flow = feature_flow(kernels, pair, replace(_QUICK, data_term=data_term), SolverContext(rough=True), silent)
        return self._windows.fit(dense_field(kernels, flow, fixed.grid))

    @cached_property
    def _rounds(self) -> tuple[list[Patches], bool]:
        template, target = Pyramid(self._fixed), Pyramid(self._moving)
        if is_swapped := target.size_mm() < template.size_mm():
            template, target = target, template
        finest_mm = max(float(image.grid.spacing_mm[long_axes(image.grid)].min()) for image in (template, target))
        size_mm = template.size_mm() / (1 if self._windows.axes.all() else 2)
        rounds = [
            Patches(template, target, max(size_mm / voxels, finest_mm), count=count, side=side)
            for voxels, count, side, _ in reversed(_ROUNDS)
        ]
        return rounds[::-1], is_swapped


def _prepared(values: np.ndarray, grid: Grid, inside: np.ndarray | None = None) -> PreparedImage:
    known, region = (
        None if part is None or part.all() else part[None].astype(np.float32) for part in (np.isfinite(values), inside)
    )
    return PreparedImage(grid, values[None] if known is None else np.nan_to_num(values[None]), known, region)


def _scalings(grid: Grid, centre_mm: Doubles, factors: Doubles) -> list[Doubles]:
    """Along the grid's axes, by each row."""
    linear = [grid.direction * row @ np.linalg.inv(grid.direction) for row in factors]
    return [affine(one, centre_mm - one @ centre_mm) for one in linear]
