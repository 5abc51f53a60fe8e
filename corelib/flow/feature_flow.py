"""Horn-Schunck on features, with the field as a spline on a coarser grid than the images."""

import math
from contextlib import nullcontext
from functools import partial

import numpy as np

from corelib.flow.context import SolverContext
from corelib.flow.cross_contrast import ANCHOR_MM, cross_contrast_parameters, cross_contrast_terms
from corelib.flow.evening import evened
from corelib.flow.evidence import chosen_data_term, support_level, supports_deformation
from corelib.flow.fine_folding import finely_unfolded
from corelib.flow.folding import unfolded
from corelib.flow.layer import Layer, tiling_nodes
from corelib.flow.pyramid import AlignedPair, Level, build_pyramid, level_scales, shared_resolution
from corelib.flow.result import Flow
from corelib.flow.skipping import Linearisation, matter_of
from corelib.flow.sliding import Slide, joined, separated
from corelib.flow.terms import Term, feature_terms
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import coarsened, long_axes, regridded
from corelib.kernels import Kernels
from corelib.progress import Progress, portion, silent
from corelib.settings.flow import CROSS_CONTRAST, SAME_CONTRAST, FeatureParameters

_FEWEST_VOXELS = 12
# Smaller images, such as a brain or a mouse, get a finest scale in proportion.
_CHEST_MM = 300.0
_MOST_EXTRA_WARPS = 4
# Levels beyond this multiple of the finest scale count as coarse.
_COARSE_BEYOND = 1.6
# Larger levels fill the cores by themselves, and to make the finest features beside them only costs memory.
_MOST_VOXELS_MEANWHILE = 2**21


def feature_flow(
    kernels: Kernels, pair: AlignedPair, parameters: FeatureParameters, context: SolverContext, progress: Progress
) -> Flow:
    finest, finest_mm = finest_level(pair.fixed.grid, pair.moving.grid, pair.start, parameters)
    scales = level_scales(pair.fixed.grid, finest_mm, parameters.pyramid_factor, _FEWEST_VOXELS)
    levels = build_pyramid(kernels, pair, finest, scales, context)
    solve = partial(_coarse_to_fine, kernels, pair, finest, finest_mm, parameters, context)
    data_term, is_chosen = parameters.data_term, parameters.data_term == "auto"
    if is_chosen and (pair.fixed.is_cone_beam or pair.moving.is_cone_beam):
        data_term = CROSS_CONTRAST
    elif is_chosen and not parameters.contrast_weight:
        # Self-similarity alone was asked for, and it suits any contrast.
        data_term = SAME_CONTRAST
    elif is_chosen:
        data_term = chosen_data_term(kernels, levels, lambda coarse: solve(CROSS_CONTRAST, silent, coarse)[0])
    # Only what is needed later is kept, because the solve frees each level when it is done with it.
    judged = support_level(kernels, levels) if is_chosen and data_term == CROSS_CONTRAST else None
    layer, slides = solve(data_term, progress, levels)
    vectors, nodes, voxels = layer.vectors, layer.nodes, None if context.rough else finest
    if judged and not supports_deformation(judged, layer):
        return Flow(kernels.zeros(*vectors.shape), nodes, 2, pair.start, data_term, supported=False)
    vectors = finely_unfolded(layer, voxels).vectors if slides else unfolded(kernels, vectors, nodes, voxels)
    return Flow(vectors, nodes, 2, pair.start, data_term, slides=slides)


