"""A cone-beam CT simulated from a CT, under a couch shift that is known exactly."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from corelib import Volume
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from Testing.scenes import rotation

_AIR_HU = -1000
_SOURCE_TO_AXIS_MM = 1000


@dataclass(frozen=True)
class SimulatedCbct:
    """`to_ct` is the couch's matrix from CBCT to CT points, and `inside` the true field of view."""

    volume: Volume
    inside: np.ndarray
    to_ct: np.ndarray
    isocentre_mm: np.ndarray

    def points_mm(self, count=2000):
        """Random voxel centres from the whole field of view."""
        indices = np.random.default_rng(0).permutation(np.argwhere(self.inside))[:count]
        return self.volume.grid.to_world(indices[:, ::-1])


def simulated_cbct(
    ct,
    *,
    shift_mm=(6, -4, 8),
    degrees=(1.5, -1, 2),
    isocentre_mm=None,
    diameter_mm=250,
    length_mm=180,
    spacing_mm=(1, 1, 2),
    shading=0.25,
    rings_hu=30,
    noise_hu=30,
    fill=_AIR_HU,
    deformation=lambda points: points,
    seed=0,
):
    """A CBCT point p shows the CT at `to_ct(deformation(p))`. The couch turns about the isocentre.

    `shading` is the part of the attenuation that cupping and a one-sided drift change. Air is clipped, as scanners do.
    """
    random = np.random.default_rng(seed)
    isocentre = ct.grid.centre_mm if isocentre_mm is None else np.asarray(isocentre_mm, float)
    extent = np.array([diameter_mm + 10, diameter_mm + 10, length_mm])
    grid = centred_grid(isocentre, extent, np.array(spacing_mm, float), np.eye(3))
    points, turn = voxel_centres_mm(grid), rotation(*degrees)
    to_ct = affine(turn, isocentre + shift_mm - turn @ isocentre)
    sources = np.moveaxis(ct.grid.to_index(apply_affine(to_ct, deformation(points))), -1, 0)[::-1]
    hounsfield = ndimage.map_coordinates(np.maximum(ct.array, _AIR_HU), sources, np.float32, order=1, mode="nearest")

    x, y, z = np.moveaxis(points - isocentre, -1, 0)
    radii, wall, towards = np.hypot(x, y), diameter_mm / 2, random.uniform(0, 2 * np.pi)
    drift = (x * np.cos(towards) + y * np.sin(towards)) / wall + z / length_mm
    gain = 1 + shading * ((radii / wall) ** 2 - 0.7 + 0.5 * drift)
    scatter = 200 * shading * (1 + np.sin(x / 50 + towards) * np.cos(y / 70))
    ring_radii = np.arange(0, diameter_mm, 1.5)
    rings = np.interp(radii, ring_radii, random.normal(0, rings_hu, len(ring_radii)))
    hounsfield = random.normal(_AIR_HU + (hounsfield - _AIR_HU) * gain + scatter + rings, noise_hu)

    # A voxel is reconstructed only if it stays in the cone when the source is nearest.
    inside = (radii <= wall) & (abs(z) <= length_mm / 2 * (1 - radii / _SOURCE_TO_AXIS_MM))
    voxels = np.where(inside, np.maximum(hounsfield, _AIR_HU).round(), fill).astype(np.int16)
    return SimulatedCbct(Volume(voxels, grid), inside, to_ct, isocentre)
