"""The paper's method: raw intensities, a vector for every voxel, one warp per level, Jacobi sweeps."""

import math

import numpy as np

from corelib.flow.pyramid import build_pyramid, level_scales
from corelib.flow.result import Flow
from corelib.flow.terms import intensity_term
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import blurring_bands, long_axes, regridded
from corelib.geometry.scan import Scan
from corelib.kernels import Kernels
from corelib.kernels.bands import linear_band
from corelib.progress import Progress
from corelib.settings.flow import PaperParameters

_FEWEST_VOXELS = 8
_SWEEPS_BETWEEN_REPORTS = 25


def paper_flow(
    kernels: Kernels, fixed: Scan, moving: Scan, start: Doubles, parameters: PaperParameters, progress: Progress
) -> Flow:
    finest_mm = float(fixed.grid.spacing_mm[long_axes(fixed.grid)].min())
    scales = level_scales(fixed.grid, finest_mm, parameters.pyramid_factor, _FEWEST_VOXELS)
    levels = build_pyramid(kernels, fixed, moving, start, fixed.grid, scales)
    work, done = parameters.iterations * sum(math.prod(level.fixed.grid.shape) for level in levels), 0
    grid = levels[-1].fixed.grid
    vectors = kernels.zeros(3, *grid.shape)
    while levels:
        level = levels.pop()
        vectors, grid = regridded(kernels, vectors, grid, level.fixed.grid), level.fixed.grid
        term = intensity_term(kernels, level)

        # In millimetres. With equal spacings these are the paper's mean of neighbours and its smoothness.
        axes = long_axes(fixed.grid)
        closeness = axes / grid.spacing_mm**2
        smoothness = parameters.smoothness * np.sqrt(closeness.sum() / axes.sum())
        warped = term.warped(kernels, vectors, blurring_bands(grid, grid, 0))
        constraint = kernels.brightness_constraint(term.fixed.values, warped, vectors, grid.spacing_mm, smoothness)
        del term, warped

        for first in range(0, parameters.iterations, _SWEEPS_BETWEEN_REPORTS):
            progress(done / work, f"Optical flow at {level.scale_mm:.1f} mm")
            sweeps = min(_SWEEPS_BETWEEN_REPORTS, parameters.iterations - first)
            vectors = kernels.jacobi(constraint, vectors, closeness / (2 * closeness.sum()), sweeps)
            done += sweeps * math.prod(grid.shape)
    return Flow(vectors, grid, linear_band, start)
