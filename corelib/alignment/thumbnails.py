"""Small copies of both scans, on which a global transform is cheap to judge."""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import coarsened, long_axes
from corelib.kernels import cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.quality.similarity import correlation


@dataclass(frozen=True)
class Thumbnail:
    """`values` is a stack of one channel, with NaN where the scan is unknown. `inside` is the user's mask."""

    grid: Grid
    values: np.typing.NDArray[np.float32]
    inside: np.typing.NDArray[np.bool_]

    def seen_from(self, grid: Grid, to_own_world: Doubles) -> np.typing.NDArray[np.float32]:
        """The values at the voxels of `grid`; NaN beyond the scan."""
        matrix = self.grid.world_to_index @ to_own_world @ grid.index_to_world
        return cpu_kernels().warp(self.values, grid.shape, matrix, outside=np.nan)[0]


def thumbnail(scan: PreparedImage, spacing_mm: float) -> Thumbnail:
    kernels = cpu_kernels()
    small = scan.on(kernels, coarsened(scan.grid, spacing_mm))
    inside = np.ones(small.grid.shape, bool) if small.region is None else small.region[0] > 0.02
    return Thumbnail(small.grid, small.known_intensities(), inside)


def spacing_for(grid: Grid, voxels: int) -> float:
    """The spacing at which the grid has about this many voxels, or in 2D as many as one slice of them."""
    extents = grid.extent_mm[long_axes(grid)]
    return float(max(extents.prod() ** (1 / len(extents)), extents.max() / 3) / voxels ** (1 / 3))


def agreement(fixed: Thumbnail, moving: Thumbnail, matrix: Doubles) -> tuple[float, float]:
    """The correlation where the scans overlap, and the overlap as a part of the smaller one."""
    values = moving.seen_from(fixed.grid, matrix)
    wanted = np.isfinite(fixed.values[0]) & fixed.inside
    shared = wanted & np.isfinite(values)
    relative_voxel = np.prod((moving.grid.spacing_mm / fixed.grid.spacing_mm)[long_axes(fixed.grid)])
    smaller = max(min(wanted.sum(), np.isfinite(moving.values).sum() * relative_voxel), 1)
    return correlation(fixed.values[0][shared], values[shared]), min(float(shared.sum() / smaller), 1.0)
