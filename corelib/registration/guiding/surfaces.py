"""A pair of structures as pairs of points. Their surfaces say where one lies on the other, but not how it slides."""

from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.geometry.structures import Structure
from corelib.quality.structures import surface_faces
from corelib.registration.guiding.region import sampled

_MOST_POINTS, _MOST_PROBES = 1200, 20_000
# The widths over which misses are averaged, as parts of the structure's radius. The first moves it as a whole.
_WIDTHS, _STEPS = (4.0, 1.0, 0.5, 0.25), 6


@dataclass(frozen=True)
class SurfacePair:
    """Points spread over the fixed surface, and dense ones on the moving surface. An image's cut is no surface."""

    name: str
    fixed_mm: Doubles
    moving_mm: Doubles
    normals: Doubles
    moving_grid: Grid
    is_whole: bool

    def matched(self, mapped_mm: Doubles) -> tuple[Doubles, Doubles]:
        """Fixed points and their partners, by iterated closest points from where a field now takes `fixed_mm`."""
        from scipy.spatial import KDTree, distance

        tree, rows = KDTree(self.moving_mm), _spread(self.moving_mm)
        others = self.moving_mm[rows]
        squares = distance.cdist(self.fixed_mm, self.fixed_mm, "sqeuclidean")
        places, radius_squared = mapped_mm, max(squares.mean() / 2, 1e-6)
        if self.is_whole and tree.query(places)[0].mean() > 0.1 * np.sqrt(radius_squared):
            places = places + others.mean(axis=0) - places.mean(axis=0)
        for width in _WIDTHS:
            kernel = np.exp(-squares / (2 * width**2 * radius_squared))
            for _ in range(_STEPS):
                counts = _is_within(self.moving_grid, places).astype(float)
                misses = counts[:, None] * self._misses(places, tree.query(places)[1])
                if self.is_whole:
                    # Without the other direction, a surface could settle on a part of its partner.
                    nearest = KDTree(places).query(others)[1]
                    np.add.at(misses, nearest, self._misses(places[nearest], rows))
                    np.add.at(counts, nearest, 1)
                places = places + kernel @ misses / (kernel @ counts + 1e-6)[:, None]
        seen = _is_within(self.moving_grid, places)
        return self.fixed_mm[seen], (places + self._misses(places, tree.query(places)[1]))[seen]

    def distance_mm(self, mapped_mm: Doubles) -> float:
        """The mean from the mapped fixed surface to the moving one."""
        from scipy.spatial import KDTree

        distances = np.linalg.norm(self._misses(mapped_mm, KDTree(self.moving_mm).query(mapped_mm)[1]), axis=1)
        seen = _is_within(self.moving_grid, mapped_mm)
        return float((distances[seen] if seen.any() else distances).mean())

    def _misses(self, places_mm: Doubles, rows: np.ndarray) -> Doubles:
        """To the tangent planes of these moving points. To the points themselves, the voxels would show."""
        normals = self.normals[rows]
        return normals * (normals * (self.moving_mm[rows] - places_mm)).sum(axis=1, keepdims=True)


def surface_pair(fixed: Structure, moving: Structure, fixed_grid: Grid, moving_grid: Grid) -> SurfacePair:
    surfaces, is_whole = [], True
    for role, structure, grid in (("fixed", fixed, fixed_grid), ("moving", moving, moving_grid)):
        points = surface_faces(structure.coverage)[0] if structure.coverage else np.zeros((0, 3))
        if not (within := _is_within(grid, points)).any():
            raise ChronoRegError(
                f"{structure.name!r} has no surface in the {role} image, so it cannot guide.",
                "Check that it is not empty, and was drawn on that image.",
            )
        surfaces.append(points[within])
        is_whole &= bool(within.all())
    assert moving.coverage
    normals = _normals(moving.coverage, surfaces[1])
    return SurfacePair(fixed.name, surfaces[0][_spread(surfaces[0])], surfaces[1], normals, moving_grid, is_whole)


def _normals(coverage: Volume, points_mm: Doubles) -> Doubles:
    grid = coverage.grid
    steps = grid.direction.T * grid.spacing_mm.max() * long_axes(grid)[:, None]
    blurred = sampled(coverage.array[None], grid, grid, grid.spacing_mm.max() / 2)
    ahead, behind = (values_at_points(blurred, grid, points_mm[:, None] + way * steps)[0] for way in (1, -1))
    slopes = (ahead - behind) @ grid.direction.T
    return slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-9)


def _is_within(grid: Grid, points_mm: Doubles) -> np.ndarray:
    indices = grid.to_index(points_mm)
    inner = (indices > 0) & (indices < np.array(grid.shape[::-1]) - 1)
    return np.asarray(np.where(long_axes(grid), inner, abs(indices) <= 0.5).all(axis=1))


def _spread(points_mm: Doubles) -> np.ndarray:
    """The rows of one point from each cube of a lattice that is just coarse enough."""
    rows = probes = np.random.default_rng(0).permutation(len(points_mm))[:_MOST_PROBES]
    offsets, side_mm = points_mm[probes] - points_mm.min(axis=0), np.ptp(points_mm, axis=0).max() / 200
    while len(rows) > _MOST_POINTS:
        side_mm *= 1.25
        rows = probes[np.unique((offsets / side_mm).astype(int) @ (1, 256, 256**2), return_index=True)[1]]
    return rows
