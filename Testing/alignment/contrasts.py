"""Pairs whose intensities do not rise together."""

import numpy as np

from corelib import Volume
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import grid_in_3d, voxel_centres_mm
from corelib.preprocessing.intensities import prepared
from Testing.scenes import interior_points, mean_distance, rotation, textured


def folded(volume):
    """Dark and bright alike become bright, under a shading and with noise."""
    values = abs(volume.array - volume.array.mean()) / volume.array.std()
    shading = 1 + 0.3 * np.sin(voxel_centres_mm(volume.grid)[..., 0] / 40)
    return Volume(values * shading + np.random.default_rng(0).normal(0, 0.05, values.shape), volume.grid)


def prepared_pair(fixed, moving, fixed_mask=None, moving_mask=None, *, raw=False):
    return prepared(fixed, fixed_mask, "fixed", raw=raw), prepared(moving, moving_mask, "moving", raw=raw)


def motion(grid, degrees, shift_mm):
    """About the grid's centre."""
    turn, centre = rotation(*degrees), grid_in_3d(grid).centre_mm
    return affine(turn, centre - turn @ centre + shift_mm)


def error_mm(matrix, truth, grid):
    points = interior_points(grid_in_3d(grid))
    return mean_distance(apply_affine(matrix, points), apply_affine(truth, points))


def seen_through(truth, grid):
    """The fixed image that `truth` maps onto `textured`."""
    return textured(grid, lambda points: apply_affine(truth, points))
