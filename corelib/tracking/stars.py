"""Shapes whose whole surface is seen from their middle, as radii along evenly spread rays."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, corners_mm, voxel_centres_mm
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import Structure
from corelib.tracking.stacks import Box, Marks, Singles, middle, spread

_RAYS, _MODES = {2: 48, 3: 162}, {2: 11, 3: 25}
# Of the radius: the usual height of a lobe, and of what is finer. Then a lobe's width, in radians.
_LOBES, _RIPPLES, _LOBE_WIDTH = 0.1, 0.04, 0.55
# A mask is a star if its rays cross less than this of gaps.
_MOST_UNSEEN = 0.1
LARGEST = 0.2
"""A lesion's radius, as a part of the image's longest side."""


@dataclass(frozen=True)
class Star:
    """`radii_mm` lie along the rows of `rays`, which are `directions`, turned."""

    centre_mm: Doubles
    rays: Doubles
    radii_mm: Doubles

    @property
    def dimensions(self) -> int:
        return 3 if len(self.rays) == _RAYS[3] else 2

    @cached_property
    def radius_mm(self) -> float:
        """Of a ball of the same size."""
        return float(np.mean(self.radii_mm**self.dimensions) ** (1 / self.dimensions))

    @property
    def roughness(self) -> float:
        return float(self.radii_mm.std()) / self.radius_mm

    def moved(self, centre_mm: Doubles, turn: Doubles, scale: float = 1.0) -> "Star":
        return Star(centre_mm, self.rays @ turn.T, scale * self.radii_mm)

    def profiles(self, values: Singles, grid: Grid, distances_mm: Doubles) -> Singles:
        """A 3D image at a row of distances along each ray, with NaN beyond it."""
        points = self.centre_mm + self.rays[:, None] * distances_mm[..., None]
        return values_at_points(values[None], grid, points, outside=np.nan)[0]

    def beyond_mm(self, offsets_mm: Doubles) -> Doubles:
        """How far outside it points lie, which are given from its centre."""
        nearest = (offsets_mm.astype(np.float32) @ self.rays.T.astype(np.float32)).argmax(axis=-1)
        return np.linalg.norm(offsets_mm, axis=-1) - self.radii_mm[nearest]

    def on(self, grid: Grid, margin_mm: float) -> tuple[Box, Doubles]:
        """A box of the grid round it, and how far outside it each voxel lies."""
        box, part = box_round(grid, self.centre_mm[None], self.radii_mm.max() + margin_mm)
        offsets = voxel_centres_mm(part) - self.centre_mm
        beyond = np.linalg.norm(offsets, axis=-1) - self.radii_mm.max()
        # The corners are half of the box, and lie beyond the margin in any case.
        is_near = beyond < max(margin_mm, beyond.min() + 1e-6)
        beyond[is_near] = self.beyond_mm(offsets[is_near])
        return box, beyond


def ball(grid: Grid, centre_mm: Doubles, radius_mm: float) -> Star:
    """In a single slice, a disc."""
    axes = long_axes(grid)
    rays = directions(int(axes.sum())) @ grid.direction[:, axes].T
    return Star(centre_mm, rays, np.full(len(rays), radius_mm))


def star_of(structure: Structure, grid: Grid) -> Star | None:
    """On an image's 3D grid. None if it is far from being one, or too large for a lesion."""
    axes, size_mm3 = long_axes(grid), 1000 * structure.millilitres
    dimensions, largest_mm = int(axes.sum()), LARGEST * grid.extent_mm[axes].max()
    if not structure.coverage or size_mm3 / grid.spacing_mm[~axes].prod() > (2 * largest_mm) ** dimensions:
        return None
    part = box_round(grid, corners_mm(structure.coverage.grid), 2 * grid.spacing_mm)[1]
    if not (coverage := structure.on(part)).any():
        return None
    points = part.to_world(np.argwhere(coverage)[:, ::-1])
    star = ball(grid, np.average(points, 0, coverage[coverage > 0]), 1)
    steps = np.linspace(0, np.linalg.norm(points - star.centre_mm, axis=1).max() + grid.spacing_mm[axes].max(), 60)
    filled = np.nan_to_num(star.profiles(coverage, part, steps[None]))
    sizes = filled @ np.gradient(steps**dimensions)
    whole = np.maximum.accumulate(filled[:, ::-1], axis=1)[:, ::-1] @ np.gradient(steps**dimensions)
    is_star = filled[0, 0] > 0.5 and whole.sum() < (1 + _MOST_UNSEEN) * sizes.sum()
    return Star(star.centre_mm, star.rays, sizes ** (1 / dimensions)) if is_star else None


def spanned(distances: Doubles, is_open: Marks, like: Doubles, dimensions: int) -> tuple[Doubles, Marks]:
    """The radii `like`, resized and with smooth lobes, fitted to the open rays. Then the rays that agree with that."""
    like, kept = like * middle((distances / like)[is_open]), is_open
    for shapes, tolerance in zip(_shapes(dimensions), (0.2, 0.08, 0.08), strict=True):
        known = shapes[kept]
        normal = known.T @ known + _RIPPLES**2 * np.eye(shapes.shape[1])
        radii = like * (1 + shapes @ np.linalg.solve(normal, (distances / like - 1)[kept] @ known))
        misses = (distances - radii) / like
        # What is attached only ever lengthens a ray.
        agrees = is_open & (misses < max(tolerance, 2.5 * spread(misses[kept]))) & (misses > -0.4)
        kept = agrees if agrees.sum() > dimensions else kept
    return radii, kept


@cache
def directions(dimensions: int) -> Doubles:
    """Evenly spread: in 3D, on a Fibonacci spiral."""
    shares = (np.arange(_RAYS[dimensions]) + 0.5) / _RAYS[dimensions]
    if dimensions == 2:
        return np.c_[np.cos(2 * np.pi * shares), np.sin(2 * np.pi * shares)]
    heights, angles = 1 - 2 * shares, np.pi * (1 + 5**0.5) * np.arange(len(shares))
    return np.c_[np.sqrt(1 - heights**2)[:, None] * np.c_[np.cos(angles), np.sin(angles)], heights]


@cache
def _shapes(dimensions: int) -> list[Doubles]:
    """The main ways in which the radii vary, from a stiff outline to a supple one. Size and place are free."""
    count = _MODES[dimensions]
    cosines = directions(dimensions) @ directions(dimensions).T
    lobes = np.exp((cosines - 1) / _LOBE_WIDTH**2)
    modes = (np.linalg.eigh(1 + cosines + (share * _LOBES) ** 2 * lobes) for share in (0.1, 0.4, 1))
    return [vectors[:, -count:] * np.sqrt(values[-count:]) for values, vectors in modes]
