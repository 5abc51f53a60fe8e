"""The outline of a lesion in one visit, found along rays from its middle, to a part of a voxel.

A ray that runs on into a vessel or the chest wall finds no edge. The outline is spanned across those.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round
from corelib.geometry.regridding import long_axes, resolution_along
from corelib.geometry.volume import adopt_volume
from corelib.tracking.edges import Edges, edges_in
from corelib.tracking.stacks import Marks, middle, spread
from corelib.tracking.stars import Star, spanned

_ALONG, _ROUNDS = np.linspace(0, 1, 44), 6
# Of the rays, so many must find an edge, and so many may be spanned.
_LEAST_OPEN, _MOST_SPANNED = 0.4, 0.75
# Over its radius, the spread of its radii and a voxel. Then the noise over its contrast.
_MOST_ROUGHNESS, _COARSEST, _MOST_NOISE = 0.3, 1.4, 0.4
# With less contrast over noise, the image is smoothed first.
_CLEAR = 8.5
# In voxels, by how much an edge may be misplaced all round: always, for noise over contrast, and for the attached part.
_EDGE_ERROR, _PER_NOISE, _PER_ATTACHED = 0.008, 0.15, 0.05
# Of the radius, for a lesion whose whole outline would be guessed.
_GUESSED = 0.035
# The error of a ball whose radius is one slice: much depends on where the slices cut it.
_FEW_SLICES = 0.06
# These were fitted to the errors of 343 simulated ratios.
_SCATTER, _BIAS, _PER_CLUTTER = 0.25, 0.04, 0.28
# Of what a Gaussian blur with the same edge would do. Slices are slabs; this was fitted to drawn balls.
_DRAWN_IN = 0.72


@dataclass(frozen=True)
class Outline(Star):
    """The rays that are `open` end at an edge, between the two levels.

    The image was smoothed by `smoothing_mm`. `error` is the standard error of the logarithm of its size. Most of that
    is the same in two visits, but not its `scatter`. As the lesion changes, it errs by its `bias` times the log ratio.
    """

    open: Marks
    inside: float
    outside: float
    smoothing_mm: float
    error: float
    scatter: float
    bias: float

    @property
    def contrast(self) -> float:
        return self.inside - self.outside


def outline_at(
    image: Volume,
    guess: Star,
    sign: float,
    *,
    level: float | None = None,
    smoothing_mm: float | None = None,
    is_centred: bool = False,
) -> Outline | None:
    """Of a bright lesion of about that place, size and shape, or with a negative `sign` a dark one, if there is one.

    `level` is its intensity, if that is known. The middle of a small lesion is too blurred to show it.
    """
    grid, rays, dimensions, star = image.grid, guess.rays, guess.dimensions, guess
    smoothing_mm = _smoothing_for(image, guess, sign) if smoothing_mm is None else smoothing_mm
    part = smoothed_round(image, guess, smoothing_mm)
    voxel_mm = np.hypot(resolution_along(grid, rays.T), 2 * smoothing_mm)
    for done in range(_ROUNDS):
        steps = _ALONG * (star.radii_mm + star.radius_mm + 2 * voxel_mm.max())[:, None]
        profiles = sign * star.profiles(part.array, part.grid, steps)
        edges = edges_in(profiles, steps, star, voxel_mm, None if level is None else sign * level)
        if not edges or edges.open.mean() < (_LEAST_OPEN if done else 0.6 * _LEAST_OPEN):
            return None
        fitted, is_open = spanned(edges.distances, edges.open, guess.radii_mm, dimensions)
        if fitted.min() <= 0:
            return None
        found = Star(star.centre_mm, rays, np.where(is_open, edges.distances, fitted))
        if np.linalg.norm(star.centre_mm - guess.centre_mm) > 1.2 * max(found.radius_mm, guess.radius_mm):
            return None
        bulges = found.radii_mm - guess.radii_mm * found.radius_mm / guess.radius_mm
        step = (not is_centred) * dimensions * bulges @ rays / len(rays)
        unrest = max(float(np.linalg.norm(step)), abs(star.radius_mm - found.radius_mm) / 2) / found.radius_mm
        if done and unrest < (0.05 if done < _ROUNDS - 2 else 0.15):
            is_like = np.std(found.radii_mm / guess.radii_mm) < _MOST_ROUGHNESS * found.radius_mm / guess.radius_mm
            is_whole = np.isfinite(found.profiles(image.array, grid, (found.radii_mm + voxel_mm / 2)[:, None])).all()
            edges = edges._replace(open=is_open)
            return _outline(found, edges, sign, voxel_mm, smoothing_mm) if is_like and is_whole else None
        star = Star(star.centre_mm + step, rays, np.maximum(fitted - rays @ step, 0.3 * found.radius_mm))
    return None


def _outline(star: Star, edges: Edges, sign: float, voxel_mm: Doubles, smoothing_mm: float) -> Outline | None:
    radius_mm, dimensions, closed = star.radius_mm, star.dimensions, 1 - float(edges.open.mean())
    noise, coarseness = edges.noise / (edges.inside - edges.outside), float(voxel_mm.mean()) / radius_mm
    if closed > _MOST_SPANNED or noise > _MOST_NOISE or coarseness > _COARSEST:
        return None
    # A blur draws a curved edge inwards.
    drawn_in_mm2 = _DRAWN_IN * edges.blur_mm2 + (1 - _DRAWN_IN) * smoothing_mm**2
    radii = star.radii_mm + (dimensions - 1) * min(drawn_in_mm2 / radius_mm, 0.2 * radius_mm) / 2
    edge = coarseness * math.hypot(_EDGE_ERROR, _PER_NOISE * noise, _PER_ATTACHED * closed)
    slices = (float(voxel_mm.max()) / radius_mm) ** 2
    return Outline(
        star.centre_mm,
        star.rays,
        radii,
        open=edges.open,
        inside=sign * edges.inside,
        outside=sign * edges.outside,
        smoothing_mm=smoothing_mm,
        error=math.hypot(dimensions * edge, dimensions * _GUESSED * closed**1.5, _FEW_SLICES * slices),
        scatter=math.hypot(dimensions * _SCATTER * noise * coarseness, _FEW_SLICES * slices / 3),
        bias=coarseness * math.hypot(_BIAS, _PER_CLUTTER * edges.clutter),
    )


def smoothed_round(image: Volume, star: Star, sigma_mm: float) -> Volume:
    if not sigma_mm:
        return image
    box, part = box_round(image.grid, star.centre_mm[None], star.radii_mm.max() + 1.5 * star.radius_mm + 8 * sigma_mm)
    sigmas = (sigma_mm / part.spacing_mm * long_axes(part))[::-1]
    return adopt_volume(scipy.ndimage.gaussian_filter(image.array[box], sigmas, truncate=2.5), part)


def _smoothing_for(image: Volume, guess: Star, sign: float) -> float:
    """As much as a faint lesion needs to stand clear of the noise, and as its size allows."""
    grid = image.grid
    voxel_mm = float(grid.spacing_mm[long_axes(grid)].min())
    shares = np.array([0.45, 0.65, 1.35, 1.6])
    steps = np.c_[guess.radii_mm[:, None] * shares, guess.radii_mm[:, None] * shares + 1.5 * voxel_mm]
    values = sign * guess.profiles(image.array, grid, steps)
    if not len(values := values[np.isfinite(values).all(axis=1)]):
        return 0.0
    contrast = max(middle(values[:, 0]), middle(values[:, 1])) - middle(values[:, 2:4], 0.4)
    # Between voxels, interpolation hides some of the noise.
    noise = min(spread(values[:, 4] - values[:, 0]), spread(values[:, 7] - values[:, 3]))
    if contrast > _CLEAR * noise or contrast < 0.7 * noise:
        return 0.0
    return min(0.42 * voxel_mm * (_CLEAR * noise / contrast) ** (2 / guess.dimensions), guess.radius_mm / 4)
