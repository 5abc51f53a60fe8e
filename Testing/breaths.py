"""Simulated breaths of the real chest CT, whose motion is known at every voxel.

The organs slide along straight lines inside the ribs. Everything also lifts and bends smoothly.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage, spatial, special

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.radiotherapy.breathing import lungs_of
from Testing.scenes import data_folder

_AIR_HU, _BODY_HU, _BONE_HU = -1000, -500, 200


@dataclass(frozen=True)
class Breath:
    """`depth_mm` is the distance inside the sliding surface. `tissues` marks only what stays in the moving image."""

    fixed: corelib.Volume
    moving: corelib.Volume
    motion: corelib.DisplacementField
    depth_mm: np.ndarray
    tissues: dict[str, np.ndarray]

    def errors_mm(self, field):
        errors = np.linalg.norm(field.vectors_mm - self.motion.vectors_mm, axis=-1)
        return {name: float(errors[inside].mean()) for name, inside in self.tissues.items()}


@cache
def chest(shrink=2):
    scan = corelib.read_volume(data_folder() / "lung/chest-ct-dicom")
    depth, height, width = scan.grid.shape
    blocks = np.maximum(scan.array, -1024).reshape(depth, height // shrink, shrink, width // shrink, shrink)
    grid = corelib.Grid(
        shape=(depth, height // shrink, width // shrink),
        spacing_mm=scan.grid.spacing_mm * (shrink, shrink, 1),
        origin_mm=scan.grid.to_world([[(shrink - 1) / 2, (shrink - 1) / 2, 0]])[0],
        direction=scan.grid.direction,
    )
    volume = corelib.Volume(blocks.mean(axis=(2, 4), dtype=np.float32), grid)
    return volume, lungs_of(volume).array > 0


def breath(peak_mm, *, seed=0, shrink=2, noise_hu=20):
    """The seed also chooses how sharp the surface is, how it leans, and whether the spine stays behind."""
    (inhale, lungs), random = chest(shrink), np.random.default_rng(seed)
    grid = inhale.grid
    points = voxel_centres_mm(grid).astype(np.float32)
    x, y, z = np.moveaxis(points - points[lungs].mean(axis=0), -1, 0)
    lean = random.uniform(-0.08, 0.08, 2) * (seed % 3 > 0)
    depth_mm = _depth_mm(x - lean[0] * z, y - lean[1] * z, lungs, holds_spine=seed % 2)
    inside = special.expit(depth_mm / random.uniform(0.5, 2))
    base, apex = z[lungs].min(), z[lungs].max()
    descent = ndimage.gaussian_filter1d(np.clip((apex - z) / (apex - base - 20), 0, 1), 5, axis=0, mode="nearest")
    descent = inside * descent * (0.87 + 0.13 * _waves(random, grid, 60) / 2)
    lift = (y - y[lungs].max() - 40) / np.ptp(y[lungs])
    vectors = peak_mm * np.stack([0.03 * x / 150 - lean[0] * descent, 0.12 * lift - lean[1] * descent, -descent], -1)
    within = special.expit(depth_mm / 6)[..., None]
    vectors += peak_mm / 50 * within * np.stack([_waves(random, grid, 20) for _ in range(3)], axis=-1)
    motion = corelib.DisplacementField(vectors, grid)

    sources = np.moveaxis(grid.to_index(points + vectors), -1, 0)[::-1]
    exhale = ndimage.map_coordinates(inhale.array, sources, order=3, mode="nearest")
    in_lungs = ndimage.map_coordinates(lungs.astype(np.float32), sources, order=1, mode="nearest")
    denser = np.minimum(_AIR_HU + (exhale - _AIR_HU) * motion.jacobian().array, np.maximum(exhale, 40))
    exhale += in_lungs * (denser - exhale)
    body = np.array([ndimage.binary_fill_holes(ndimage.binary_opening(s > _BODY_HU, iterations=2)) for s in exhale])
    body &= grid.contains(points + vectors)
    tissues = {"lung": body & (in_lungs > 0.5), "bone": body & (exhale > _BONE_HU) & (in_lungs < 0.5), "body": body}
    fixed, moving = (
        corelib.Volume(np.round(random.normal(scan, noise_hu)).astype(np.int16), grid)
        for scan in (exhale, inhale.array)
    )
    return Breath(fixed, moving, motion, depth_mm, tissues)


def _depth_mm(x, y, lungs, *, holds_spine):
    """Inside the convex hull of the lungs as seen from below, on a map with cells of a millimetre."""
    seen = np.c_[x[lungs], y[lungs]][::7]
    faces = spatial.ConvexHull(seen).equations
    cells = np.stack(np.meshgrid(*[np.arange(-250, 250)] * 2, indexing="ij"), axis=-1)
    depth = -(cells @ faces[:, :2].T + faces[:, 2]).max(axis=-1) - 2
    if holds_spine:
        behind = np.maximum(seen[:, 1].max() - 35 - cells[..., 1], 0)
        depth = np.minimum(depth, np.hypot(cells[..., 0] - seen[:, 0].mean(), behind) - 26)
    return ndimage.map_coordinates(ndimage.gaussian_filter(depth, 3), [x + 250, y + 250], np.float32, order=1)


def _waves(random, grid, sigma_mm):
    """Smooth noise with a deviation of 1."""
    coarse = np.maximum(np.round(grid.extent_mm[::-1] / sigma_mm * 2), 2).astype(int)
    smooth = ndimage.gaussian_filter(random.normal(size=coarse), 2, mode="wrap")
    for axis, side in enumerate(grid.shape):
        smooth = ndimage.zoom(smooth, [side / coarse[axis] if other == axis else 1 for other in range(3)], order=3)
    return (smooth / smooth.std()).astype(np.float32)
