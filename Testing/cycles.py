"""Simulated 4DCTs of the real chest CT. Unlike the sample's, their motion is not a sum of a few patterns."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from Testing.breaths import _waves, breath, chest


@dataclass(frozen=True)
class Cycle:
    """`places_mm` has, for each phase, where the reference's `points_mm` lie. `tissues` marks some of the points."""

    phases: list[corelib.Volume]
    reference: int
    points_mm: np.ndarray
    places_mm: np.ndarray
    tissues: dict[str, np.ndarray]


def chest_cycle(peak_mm, *, seed, phases=10, shrink=4):
    """Without noise. Each place has its own lag, each phase its own depth, and the heart beats out of step."""
    (inhale, lungs), random, deepest = (
        chest(shrink),
        np.random.default_rng([seed, 1]),
        breath(peak_mm, seed=seed, shrink=shrink),
    )
    grid, voxels = inhale.grid, voxel_centres_mm(inhale.grid).astype(np.float32)
    lags = 0.03 * _waves(random, grid, 50)[..., None] + np.float32([0.1, 0.1, 0])
    outwards = (voxels - voxels[lungs].mean(axis=0) - (25, -30, -35)) / 40
    beat_mm = 2.5 * outwards * np.exp(-(outwards**2).sum(axis=-1, keepdims=True) / 2)
    scans, pulls = [], []
    for number in range(phases):
        depth = np.cos(np.pi * (number / phases - lags)) ** 2
        depth = depth ** (1 + seed % 3) * random.uniform(0.9, 1.1)
        pulls.append(
            corelib.DisplacementField(deepest.motion.vectors_mm * (1 - depth) + random.uniform(-1, 1) * beat_mm, grid)
        )
        sources = np.moveaxis(grid.to_index(voxels + pulls[-1].vectors_mm), -1, 0)[::-1]
        scan = ndimage.map_coordinates(inhale.array, sources, order=3, mode="nearest")
        denser = np.minimum((scan + 1000) * pulls[-1].jacobian().array - 1000, np.maximum(scan, 40))
        scan += ndimage.map_coordinates(lungs.astype(np.float32), sources, order=1, mode="nearest") * (denser - scan)
        scans.append(corelib.Volume(scan, grid))
    chosen = tuple(random.permutation(np.argwhere(deepest.tissues["body"]))[:40_000].T)
    points = voxels[chosen].astype(float)
    places = np.array([pull.to_fixed(pulls[phases // 2].to_moving(points)) for pull in pulls])
    kept = grid.contains(places).all(axis=0)
    tissues = {name: inside[chosen][kept] for name, inside in deepest.tissues.items()}
    return Cycle(scans, phases // 2, points[kept], places[:, kept], tissues)


def noisy(phases, noise_hu, seed):
    random = np.random.default_rng([seed, 2])
    return [corelib.Volume(random.normal(own.array, noise_hu).round().astype(np.int16), own.grid) for own in phases]


def missorted(phases, number, other, slices):
    """One couch position of a phase was taken at another moment."""
    values = phases[number].array.copy()
    values[slices] = phases[other].array[slices]
    return [*phases[:number], corelib.Volume(values, phases[number].grid), *phases[number + 1 :]]
