"""The outline of a roundish lesion in one visit, found along rays from its middle, to a part of a voxel.

A ray that runs on into a vessel or the chest wall finds no edge. The outline is spanned across those.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, voxel_centres_mm
from corelib.geometry.regridding import long_axes, resolution_along
from corelib.geometry.sampling import values_at_points
from corelib.tracking.stacks import Box, Marks, Singles, middle, spread

_RAYS, _MODES, _SAMPLES, _ROUNDS = {2: 48, 3: 162}, {2: 11, 3: 25}, 44, 5
_LEAST_OPEN, _MOST_ROUGHNESS, _LEAST_CONTRAST_TO_NOISE = 0.5, 0.25, 4.0
# Of the radius: the usual height of a lobe, and of what is finer. Then a lobe's width, in radians.
_LOBES, _RIPPLES, _LOBE_WIDTH = 0.1, 0.04, 0.55
# In voxels, by how much an edge may be misplaced all round: always, for noise over contrast, and for the attached part.
_EDGE_ERROR, _PER_NOISE, _PER_ATTACHED = 0.008, 0.15, 0.05
# Of the radius, for a lesion whose whole outline would be guessed.
_GUESSED = 0.035
# The error of a ball whose radius is one slice: much depends on where the slices cut it.
_FEW_SLICES = 0.06
# Of what a Gaussian blur with the same edge would do. Slices are slabs; this was fitted to drawn balls.
_DRAWN_IN = 0.72


@dataclass(frozen=True)
class Outline:
    """`radii_mm` lie along the rows of `rays`. Those that are `open` end at an edge, between the two levels.

    `error` is the standard error of the logarithm of its size.
    """

    centre_mm: Doubles
    rays: Doubles
    radii_mm: Doubles
    open: Marks
    inside: float
    outside: float
    error: float

    @property
    def dimensions(self) -> int:
        return 3 if len(self.rays) == _RAYS[3] else 2

    @property
    def radius_mm(self) -> float:
        """Of a ball of the same size."""
        return float(np.mean(self.radii_mm**self.dimensions) ** (1 / self.dimensions))

    @property
    def roughness(self) -> float:
        return float(self.radii_mm.std()) / self.radius_mm

    def beyond_mm(self, offsets_mm: Doubles) -> Doubles:
        """How far outside it points lie, which are given from its centre."""
        nearest = (offsets_mm.astype(np.float32) @ self.rays.T.astype(np.float32)).argmax(axis=-1)
        return np.linalg.norm(offsets_mm, axis=-1) - self.radii_mm[nearest]

    def on(self, grid: Grid, margin_mm: float) -> tuple[Box, Doubles]:
        """A box of the grid round it, and how far outside it each voxel lies."""
        box, part = box_round(grid, self.centre_mm[None], self.radii_mm.max() + margin_mm)
        return box, self.beyond_mm(voxel_centres_mm(part) - self.centre_mm)


def outline_at(
    image: Volume, centre_mm: Doubles, radius_mm: float, sign: float, level: float | None = None
) -> Outline | None:
    """Of a bright lesion of about that radius, or with a negative `sign` a dark one. None if there is none.

    `level` is its intensity, if that is known. The middle of a small lesion is too blurred to show it.
    """
    grid, axes = image.grid, long_axes(image.grid)
    dimensions = int(axes.sum())
    rays = _directions(dimensions) @ grid.direction[:, axes].T
    voxel_mm, start_mm, first_radius_mm = resolution_along(grid, rays.T), centre_mm, radius_mm
    for done in range(_ROUNDS):
        steps = np.linspace(0, 2 * radius_mm + 2 * voxel_mm.max(), _SAMPLES)
        points = centre_mm + rays[:, None] * steps[:, None]
        profiles = sign * values_at_points(image.array[None], grid, points, outside=np.nan)[0]
        if not (edges := _edges(profiles, steps, radius_mm, voxel_mm, None if level is None else sign * level)):
            return None
        distances, is_open, blur_mm2, inside, outside, noise = edges
        if is_open.mean() < (_LEAST_OPEN if done else 0.7 * _LEAST_OPEN):
            return None
        radii, is_open, shift = _spanned(distances, is_open, dimensions)
        before_mm, radius_mm, step = radius_mm, float(radii.mean()), shift @ grid.direction[:, axes].T
        if np.linalg.norm(centre_mm - start_mm) > 1.2 * max(radius_mm, first_radius_mm) or radii.min() <= 0:
            return None
        if done and np.linalg.norm(step) < 0.05 * radius_mm and abs(before_mm / radius_mm - 1) < 0.1:
            break
        centre_mm = centre_mm + step
    else:
        return None
    is_round = is_open.mean() >= _LEAST_OPEN and radii.std() < _MOST_ROUGHNESS * radius_mm
    if not is_round or inside - outside < _LEAST_CONTRAST_TO_NOISE * noise or radius_mm < 0.7 * voxel_mm.mean():
        return None
    if not grid.contains(centre_mm + rays * (radii + voxel_mm / 2)[:, None]).all():
        return None
    # A blur draws a curved edge inwards.
    radii = radii + (dimensions - 1) * min(_DRAWN_IN * blur_mm2 / radius_mm, 0.2 * radius_mm) / 2
    closed = 1 - is_open.mean()
    edge_mm = voxel_mm.mean() * math.hypot(_EDGE_ERROR, _PER_NOISE * noise / (inside - outside), _PER_ATTACHED * closed)
    error = dimensions * math.hypot(edge_mm / radius_mm, _GUESSED * closed**1.5)
    error = math.hypot(error, _FEW_SLICES * (voxel_mm.max() / radius_mm) ** 2)
    return Outline(centre_mm, rays, radii, is_open, sign * inside, sign * outside, error)


def _edges(
    profiles: Singles, steps: Doubles, radius_mm: float, voxel_mm: Doubles, level: float | None
) -> tuple[Doubles, Marks, float, float, float, float] | None:
    """Where each ray falls halfway, and whether it falls fully. Then the blur's variance, both levels and the noise."""
    core, rows, step = profiles[:, steps <= 0.4 * radius_mm], np.arange(len(profiles)), steps[1]
    if not np.isfinite(core).all():
        return None
    inside = middle(core) if level is None else level
    profiles = np.where(np.isfinite(profiles), profiles, inside)
    outside = middle(profiles[::2, steps > 1.2 * radius_mm], 0.3)
    for _ in range(2):
        if inside <= outside:
            return None
        is_below = profiles < (inside + outside) / 2
        first = is_below.argmax(axis=1)
        past = first + np.ceil((1.1 * voxel_mm + 0.05 * radius_mm) / step).astype(int)
        beyond = profiles[rows, past.clip(max=_SAMPLES - 1)]
        is_open = (first > 0) & (past < _SAMPLES) & (beyond < outside + 0.3 * (inside - outside))
        if is_open.sum() < 0.2 * len(rows):
            return None
        outside = middle(beyond[is_open])
    # Each ray falls to what lies beyond it: in brighter surroundings, a common level would be crossed too late.
    half = (inside + np.where(is_open, beyond, outside)) / 2
    first = np.where(is_open, (profiles < half[:, None]).argmax(axis=1), first)
    above, below = profiles[rows, first - 1], profiles[rows, first]
    fall = np.maximum(above - below, 1e-9)
    distances = steps[first] - step * (half - below) / fall
    widths = (inside - outside) * step / fall[is_open]
    blur_mm2 = float(np.mean(np.minimum(widths, 2 * middle(widths)) ** 2)) / (2 * np.pi)
    noise = math.hypot(spread(core[:, -1] - middle(core[:, -1])), spread(beyond[is_open] - outside)) / math.sqrt(2)
    return distances, is_open, blur_mm2, inside, outside, noise


