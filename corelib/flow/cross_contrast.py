"""The data term for images of differing contrast: squared local correlation, and self-similarity."""

from dataclasses import dataclass, replace

import numpy as np

from corelib.flow.context import SolverContext
from corelib.flow.pyramid import Level
from corelib.flow.terms import DESCRIPTOR_WEIGHT, Channels, Term, marked, self_similarity, shared_term
from corelib.geometry.regridding import blurring_bands, filtered, long_axes
from corelib.kernels import MULTIPLY, Kernels, Stack
from corelib.kernels.bands import Band
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.quality.local_correlation import LocalCorrelation, local_correlation
from corelib.settings.flow import FeatureParameters

ANCHOR_MM = 150.0
"""Where the images say nothing, the field returns to the start over about this distance."""

# A multiple of the level's scale.
_WINDOW_SIGMA = 2.0
_OUTLIER = 1.0
# As a part of the noise floor. Soft tissue, which is what a CT shares with an MR, spans a twentieth of the CT's range.
_FLOOR = 0.125
# A coarse voxel that is a little unknown is darker than any anatomy would make it.
_LEAST_KNOWN, _LEAST_KNOWN_IN_REACH = 0.95, 0.93


def cross_contrast_parameters(parameters: FeatureParameters) -> FeatureParameters:
    """Such images share fewer edges, so the field is stiffer and sparser. A stiff system needs more sweeps.

    Self-similarity leads it in many small steps, so no node counts as settled.
    """
    return replace(
        parameters,
        smoothness=min(2.85 * parameters.smoothness, 100),
        node_spacing=min(1.5 * parameters.node_spacing, 16),
        descriptor_reach=max(parameters.descriptor_reach / 1.2, 1),
        settled_step=0.0,
        sweeps=min(round(2.5 * parameters.sweeps), 1000),
    )


@dataclass(frozen=True, kw_only=True)
class CorrelationTerm(Term):
    """Each window matches the images' details with the sign of its r, and weighs r squared.

    So an edge may be inverted, and one that only one image shows, such as a CBCT's ring, exerts no force.
    """

    sigma_mm: float
    floor: float

    def correlation(self, kernels: Kernels, warped: Stack) -> LocalCorrelation:
        return local_correlation(kernels, self.fixed.values, warped, self.fixed.grid, self.sigma_mm, self.floor)

    def compared(self, kernels: Kernels, vectors: Stack, bands: tuple[Band, ...]) -> tuple[Stack, Stack]:
        local = self.correlation(kernels, self.warped(kernels, vectors, bands))
        gains = local.r / local.deviations
        gains[1:] = kernels.xp.sqrt(gains[1:] * gains[1:])
        details = filtered(kernels, gains, local.up, then=(MULTIPLY, local.details), out=local.details)
        return details[:1], details[1:]


def correlation_term(kernels: Kernels, level: Level, noise_floor: float, context: SolverContext) -> CorrelationTerm:
    term = shared_term(kernels, level, context, _known_intensities, everywhere=True)
    sigma_mm, floor = _WINDOW_SIGMA * level.scale_mm, _FLOOR * noise_floor
    return CorrelationTerm(term.fixed, term.moving, outlier=_OUTLIER, sigma_mm=sigma_mm, floor=floor)


def cross_contrast_terms(
    kernels: Kernels, level: Level, parameters: FeatureParameters, context: SolverContext, *, coarse: bool
) -> list[Term]:
    """Correlation places edges exactly; self-similarity reaches further, to where r is still near 0."""
    arguments = _FLOOR * parameters.noise_floor, parameters.descriptor_reach, parameters.descriptor_spacing
    descriptor = shared_term(kernels, level, context, _inner_self_similarity, *arguments, everywhere=coarse)
    terms = [replace(descriptor, weight=DESCRIPTOR_WEIGHT)]
    if weight := parameters.contrast_weight**2:
        terms.append(replace(correlation_term(kernels, level, parameters.noise_floor, context), weight=weight))
    return terms


def _known_intensities(kernels: Kernels, image: PreparedImage, scale_mm: float) -> Channels:
    channels = marked(kernels, image, image.grid, image.intensities.copy())
    if image.known is not None:
        kernels.xp.copyto(channels.values, np.float32(np.nan), where=image.known < _LEAST_KNOWN)
    return channels


def _inner_self_similarity(
    kernels: Kernels, image: PreparedImage, scale_mm: float, floor: float, reach: float, spacing: float
) -> Channels:
    """Without the descriptors that reach beyond the image's faces or its field of view."""
    channels = self_similarity(kernels, image, scale_mm, floor, reach, spacing)
    grid, marks = channels.grid, channels.values[:1]
    if image.known is not None:
        known = filtered(kernels, image.known, blurring_bands(image.grid, grid, 0.7 * reach * scale_mm))
        kernels.xp.copyto(marks, np.float32(np.nan), where=known < _LEAST_KNOWN_IN_REACH)
    depths = np.floor(np.maximum(reach * scale_mm, image.grid.spacing_mm) / grid.spacing_mm + 0.51) * long_axes(grid)
    for axis, depth in enumerate(depths.astype(int).tolist()):
        for face in (slice(depth), slice(-depth, None)) if depth else ():
            marks[(..., face, *[slice(None)] * axis)] = np.nan
    return channels
