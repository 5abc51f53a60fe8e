"""The paper's method: raw intensities, a vector for every voxel, one warp per level, Jacobi sweeps."""

import math
from functools import partial

import numpy as np

from corelib.flow.context import SolverContext
from corelib.flow.pyramid import AlignedPair, build_pyramid, level_scales
from corelib.flow.result import Flow
from corelib.flow.terms import intensity_term
from corelib.geometry.regridding import blurring_bands, long_axes, regridded
from corelib.kernels import Kernels
from corelib.kernels.powers import CLOSE_REACH, EXACT_REACH, ROUGH_REACH
from corelib.progress import Progress, portion
from corelib.settings.flow import PaperParameters

_FEWEST_VOXELS = 8


def paper_flow(
    kernels: Kernels, pair: AlignedPair, parameters: PaperParameters, context: SolverContext, progress: Progress
) -> Flow:
    axes = long_axes(pair.fixed.grid)
    finest_mm = float(pair.fixed.grid.spacing_mm[axes].min())
    scales = level_scales(pair.fixed.grid, finest_mm, parameters.pyramid_factor, _FEWEST_VOXELS)
    levels = build_pyramid(kernels, pair, pair.fixed.grid, scales, context)
    work = np.array([math.prod(level.fixed.grid.shape) for level in levels])
    grid = levels[-1].fixed.grid
    vectors = kernels.zeros(3, *grid.shape)
    while levels:
        level = levels.pop()
        term = intensity_term(kernels, level, context)
        vectors, grid = regridded(kernels, vectors, grid, term.fixed.grid), term.fixed.grid

        # In millimetres. With equal spacings these are the paper's mean of neighbours and its smoothness.
        closeness = axes / grid.spacing_mm**2
        smoothness = parameters.smoothness * np.sqrt(closeness.sum() / axes.sum())
        warped = term.warped(kernels, vectors, blurring_bands(grid, grid, 0))
        constraint = kernels.brightness_constraint(term.fixed.values, warped, vectors, grid.spacing_mm, smoothness)
        del term, warped

        share = portion(progress, work[len(levels) + 1 :].sum() / work.sum(), work[len(levels) :].sum() / work.sum())
        vectors = kernels.jacobi(
            constraint,
            vectors,
            closeness / (2 * closeness.sum()),
            parameters.iterations,
            reach=(ROUGH_REACH if level.is_finest else CLOSE_REACH) if context.rough else EXACT_REACH,
            on_pass=partial(_report, share, level.scale_mm),
        )
    return Flow(vectors, grid, degree=1, start=pair.start)


def _report(progress: Progress, scale_mm: float, fraction: float) -> None:
    progress(fraction, f"Optical flow at {scale_mm:.1f} mm")
