"""Both scans in the fixed image's frame, from fine to coarse."""

import itertools
from dataclasses import dataclass

import numpy as np

from corelib.flow.context import SolverContext
from corelib.flow.result import Flow
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import centred_grid, corners_mm, respaced
from corelib.geometry.regridding import coarsened, long_axes, resolution_along
from corelib.kernels import Kernels, Stack
from corelib.preprocessing.prepared_image import PreparedImage

# How far beyond the fixed image the moving one is kept, as a part of the fixed image's longest side.
_MARGIN = 0.15


@dataclass(frozen=True)
class AlignedPair:
    """`start` is the affine matrix from fixed to moving points. `sliding_region` is a mask on the fixed grid.

    `guess` is the flow of a like pair, with the same fixed image and start, from which this one sets out.
    """

    fixed: PreparedImage
    moving: PreparedImage
    start: Doubles
    sliding_region: Stack | None = None
    guess: Flow | None = None


@dataclass(frozen=True)
class Level:
    """Two scans on parallel lattices of equal spacing. The moving one may reach further.

    `lineage` holds the scales of the levels that this one was made from, and then its own.
    """

    lineage: tuple[float, ...]
    fixed: PreparedImage
    moving: PreparedImage

    @property
    def scale_mm(self) -> float:
        return self.lineage[-1]

    @property
    def is_finest(self) -> bool:
        return len(self.lineage) == 1

    @property
    def scans(self) -> tuple[PreparedImage, PreparedImage]:
        return self.fixed, self.moving


def level_scales(grid: Grid, finest_mm: float, factor: float, fewest_voxels: int) -> list[float]:
    """From fine to coarse, for as long as the grid's middle side keeps `fewest_voxels`."""
    extents = np.sort(grid.extent_mm[long_axes(grid)])
    coarsest_mm = extents[(len(extents) - 1) // 2] / fewest_voxels * 1.001
    coarser = (finest_mm * factor**step for step in itertools.count(1))
    return [finest_mm, *itertools.takewhile(lambda scale: scale <= coarsest_mm, coarser)]


def build_pyramid(
    kernels: Kernels, pair: AlignedPair, finest: Grid, scales_mm: list[float], context: SolverContext
) -> list[Level]:
    """One level for each scale, the first on `finest`."""

    def level(source: Level | None, scale_mm: float) -> Level:
        lineage = (*source.lineage, scale_mm) if source else (scale_mm,)

        def make() -> Level:
            if source is None:
                moving = brought_over(kernels, pair.moving, pair.start, finest)
                return Level(lineage, pair.fixed.on(kernels, finest), moving)
            return coarser_level(kernels, source, finest, scale_mm)

        return context.shared(lineage, make, lambda made: (*made.fixed.layers, *made.moving.layers))

    levels = [level(None, scales_mm[0])]
    for scale_mm in scales_mm[1:]:
        # Each level is made from one at least twice as fine, so that small factors do not pile up blur.
        source = next((finer for finer in reversed(levels) if 2 * finer.scale_mm <= 1.001 * scale_mm), levels[0])
        levels.append(level(source, scale_mm))
    return levels


def coarser_level(kernels: Kernels, source: Level, finest: Grid, scale_mm: float) -> Level:
    spacing = coarsened(finest, scale_mm, tolerance=1.0).spacing_mm
    scans = (scan.on(kernels, respaced(scan.grid, spacing)) for scan in source.scans)
    return Level((*source.lineage, scale_mm), *scans)


def shared_resolution(fixed: Grid, moving: Grid, start: Doubles) -> Doubles:
    """The finest detail that both images hold, along the fixed image's axes."""
    return np.maximum(fixed.spacing_mm, resolution_along(moving, start[:3, :3] @ fixed.direction))


def brought_over(kernels: Kernels, moving: PreparedImage, start: Doubles, fixed: Grid) -> PreparedImage:
    """The moving scan, aligned by `start`, on a lattice like `fixed`. Descriptors only compare in one frame."""
    back = np.linalg.inv(start)
    moving = moving.on(kernels, coarsened(moving.grid, resolution_along(fixed, back[:3, :3] @ moving.grid.direction)))

    corners = (apply_affine(back, corners_mm(moving.grid)) - fixed.centre_mm) @ np.linalg.inv(fixed.direction).T
    reach = fixed.extent_mm / 2 + _MARGIN * fixed.extent_mm[long_axes(fixed)].max() * long_axes(fixed)
    # Cropped by whole voxels, so that a parallel moving image keeps its own lattice and is not blurred.
    low, high = corners.min(axis=0), corners.max(axis=0)
    low += np.maximum(np.floor((-reach - low) / fixed.spacing_mm), 0) * fixed.spacing_mm
    high -= np.maximum(np.floor((high - reach) / fixed.spacing_mm), 0) * fixed.spacing_mm
    centre = fixed.centre_mm + fixed.direction @ ((low + high) / 2 * long_axes(fixed))
    grid = centred_grid(centre, (high - low) * long_axes(fixed), fixed.spacing_mm, fixed.direction)

    matrix = np.round(moving.grid.world_to_index @ start @ grid.index_to_world, 6)
    if grid.shape == moving.grid.shape and np.array_equal(matrix, np.eye(4)):
        return PreparedImage(grid, *moving.layers)
    known = moving.known
    outermost = grid.to_world(list(itertools.product(*[(0, side - 1) for side in grid.shape[::-1]])))
    if known is None and not moving.grid.contains(apply_affine(start, outermost)).all():
        known = kernels.xp.ones(moving.intensities.shape, np.float32)
    return PreparedImage(
        grid,
        kernels.warp(moving.intensities, grid.shape, matrix),
        *(
            None if layer is None else kernels.warp(layer, grid.shape, matrix, outside=0.0)
            for layer in (known, moving.region)
        ),
    )
