"""What is matched between the scans: stacks of channels that should be equal once they are aligned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from corelib.flow.context import SolverContext
from corelib.flow.pyramid import Level
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, voxel_centres_mm
from corelib.geometry.regridding import blurring_bands, coarsened, filtered
from corelib.kernels import DIVIDE, SUBTRACT, Kernels, Stack
from corelib.kernels.bands import Band
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.settings.flow import FeatureParameters

# Lengths are multiples of the level's scale.
_PATCH_SIGMA = 1.0
_CONTRAST_SIGMA = 2.0
_BOX_MARGIN = 12.0
_MOVING_ROOM = 3.0
# The errors of good settings then move by a few thousandths of a millimetre.
_FOCUS_REACH = 20.0
# Puts the descriptor's gradients on about the scale of local contrast's.
DESCRIPTOR_WEIGHT = 4.0
# Residuals beyond these weigh less. The descriptor is bounded, so it needs no such limit.
_CONTRAST_OUTLIER = 1.0
_NO_OUTLIERS = 1e6


@dataclass(frozen=True)
class Channels:
    """NaN in the first channel marks the voxels that must not be matched."""

    grid: Grid
    values: Stack

    def round(self, kernels: Kernels, points_mm: Doubles, margin_mm: float) -> "Channels":
        """Only a box round the points. Its cut faces are not matched, so that nothing is carried beyond them."""
        box, grid = box_round(self.grid, points_mm, margin_mm)
        values, kept = self.values[(..., *box)].copy(), np.zeros(grid.shape, np.float32)
        sides = zip(box, self.grid.shape, strict=True)
        kept[tuple(slice(int(part.start > 0), -1 if part.stop < side else None) for part, side in sides)] = 1
        kernels.xp.copyto(values[:1], np.float32(np.nan), where=kernels.upload(kept[None]) < 0.5)
        return Channels(grid, values)

    def near(self, kernels: Kernels, points_mm: Doubles, reach_mm: float) -> "Channels":
        """Only what lies near the points. Gaps within a row stay, because the kernels skip only its ends."""
        boxed = self.round(kernels, points_mm, reach_mm)
        coarse = coarsened(boxed.grid, reach_mm / 3)
        distances = scipy.spatial.KDTree(points_mm).query(voxel_centres_mm(coarse))[0]
        distances = np.maximum(*(np.minimum.accumulate(distances[..., ::way], -1)[..., ::way] for way in (1, -1)))
        far = filtered(kernels, kernels.upload(reach_mm - distances[None]), blurring_bands(coarse, boxed.grid, 0)) < 0
        kernels.xp.copyto(boxed.values[:1], np.float32(np.nan), where=far)
        return boxed


@dataclass(frozen=True)
class Term:
    """NaN in `marks` leaves out more than the fixed channels do."""

    fixed: Channels
    moving: Channels
    weight: float = 1.0
    outlier: float = _NO_OUTLIERS
    marks: Stack | None = None

    def warped(self, kernels: Kernels, vectors: Stack, bands: tuple[Band, ...]) -> Stack:
        """The moving channels on the fixed ones' grid, through the field that `bands` make of `vectors`."""
        return kernels.warp(
            self.moving.values,
            self.fixed.grid.shape,
            np.round(self.moving.grid.world_to_index @ self.fixed.grid.index_to_world, 6),
            field=vectors,
            bands=bands,
            vector_to_image=np.diag(1 / self.moving.grid.spacing_mm),
            outside=np.nan,
            marks=self.fixed.values if self.marks is None else self.marks,
        )

    def compared(self, kernels: Kernels, vectors: Stack, bands: tuple[Band, ...]) -> tuple[Stack, Stack]:
        """The two stacks whose difference the flow reduces."""
        return self.fixed.values, self.warped(kernels, vectors, bands)


def intensity_term(kernels: Kernels, level: Level, context: SolverContext) -> Term:
    def make() -> Term:
        fixed, moving = (marked(kernels, scan, scan.grid, scan.intensities.copy()) for scan in level.scans)
        if level.is_finest and context.focus_mm is not None:
            fixed = fixed.round(kernels, context.focus_mm, _BOX_MARGIN * level.scale_mm)
        return Term(fixed, moving)

    return context.shared((level.lineage, "intensity"), make, _stacks)