def _coarse_to_fine(
    kernels: Kernels,
    pair: AlignedPair,
    finest: Grid,
    finest_mm: float,
    parameters: FeatureParameters,
    context: SolverContext,
    data_term: str,
    progress: Progress,
    levels: list[Level],
) -> tuple[Layer, bool]:
    """The field, and whether it slides. This empties `levels`."""
    make_terms, anchor_mm = feature_terms, None
    if data_term == CROSS_CONTRAST:
        make_terms, anchor_mm, parameters = cross_contrast_terms, ANCHOR_MM, cross_contrast_parameters(parameters)
    # Coarse levels are cheap and carry the large motion, so they are warped more often.
    warps = [round(parameters.warps * min((level.scale_mm / finest_mm) ** 0.75, _MOST_EXTRA_WARPS)) for level in levels]
    work = np.array([count * math.prod(level.fixed.grid.shape) for count, level in zip(warps, levels, strict=True)])
    layer, slide = Layer(kernels, kernels.zeros(3, *levels[-1].fixed.grid.shape), levels[-1].fixed.grid), None
    if pair.guess:
        layer = Layer(kernels, pair.guess.vectors, pair.guess.nodes)
    # Only local contrast is sharp enough to tell which side of a surface a voxel is on.
    may_slide = data_term == SAME_CONTRAST and parameters.sliding_rounds and parameters.contrast_weight
    matter = matter_of(kernels, levels, parameters.air_margin) if data_term == SAME_CONTRAST else None

    def is_coarse(level: Level) -> bool:
        # A wide descriptor and sparse nodes would let the lungs drag the ribs along, onto the next rib.
        return level.scale_mm > _COARSE_BEYOND * finest_mm

    def terms_of(level: Level) -> list[Term]:
        return make_terms(kernels, level, parameters, context, coarse=is_coarse(level))

    is_small = all(math.prod(level.fixed.grid.shape) <= _MOST_VOXELS_MEANWHILE for level in levels[1:])
    with (kernels.meanwhile if is_small else nullcontext)(partial(terms_of, levels[0])) as last_terms:
        while levels:
            level = levels.pop()
            index = len(levels)
            separates = may_slide and is_coarse(level) and not is_coarse(levels[-1])
            terms = terms_of(level) if levels else last_terms()
            if matter and level.scale_mm < matter.scale_mm:
                terms = [matter.without_air(kernels, term) for term in terms]
            nodes = tiling_nodes(finest, level.fixed.grid, parameters.node_spacing * max(finest_mm, level.scale_mm / 2))
            layer, slide = layer.on(nodes), slide and slide.on(layer, nodes)
            share = portion(progress, work[index + 1 :].sum() / work.sum(), work[index:].sum() / work.sum())
            hasty = context.hasty and not is_coarse(level) and warps[index] > 2
            count = math.ceil(warps[index] / 3) if separates else warps[index]
            linearises = [not (hasty and warp % 2) for warp in range(count)]
            layer = _refined(layer, terms, slide, level.scale_mm, linearises, parameters, anchor_mm, share)
            if separates:
                region = pair.sliding_region
                region = None if region is None else regridded(kernels, region, pair.fixed.grid, level.fixed.grid)
                layer, slide = separated(layer, terms[0], level, finest, parameters, region)
            if level.is_finest and data_term == SAME_CONTRAST:
                layer = evened(layer, parameters.jacobian_blur * finest_mm)
            if level.is_finest and slide:
                del terms[1:]
                layer = joined(layer, slide, terms[0], level.scale_mm, parameters)
            del terms
    return layer, slide is not None


def finest_level(fixed: Grid, moving: Grid, start: Doubles, parameters: FeatureParameters) -> tuple[Grid, float]:
    """The grid that the images are last matched on, and its scale in millimetres."""
    resolution, axes = shared_resolution(fixed, moving, start), long_axes(fixed)
    scale_mm = parameters.finest_scale_mm * min(fixed.extent_mm[axes].max() / _CHEST_MM, 1)
    scale_mm = float(max(scale_mm, resolution[axes].min() / 2))
    return coarsened(fixed, np.maximum(resolution, scale_mm)), scale_mm


def _refined(
    layer: Layer,
    terms: list[Term],
    slide: Slide | None,
    scale_mm: float,
    linearises: list[bool],
    parameters: FeatureParameters,
    anchor_mm: float | None,
    progress: Progress,
) -> Layer:
    stiffness = layer.ones()
    weights, links = slide.weights(layer) if slide else ([None] * len(terms), 1)
    parts = [
        Linearisation(term, shares, parameters.settled_step * scale_mm)
        for term, shares in zip(terms, weights, strict=False)
    ]
    for warp, afresh in enumerate(linearises):
        if afresh:
            # The search for sliding has left little for self-similarity's reach to find.
            first, *others = parts[:1] if slide and not warp and sum(linearises) > 2 else parts
            # A level's first step is large everywhere.
            tensor = first.about(layer, may_keep=warp > 0)
            for other in others:
                tensor += other.about(layer, may_keep=warp > 0)
            if anchor_mm:
                pull = (parameters.smoothness / anchor_mm) ** 2
                tensor[:3] += pull
                tensor[6:] += pull * layer.vectors
            stiffness = layer.stiffened(stiffness)
            system = layer.system(tensor, stiffness * links if slide else stiffness, parameters.smoothness, scale_mm)
        layer = layer.relaxed(system, parameters.sweeps)
        progress((warp + 1) / len(linearises), f"Optical flow at {scale_mm:.1f} mm")
    return layer
