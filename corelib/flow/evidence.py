"""What the images themselves say: whether their contrasts differ, and whether they can support a deformation.

The scales and the noise floor do not follow the parameters, so that a preset or a tuning does not change a verdict.
"""

from collections.abc import Callable

from corelib.flow.context import SolverContext
from corelib.flow.cross_contrast import correlation_term
from corelib.flow.layer import Layer
from corelib.flow.pyramid import Level, coarser_level
from corelib.geometry.regridding import long_axes
from corelib.kernels import Kernels
from corelib.quality.local_correlation import LocalCorrelation
from corelib.quality.similarity import LEAST_CROSS_CONTRAST_MATCH, match_scale_mm
from corelib.settings.flow import CROSS_CONTRAST, SAME_CONTRAST, FeatureParameters

# The choice is made on this many voxels a side, unless they would be too fine to smooth the noise.
_CHOICE_VOXELS, _LEAST_SHRINKING = 48, 1.5
_MOST_OPPOSED = 0.012
_LEAST_ALIKE = 0.68


def chosen_data_term(kernels: Kernels, levels: list[Level], solve: Callable[[list[Level]], Layer]) -> str:
    """Images have the same contrast if their details rise together, strongly and nearly everywhere.

    Large motion hides that. A pair that fails is therefore judged again after `solve` on the coarse levels alone.
    """
    finest, axes = levels[0].fixed.grid, long_axes(levels[0].fixed.grid)
    scale_mm = max(finest.extent_mm[axes].max() / _CHOICE_VOXELS, _LEAST_SHRINKING * finest.spacing_mm[axes].min())
    level = _level_at(kernels, levels, float(scale_mm))

    def is_alike(layer: Layer) -> bool:
        local = _correlation(level, layer)
        return local.opposed_share <= _MOST_OPPOSED and local.strength >= _LEAST_ALIKE

    nodes = levels[-1].fixed.grid
    unmoved = Layer(kernels, kernels.zeros(3, *nodes.shape), nodes)
    coarse = [level, *(other for other in levels if other.scale_mm > 1.3 * level.scale_mm)]
    return SAME_CONTRAST if is_alike(unmoved) or is_alike(solve(coarse)) else CROSS_CONTRAST


def support_level(kernels: Kernels, levels: list[Level]) -> Level:
    return _level_at(kernels, levels, match_scale_mm(levels[0].fixed.grid))


def supports_deformation(level: Level, layer: Layer) -> bool:
    """Whether the deformed images share enough detail on their `support_level`."""
    return _correlation(level, layer).strength >= LEAST_CROSS_CONTRAST_MATCH


def _level_at(kernels: Kernels, levels: list[Level], scale_mm: float) -> Level:
    source = next((level for level in reversed(levels) if 1.5 * level.scale_mm <= scale_mm), levels[0])
    return coarser_level(kernels, source, levels[0].fixed.grid, scale_mm) if scale_mm > source.scale_mm else source


def _correlation(level: Level, layer: Layer) -> LocalCorrelation:
    term = correlation_term(layer.kernels, level, FeatureParameters.noise_floor, SolverContext())
    return term.correlation(layer.kernels, layer.warped(term))
