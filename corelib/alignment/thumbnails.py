"""Small copies of both scans, on which a global transform is cheap to judge."""

from collections.abc import Callable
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


def edge_agreement(fixed: Thumbnail, moving: Thumbnail) -> Callable[[Doubles], float]:
    """As a function of the matrix: the cosine between their slopes, where they overlap. Strong edges are held down."""
    spans = long_axes(fixed.grid)[::-1]
    middle = [slice(1, -1) if side > 2 else slice(0, 1) for side in fixed.grid.shape]

    def slopes(image: np.typing.NDArray[np.float32]) -> np.typing.NDArray[np.float32]:
        def part(axis: int, along: slice) -> np.typing.NDArray[np.float32]:
            return image[*middle[:axis], along, *middle[axis + 1 :]].ravel()

        ends = [(axis, min(image.shape[axis] - 1, 2)) for axis in np.flatnonzero(spans).tolist()]
        return np.array([part(axis, slice(gap, None)) - part(axis, slice(-gap)) for axis, gap in ends])

    def damped(vectors: np.typing.NDArray[np.float32]) -> np.typing.NDArray[np.float32]:
        squares = np.einsum("an,an->n", vectors, vectors)
        return vectors / np.sqrt(squares + np.sqrt(squares).mean() ** 2 / 4 + 1e-20)

    wanted, inside = slopes(fixed.values[0]), fixed.inside[*middle].ravel()

    def cosine(matrix: Doubles) -> float:
        seen = slopes(moving.seen_from(fixed.grid, matrix))
        if not (shared := inside & np.isfinite((wanted + seen).sum(axis=0))).any():
            return 0.0
        a, b = damped(wanted.compress(shared, axis=1)), damped(seen.compress(shared, axis=1))
        return float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum() + 1e-20))

    return cosine
