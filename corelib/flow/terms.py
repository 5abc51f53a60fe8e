"""What is matched between the scans: stacks of channels that should be equal once they are aligned."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corelib.flow.pyramid import Level
from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, coarsened, filtered
from corelib.geometry.scan import Scan
from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import Band
from corelib.settings.flow import FeatureParameters

# Lengths are multiples of the level's scale.
_PATCH_SIGMA = 1.0
_CONTRAST_SIGMA = 2.0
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


def intensity_term(kernels: Kernels, level: Level) -> Term:
    fixed, moving = (_marked(kernels, scan, scan.grid, scan.intensities.copy()) for scan in (level.fixed, level.moving))
    return Term(fixed, moving)


def feature_terms(
    kernels: Kernels, level: Level, parameters: FeatureParameters, *, prefer_contrast: bool
) -> list[Term]:
    """Self-similarity survives changes of density and contrast; local contrast places edges more exactly.

    With `prefer_contrast`, self-similarity is used only if local contrast is switched off.
    """

    def term(feature: Callable[..., Channels], weight: float, outlier: float) -> Term:
        fixed, moving = (feature(kernels, scan, level.scale_mm, parameters) for scan in (level.fixed, level.moving))
        return Term(fixed, moving, weight, outlier)

    terms = []
    if parameters.contrast_weight:
        terms.append(term(_local_contrast, parameters.contrast_weight**2, _CONTRAST_OUTLIER))
    if not (terms and prefer_contrast):
        terms.append(term(_self_similarity, _DESCRIPTOR_WEIGHT, _NO_OUTLIERS))
    return terms


def _self_similarity(kernels: Kernels, scan: Scan, scale_mm: float, parameters: FeatureParameters) -> Channels:
    grid = scan.grid
    pooled = coarsened(grid, parameters.descriptor_spacing * scale_mm)
    reach = np.maximum(np.floor(parameters.descriptor_reach * scale_mm / grid.spacing_mm + 0.51), 1)
    patch = blurring_bands(grid, pooled, _PATCH_SIGMA * scale_mm)
    return _marked(
        kernels, scan, pooled, kernels.self_similarity(scan.intensities, reach, patch, parameters.noise_floor)
    )


def _local_contrast(kernels: Kernels, scan: Scan, scale_mm: float, parameters: FeatureParameters) -> Channels:
    """(I - local mean) / local deviation. Both vary slowly, so they are taken on a coarser grid."""
    grid, sigma_mm = scan.grid, _CONTRAST_SIGMA * scale_mm
    coarse = coarsened(grid, sigma_mm)
    down, up = (
        blurring_bands(grid, coarse, 0.9 * np.maximum(sigma_mm, 0.7 * grid.spacing_mm)),
        blurring_bands(coarse, grid, 0),
    )
    contrast = scan.intensities - filtered(kernels, filtered(kernels, scan.intensities, down), up)
    deviation = kernels.xp.sqrt(filtered(kernels, contrast * contrast, down) + parameters.noise_floor**2)
    contrast /= filtered(kernels, deviation, up)
    return _marked(kernels, scan, grid, contrast)


def _marked(kernels: Kernels, scan: Scan, grid: Grid, values: Stack) -> Channels:
    excluded = scan.excluded(kernels, grid)
    if excluded is not None:
        kernels.xp.copyto(values[:1], np.float32(np.nan), where=excluded)
    return Channels(grid, values)
