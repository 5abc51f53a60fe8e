"""How far a structure's visible edge still differs between two aligned visits: the change that the field has missed."""

import math

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.tracking.stacks import Box, Singles
from corelib.tracking.stars import ball

_MOST_POINTS, _FEWEST_POINTS = 1200, 4
# In voxels: the step along a normal, how far from the drawn surface its edge may lie, and how far that may have moved.
_STEP, _NEAR, _FARTHEST = 0.25, 2.0, 6.0
# A patch's edge is that of the other visit if it is so alike, and so steep.
_LEAST_LIKENESS, _LEAST_STEEPNESS = 0.6, 0.4
# In voxels. The later image is resampled, and its blur moves a curved or crowded edge alike in every patch.
_BLUR_SHIFT = 0.1


def missed_growth(coverage: Singles, box: Box, grid: Grid, first: Singles, later: Singles) -> tuple[float, float]:
    """The logarithm of a ratio of sizes, and its standard error. Both are 0 where the images show no edge.

    The surface is cut into patches by the way that they face. Across each, the edge's place in both images is compared.
    """
    axes = long_axes(grid)
    points, normals, areas = _surface(coverage, box, grid)
    voxel_mm, dimensions = float(np.exp(np.log(grid.spacing_mm[axes]).mean())), int(axes.sum())
    depth_mm = dimensions * coverage.sum() * grid.spacing_mm[axes].prod() / max(areas.sum(), 1e-9)
    inward, outward = (math.ceil(min(_FARTHEST, share * depth_mm / voxel_mm) / _STEP) for share in (0.5, 0.8))
    near = math.ceil(min(_NEAR, max(0.6 * depth_mm / voxel_mm, 1)) / _STEP)
    distances = np.arange(-near - inward - 1, near + outward + 2) * _STEP * voxel_mm
    places = points[:, None] + normals[:, None] * distances[:, None]
    before, after = (np.diff(values_at_points(own[None], grid, places)[0]) for own in (first, later))
    own = before[:, inward : inward + 2 * near + 2]
    # Whether it is brighter or darker than what it touches, an edge counts by its contrast.
    weights = (own * np.hanning(own.shape[1] + 2)[1:-1]).sum(axis=1)
    weights = np.nan_to_num(weights * np.isfinite(after + before).all(axis=1))
    sides, shifts = (normals @ grid.direction[:, axes] > 0) @ 2 ** np.arange(dimensions), []
    for side in np.unique(sides):
        if np.count_nonzero(rows := (sides == side) & (weights != 0)) >= _FEWEST_POINTS:
            shift = _shift(weights[rows] @ before[rows], weights[rows] @ after[rows], inward, 2 * near + 2)
            shifts += [] if shift is None else [shift * _STEP * voxel_mm]
    if len(shifts) < 2 ** (dimensions - 1):
        return 0.0, 0.0
    sizes = (1 + np.array(shifts) / depth_mm).clip(0.3) ** dimensions
    scatter = sizes.std(ddof=1) / sizes.mean() / math.sqrt(len(sizes))
    return float(np.log(sizes.mean())), math.hypot(scatter, dimensions * _BLUR_SHIFT * voxel_mm / depth_mm)


def _surface(coverage: Singles, box: Box, grid: Grid) -> tuple[Doubles, Doubles, Doubles]:
    """Some points on it, their outward normals, and the area that each stands for."""
    axes, corner = long_axes(grid), np.array([part.start for part in box])[::-1]
    inside, indices, faces = coverage > 0.5 * coverage.max(), [], []
    for axis in np.flatnonzero(axes):
        steps = np.argwhere(np.diff(inside, axis=2 - axis, prepend=False, append=False))[:, ::-1]
        indices.append(steps - 0.5 * np.eye(3)[axis])
        faces.append(
            np.tile(grid.direction[:, axis] * grid.spacing_mm[axes].prod() / grid.spacing_mm[axis], (len(steps), 1))
        )
    step = sum(map(len, indices)) // _MOST_POINTS + 1
    points, vectors = grid.to_world(np.concatenate(indices)[::step] + corner), np.concatenate(faces)[::step] * step
    padding = axes.astype(int)
    padded = np.pad(np.float32(inside), [(own, own) for own in padding[::-1]])
    part = Grid(
        shape=padded.shape,
        spacing_mm=grid.spacing_mm,
        origin_mm=grid.to_world(corner - padding),
        direction=grid.direction,
    )
    rays = ball(grid, np.zeros(3), 1).rays[::3]
    around = values_at_points(padded[None], part, points[:, None] + 1.3 * grid.spacing_mm[axes].max() * rays)[0]
    normals = (around.mean(axis=1, keepdims=True) - around) @ rays
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-6)
    return points, normals, abs((normals * vectors).sum(axis=1))


def _shift(before: Doubles, after: Doubles, start: int, length: int) -> float | None:
    """In steps, from one profile of slopes to the other. A change of brightness does not move an edge's slope."""
    window = np.hanning(length + 2)[1:-1] ** 0.5
    edge = before[start : start + length].clip(0) * window
    own, other = (np.correlate(slopes, edge) for slopes in (before, after))
    # Of two edges that are alike, the nearer is its own.
    best = int(np.argmax(other * (1 - 0.3 * abs(np.arange(len(other)) - start) / len(other))))
    best, home = (_summit(scores, at) for scores, at in ((other, best), (own, start)))
    if not (0 < best < len(other) - 1 and 0 < home < len(own) - 1) or other[best] < _LEAST_STEEPNESS * own[home]:
        return None
    found = after[best : best + length] * window
    if np.vdot(found, edge) < _LEAST_LIKENESS * np.linalg.norm(found) * np.linalg.norm(edge):
        return None
    return _between_steps(other, best) - _between_steps(own, home)


def _summit(scores: Doubles, at: int) -> int:
    while scores[best := max(at - 1, 0) + int(np.argmax(scores[max(at - 1, 0) : at + 2]))] > scores[at]:
        at = best
    return at


def _between_steps(scores: Doubles, at: int) -> float:
    left, top, right = scores[at - 1 : at + 2]
    return at + 0.5 * (right - left) / max(2 * top - left - right, 1e-12)
