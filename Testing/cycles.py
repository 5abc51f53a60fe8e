"""Simulated 4DCTs of the real chest CT, and what is measured of any study."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.progress import silent
from corelib.radiotherapy.cycle import Cycle, outwards
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.settings.registration import RegistrationSettings
from Testing.breaths import _waves, breath, chest


@dataclass(frozen=True)
class KnownCycle:
    """`places_mm` has, for each phase, where the reference's `points_mm` lie. `tissues` marks some of the points."""

    phases: list[corelib.Volume]
    reference: int
    points_mm: np.ndarray
    places_mm: np.ndarray
    tissues: dict[str, np.ndarray]


def chest_cycle(peak_mm, *, seed, phases=10, shrink=4):
    """Unlike in the sample, each place has its own lag, each phase its own depth, and the heart beats out of step."""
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
    return KnownCycle(scans, phases // 2, points[kept], places[:, kept], tissues)


def noisy(phases, noise_hu, seed):
    random = np.random.default_rng([seed, 2])
    return [corelib.Volume(random.normal(own.array, noise_hu).round().astype(np.int16), own.grid) for own in phases]


def missorted(phases, number, other, slices):
    """One couch position of a phase was taken at another moment."""
    values = phases[number].array.copy()
    values[slices] = phases[other].array[slices]
    return [*phases[:number], corelib.Volume(values, phases[number].grid), *phases[number + 1 :]]


def fields_of(phases, reference, *, cycle, preset="default"):
    """By the phase's number."""
    method, fixed = method_of(RegistrationSettings(preset, init="none", device="cpu")), phases[reference]
    pairs = {str(at): ImagePair(fixed, moving) for at, moving in enumerate(phases) if at != reference}
    if not cycle:
        return {int(name): method.register(pair, silent).field for name, pair in pairs.items()}
    together, names = Cycle(method, fixed, {}), list(map(str, range(len(phases))))
    for name, neighbour in outwards(names, str(reference)):
        together.register(name, pairs[name].moving, neighbour, silent)
    together.steady(names)
    return {int(name): together.solution(name, pair, both_ways=False).result.field for name, pair in pairs.items()}


def tumour_centre_mm(image, near_mm):
    """The centre of mass of what is denser than lung, in the dense piece at `near_mm` and a rim round it."""
    points = voxel_centres_mm(image.grid)
    pieces = ndimage.label(
        ndimage.binary_opening((image.array > -450) & (np.linalg.norm(points - near_mm, axis=-1) < 25))
    )[0]
    own = pieces == pieces[*image.grid.to_index(near_mm).round().astype(int)[::-1]]
    weights = ndimage.binary_dilation(own, np.ones((3, 3, 3))) * np.clip(image.array + 700.0, 0, 600)
    return np.tensordot(weights, points, 3) / weights.sum()


def off_mean_mm(image, study):
    """From the mean of the tumour's centres in the phases. They are measured alike, since vessels touch it."""
    centres = study.tumour_centres_mm
    mean_mm = np.mean(list(map(tumour_centre_mm, study.phases.values(), centres)), axis=0)
    return np.linalg.norm(tumour_centre_mm(image, centres.mean(axis=0)) - mean_mm)


def tissue_noise(image):
    """From second differences in the sample's mediastinum, which moves. Its own texture adds a little."""
    inside = np.linalg.norm(voxel_centres_mm(image.grid) - (18, -28, -40), axis=-1) < 25
    return np.diff(image.array.astype(float), 2, axis=0)[inside[1:-1]].std() / np.sqrt(6)


def joules(dose_path, ct_path, bone_slope=1.0):
    """Read by SimpleITK, with linear densities whose slope may be another above water. The two share a grid."""
    dose, ct = (sitk.ReadImage(path, sitk.sitkFloat64) for path in (dose_path, ct_path))
    excess = sitk.GetArrayFromImage(ct) / 1000
    density = np.maximum(1 + np.where(excess > 0, bone_slope, 1) * excess, 0)
    return (sitk.GetArrayFromImage(dose) * density).sum() * np.prod(ct.GetSpacing()) / 1e6
