"""What is matched between the scans: stacks of channels that should be equal once they are aligned."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from corelib.flow.pyramid import Level
from corelib.flow.shortcuts import Shortcuts
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round
from corelib.geometry.regridding import blurring_bands, coarsened, filtered
from corelib.geometry.scan import Scan
from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import Band
from corelib.settings.flow import FeatureParameters

# Lengths are multiples of the level's scale.
_PATCH_SIGMA = 1.0
_CONTRAST_SIGMA = 2.0
_FOCUS_MARGIN = 12.0
# Puts the descriptor's gradients on about the scale of local contrast's.
_DESCRIPTOR_WEIGHT = 4.0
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


@dataclass(frozen=True)
class Term:
    fixed: Channels
    moving: Channels
    weight: float = 1.0
    outlier: float = _NO_OUTLIERS

    def warped(self, kernels: Kernels, vectors: Stack, bands: tuple[Band, ...]) -> Stack:
        """The moving channels on the fixed ones' grid, through the field that `bands` make of `vectors`."""
        x, y, z = bands
        return kernels.warp(
            self.moving.values,
            self.fixed.grid.shape,
            np.round(self.moving.grid.world_to_index @ self.fixed.grid.index_to_world, 6),
            field=kernels.filter(vectors, x=x, y=y),
            z_band=z,
            vector_to_image=np.diag(1 / self.moving.grid.spacing_mm),
            outside=np.nan,
        )


def intensity_term(kernels: Kernels, level: Level, shortcuts: Shortcuts) -> Term:
    def intensities(scan: Scan) -> Channels:
        return _marked(kernels, scan, scan.grid, scan.intensities.copy())

    return _term(kernels, level, shortcuts, ("intensity",), intensities)


def feature_terms(
    kernels: Kernels, level: Level, parameters: FeatureParameters, shortcuts: Shortcuts, *, prefer_contrast: bool
) -> list[Term]:
    """Self-similarity survives changes of density and contrast; local contrast places edges more exactly.

    With `prefer_contrast`, self-similarity is used only if local contrast is switched off.
    """

    def term(feature: Callable[..., Channels], *arguments: float) -> Term:
        key = (feature, *arguments)
        return _term(kernels, level, shortcuts, key, lambda scan: feature(kernels, scan, level.scale_mm, *arguments))

    terms, floor = [], parameters.noise_floor
    if parameters.contrast_weight:
        weight = parameters.contrast_weight**2
        terms.append(replace(term(_local_contrast, floor), weight=weight, outlier=_CONTRAST_OUTLIER))
    if not (terms and prefer_contrast):
        descriptor = term(_self_similarity, floor, parameters.descriptor_reach, parameters.descriptor_spacing)
        terms.append(replace(descriptor, weight=_DESCRIPTOR_WEIGHT))
    return terms


def _term(
    kernels: Kernels, level: Level, shortcuts: Shortcuts, key: tuple[Hashable, ...], feature: Callable[[Scan], Channels]
) -> Term:
    def make() -> Term:
        fixed = feature(level.fixed)
        if level.is_finest and shortcuts.focus_mm is not None:
            fixed = fixed.round(kernels, shortcuts.focus_mm, _FOCUS_MARGIN * level.scale_mm)
        return Term(fixed, feature(level.moving))

    return shortcuts.shared((level.lineage, *key), make, lambda term: (term.fixed.values, term.moving.values))


def _self_similarity(
    kernels: Kernels, scan: Scan, scale_mm: float, floor: float, reach: float, spacing: float
) -> Channels:
    grid = scan.grid
    pooled = coarsened(grid, spacing * scale_mm)
    steps = np.maximum(np.floor(reach * scale_mm / grid.spacing_mm + 0.51), 1)
    patch = blurring_bands(grid, pooled, _PATCH_SIGMA * scale_mm)
    return _marked(kernels, scan, pooled, kernels.self_similarity(scan.intensities, steps, patch, floor))


def _local_contrast(kernels: Kernels, scan: Scan, scale_mm: float, floor: float) -> Channels:
    """(I - local mean) / local deviation. Both vary slowly, so they are taken on a coarser grid."""
    grid, sigma_mm = scan.grid, _CONTRAST_SIGMA * scale_mm
    coarse = coarsened(grid, sigma_mm)
    down, up = (
        blurring_bands(grid, coarse, 0.9 * np.maximum(sigma_mm, 0.7 * grid.spacing_mm)),
        blurring_bands(coarse, grid, 0),
    )
    contrast = scan.intensities - filtered(kernels, filtered(kernels, scan.intensities, down), up)
    deviation = kernels.xp.sqrt(filtered(kernels, contrast * contrast, down) + floor**2)
    contrast /= filtered(kernels, deviation, up)
    return _marked(kernels, scan, grid, contrast)


def _marked(kernels: Kernels, scan: Scan, grid: Grid, values: Stack) -> Channels:
    excluded = scan.excluded(kernels, grid)
    if excluded is not None:
        kernels.xp.copyto(values[:1], np.float32(np.nan), where=excluded)
    return Channels(grid, values)
