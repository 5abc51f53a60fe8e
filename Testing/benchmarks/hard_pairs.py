"""Harder copies of a pair, whose landmarks are as exact as the pair's own."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.quality.landmark_error import pair_landmarks

_PADDING_BELOW_HU = -1500


def noisy(pair, deviation_hu=150, seed=0):
    """Independent white noise on both scans."""
    random = np.random.default_rng(seed)

    def with_noise(volume):
        noise = random.normal(0, deviation_hu, volume.grid.shape) * (volume.array > _PADDING_BELOW_HU)
        return corelib.Volume((volume.array + noise).astype(np.float32), volume.grid)

    return replace(pair, fixed=with_noise(pair.fixed), moving=with_noise(pair.moving))


def deeper_breath(pair, motion_mm=40):
    """The fixed lungs squeezed from below by `motion_mm` more at their base, sliding along the chest wall."""
    grid, lungs = pair.fixed.grid, pair.lungs.array > 0
    points = voxel_centres_mm(grid)
    base, apex = points[lungs, 2].min(), points[lungs, 2].max()
    cavity = ndimage.gaussian_filter(lungs.any(axis=0).astype(float), 8 / grid.spacing_mm[0])

    def motion(points):
        x, y, z = np.moveaxis(points - grid.origin_mm, -1, 0)
        inside = ndimage.map_coordinates(cavity, _indices(grid, points)[1:], order=1, mode="nearest")
        depth = np.clip((apex - points[..., 2]) / (apex - base), 0, 1.1)
        down = depth * inside * (0.85 + 0.15 * np.sin(x / 25) * np.cos(y / 30))
        return motion_mm * np.stack([0.12 * np.sin(z / 40 + y / 50), 0.25 * np.sin(z / 70 + x / 60), -down], axis=-1)

    sources = _indices(grid, points + motion(points))
    voxels = ndimage.map_coordinates(pair.fixed.array, sources, np.float32, order=1, mode="nearest")
    lungs = ndimage.map_coordinates(lungs, sources, order=0)
    # Squeezed lung is denser.
    voxels[lungs & (voxels < 0)] *= 0.92
    moved = pair.landmarks.fixed_mm
    for _ in range(200):
        moved = (moved + pair.landmarks.fixed_mm - motion(moved)) / 2
    ends = corelib.Landmarks(moved), corelib.Landmarks(pair.landmarks.moving_mm)
    return replace(
        pair,
        fixed=corelib.Volume(voxels, grid),
        lungs=corelib.Volume(lungs, grid),
        landmarks=pair_landmarks(*ends, grid, pair.moving.grid),
    )


def _indices(grid, points):
    return np.moveaxis(grid.to_index(points), -1, 0)[::-1]


VARIANTS = {"plain": lambda pair: pair, "noisy": noisy, "deeper": deeper_breath}