def feature_terms(
    kernels: Kernels, level: Level, parameters: FeatureParameters, context: SolverContext, *, coarse: bool
) -> list[Term]:
    """Self-similarity survives changes of density and contrast; local contrast places edges more exactly.

    A `coarse` level is matched everywhere, and by self-similarity only if local contrast is switched off.
    """
    term = partial(shared_term, kernels, level, context, everywhere=coarse, margin=parameters.mask_margin)
    terms, floor = [], parameters.noise_floor
    # The larger is made first, so that the other fits into the memory that it leaves.
    if not (parameters.contrast_weight and coarse):
        descriptor = term(self_similarity, floor, parameters.descriptor_reach, parameters.descriptor_spacing)
        terms.append(replace(descriptor, weight=DESCRIPTOR_WEIGHT))
    if parameters.contrast_weight:
        weight = parameters.contrast_weight**2
        terms.insert(0, replace(term(_local_contrast, floor), weight=weight, outlier=_CONTRAST_OUTLIER))
    return terms


def shared_term(
    kernels: Kernels,
    level: Level,
    context: SolverContext,
    feature: Callable[..., Channels],
    *arguments: float,
    everywhere: bool,
    margin: float = 0,
) -> Term:
    """A feature of both images, which the context may keep. Unless `everywhere`, only round the context's focus."""

    def make() -> Term:
        # The fixed mask already says what is matched, so the moving one can leave room for motion yet to be found.
        room = margin if level.fixed.region is None else _MOVING_ROOM * margin
        scans = (
            level.fixed.widened(kernels, margin * level.scale_mm),
            level.moving.widened(kernels, room * level.scale_mm),
        )
        fixed, moving = (feature(kernels, scan, level.scale_mm, *arguments) for scan in scans)
        if not everywhere and context.focus_mm is not None:
            reach_mm = _FOCUS_REACH * max(level.scale_mm, level.fixed.grid.spacing_mm.min())
            fixed = fixed.near(kernels, context.focus_mm, reach_mm)
        return Term(fixed, moving)

    return context.shared((level.lineage, feature, margin, *arguments), make, _stacks)


def _stacks(term: Term) -> tuple[Stack, Stack]:
    return term.fixed.values, term.moving.values


def self_similarity(
    kernels: Kernels, scan: PreparedImage, scale_mm: float, floor: float, reach: float, spacing: float
) -> Channels:
    grid = scan.grid
    pooled = coarsened(grid, spacing * scale_mm)
    steps = np.maximum(np.floor(reach * scale_mm / grid.spacing_mm + 0.51), 1)
    patch = blurring_bands(grid, pooled, _PATCH_SIGMA * scale_mm)
    return marked(kernels, scan, pooled, kernels.self_similarity(scan.intensities, steps, patch, floor))


def _local_contrast(kernels: Kernels, scan: PreparedImage, scale_mm: float, floor: float) -> Channels:
    """(I - local mean) / local deviation. Both vary slowly, so they are taken on a coarser grid."""
    grid, sigma_mm = scan.grid, _CONTRAST_SIGMA * scale_mm
    coarse = coarsened(grid, sigma_mm)
    down, up = (
        blurring_bands(grid, coarse, 0.9 * np.maximum(sigma_mm, 0.7 * grid.spacing_mm)),
        blurring_bands(coarse, grid, 0),
    )
    contrast = filtered(kernels, filtered(kernels, scan.intensities, down), up, then=(SUBTRACT, scan.intensities))
    variance = filtered(kernels, contrast, down, times=contrast)
    variance += floor**2
    filtered(kernels, kernels.xp.sqrt(variance, out=variance), up, then=(DIVIDE, contrast), out=contrast)
    return marked(kernels, scan, grid, contrast)


def marked(kernels: Kernels, scan: PreparedImage, grid: Grid, values: Stack) -> Channels:
    excluded = scan.excluded(kernels, grid)
    if excluded is not None:
        kernels.xp.copyto(values[:1], np.float32(np.nan), where=excluded)
    return Channels(grid, values)