def _spanned(distances: Doubles, is_open: Marks, dimensions: int) -> tuple[Doubles, Marks, Doubles]:
    """A ball with smooth lobes, fitted to the open rays: all radii, the rays that agree, and the ball's offset."""
    directions, size, kept = _directions(dimensions), middle(distances[is_open]), is_open
    for shapes, tolerance in zip(_shapes(dimensions), (0.2, 0.08, 0.08), strict=True):
        known = shapes[kept]
        normal = known.T @ known + _RIPPLES**2 * np.eye(shapes.shape[1])
        radii = size * (1 + shapes @ np.linalg.solve(normal, (distances[kept] / size - 1) @ known))
        misses = (distances - radii) / size
        # What is attached only ever lengthens a ray.
        agrees = is_open & (misses < max(tolerance, 2.5 * spread(misses[kept]))) & (misses > -0.4)
        kept = agrees if agrees.sum() > dimensions else kept
    radii = np.where(kept, distances, radii)
    return radii, kept, dimensions * (radii @ directions) / len(radii)


@cache
def _directions(dimensions: int) -> Doubles:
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
    cosines = _directions(dimensions) @ _directions(dimensions).T
    lobes = np.exp((cosines - 1) / _LOBE_WIDTH**2)
    modes = (np.linalg.eigh(1 + cosines + (share * _LOBES) ** 2 * lobes) for share in (0.1, 0.4, 1))
    return [vectors[:, -count:] * np.sqrt(values[-count:]) for values, vectors in modes]
