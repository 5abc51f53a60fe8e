"""Images whose values are known at every point, so that any motion can be drawn exactly."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from corelib import Grid, Volume
from corelib.geometry.grid import centred_grid, voxel_centres_mm

CENTRE_MM = np.array([31.0, -112.0, 457.0])


def data_folder():
    return Path(os.environ.get("CHRONOREG_DATA", Path(__file__).parents[2] / "shared" / "data"))


def rotation(*degrees):
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()


def awkward_grid():
    """Oblique, anisotropic, left-handed and odd-sized."""
    spacing = np.array([1.7, 2.1, 2.9])
    return centred_grid(CENTRE_MM, spacing * (47, 41, 29), spacing, rotation(17, -24, 33) * (1, -1, 1))


def pattern(points_mm, seed=0):
    """A sum of plane waves from 12 to 120 mm long."""
    random = np.random.default_rng(seed)
    directions = random.normal(size=(40, points_mm.shape[-1]))
    lengths = np.geomspace(12, 120, 40)
    waves = 2 * np.pi * directions / (np.linalg.norm(directions, axis=1) * lengths)[:, None]
    return np.cos(points_mm @ waves.T + random.uniform(0, 7, 40)) @ (10 * np.sqrt(lengths))


@lru_cache(16)
def _remembered_pattern(points, shape, seed):
    return pattern(np.frombuffer(points).reshape(shape), seed)


def textured(grid, to_pattern=lambda points: points, seed=0):
    """Many tests draw the same small images, which takes as long as registering them."""
    points = np.asarray(to_pattern(voxel_centres_mm(grid)), float)
    values = _remembered_pattern(points.tobytes(), points.shape, seed) if points.size < 2e6 else pattern(points, seed)
    return Volume(values.astype(np.float32), grid)


def swirl(points_mm):
    """A smooth motion of up to 4 mm."""
    return points_mm + 2.5 * np.sin(np.roll(points_mm, 1, axis=-1) / 22)


def interior_points(grid, count=300):
    sides = np.array(grid.shape[::-1]) - 1
    return grid.to_world(np.random.default_rng(1).uniform(0.2, 0.8, (count, grid.ndim)) * sides)


def mean_distance(first, second):
    return float(np.linalg.norm(np.subtract(first, second), axis=-1).mean())


def stored_otherwise(volume, order, flips):
    """The same voxels in the same places, with the x, y and z axes reordered and then some reversed."""
    grid, order = volume.grid, list(order)
    array = np.flip(volume.array.T.transpose(order), np.flatnonzero(flips)).T
    direction = grid.direction[:, order] * np.where(flips, -1, 1)
    return Volume(array, centred_grid(grid.centre_mm, grid.extent_mm[order], grid.spacing_mm[order], direction))


def moved(volume, linear=None, shift_mm=(0, 0, 0)):
    """The same voxels under a header that was turned about the origin and then shifted."""
    grid, linear = volume.grid, np.eye(3) if linear is None else linear
    return Volume(
        volume.array,
        Grid(
            shape=grid.shape,
            spacing_mm=grid.spacing_mm,
            origin_mm=linear @ grid.origin_mm + shift_mm,
            direction=linear @ grid.direction,
        ),
    )
