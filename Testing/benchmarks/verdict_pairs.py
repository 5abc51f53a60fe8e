"""Pairs for the verdict to judge, each with a truth that owes nothing to the verdict."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.composing import matrix_field
from corelib.geometry.field import field_on
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.registration.methods import method_of
from corelib.registration.methods.imported import ImportedField
from corelib.registration.pair import ImagePair
from corelib.samples import breathing_pair
from corelib.settings.registration import RegistrationSettings
from Testing.benchmarks import multimodal, pairs, sliding
from Testing.breaths import breath, chest
from Testing.cbct import simulated_cbct
from Testing.scenes import data_folder


@dataclass(frozen=True)
class Case:
    """`points` lie at `targets`, where that is known. With `imported`, that field is the result."""

    fixed: corelib.Volume
    moving: corelib.Volume
    points: np.ndarray | None = None
    targets: np.ndarray | None = None
    motion: corelib.DisplacementField | None = None
    mask: corelib.Volume | None = None
    start: np.ndarray | None = None
    imported: corelib.DisplacementField | None = None
    options: dict = field(default_factory=dict)

    def solved(self):
        method = method_of(RegistrationSettings(device="cpu", **self.options))
        method = ImportedField(self.imported) if self.imported else method
        pair = ImagePair(self.fixed, self.moving, self.mask, start=self.start)
        return method.solve(pair, lambda *_: None, both_ways=True)

    def errors_mm(self, found):
        return None if self.points is None else np.linalg.norm(found.to_moving(self.points) - self.targets, axis=1)

    def right_field(self):
        return self.motion or field_on(self.solved().result.field, self.fixed.grid)


def read(path):
    return corelib.read_volume(data_folder() / path)


def shrunk(volume, spacing_mm):
    grid = volume.grid
    small = centred_grid(grid.centre_mm, grid.extent_mm, np.maximum(grid.spacing_mm, spacing_mm), grid.direction)
    sigmas = 0.5 * np.sqrt((small.spacing_mm / grid.spacing_mm) ** 2 - 1)[::-1]
    blurred = ndimage.gaussian_filter(volume.array.astype(np.float32), np.nan_to_num(sigmas))
    return corelib.Volume(values_at(corelib.Volume(blurred, grid), voxel_centres_mm(small), 1), small)


def values_at(volume, points, order):
    indices = np.moveaxis(volume.grid.to_index(points), -1, 0)[::-1]
    return ndimage.map_coordinates(volume.array, indices, np.float32, order=order, mode="nearest")


def _points_in(grid, inside):
    return grid.to_world(np.random.default_rng(0).permutation(np.argwhere(inside))[:4000, ::-1])


def _tissue(volume):
    low, high = np.percentile(volume.array, (1, 99))
    return volume.array > max(low + 0.15 * (high - low), -900)


def _known(fixed, moving, motion, inside):
    points = _points_in(fixed.grid, inside)
    points = points[moving.grid.contains(motion.to_moving(points))]
    return Case(fixed, moving, points, motion.to_moving(points), motion)


# Pairs


def breathing(peak_mm, seed):
    made = breath(peak_mm, seed=seed, shrink=4)
    return _known(made.fixed, made.moving, made.motion, made.tissues["body"])


def lungs_only(peak_mm, seed):
    made = breath(peak_mm, seed=seed, shrink=4)
    mask = corelib.Volume(made.tissues["lung"], made.fixed.grid)
    return replace(_known(made.fixed, made.moving, made.motion, made.tissues["lung"]), mask=mask)


def phantom(breath_mm, seed):
    made = breathing_pair(spacing_mm=(3, 3, 3), breath_mm=breath_mm, seed=seed)
    return _known(made.exhale, made.inhale, made.motion, made.exhale.array > -900)


def random_turn(random, degrees, ndim):
    axis = random.normal(size=3) if ndim == 3 else np.array([0, 0, 1.0])
    return Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True).as_matrix()[:ndim, :ndim]


def bent(path, size_mm, seed, noise=0.015):
    """A scan under smooth waves and a small turn, with independent noise on both."""
    moving, random = shrunk(read(path), 2), np.random.default_rng(seed)
    grid, n = moving.grid, moving.grid.ndim
    points = voxel_centres_mm(grid) - grid.centre_mm
    waves = np.sin(points @ random.normal(0, 4 / grid.extent_mm.max(), (n, 6)) + random.uniform(0, 7, 6))
    vectors = waves @ random.normal(0, size_mm / 3, (6, n)) + points @ (random_turn(random, 3, n) - np.eye(n)).T
    fixed = values_at(moving, points + grid.centre_mm + vectors, 3)
    deviation = noise * np.ptp(np.percentile(np.maximum(fixed, -1000), (1, 99)))
    noisy = [corelib.Volume(random.normal(one, deviation).astype(np.float32), grid) for one in (fixed, moving.array)]
    return _known(*noisy, corelib.DisplacementField(vectors, grid), _tissue(corelib.Volume(fixed, grid)))


def cone_beam(seed):
    ct, random = chest(4)[0], np.random.default_rng(seed)
    shift, degrees, offset = (random.uniform(-most, most, 3) for most in (15, 3, 40))
    made = simulated_cbct(
        ct, shift_mm=shift, degrees=degrees, isocentre_mm=ct.grid.centre_mm + offset, spacing_mm=(2, 2, 3), seed=seed
    )
    return _known(made.volume, ct, matrix_field(made.to_ct, made.volume.grid), made.inside)


def contrasts(name, spacing_mm=0):
    fixed, moving, *points = multimodal.load(name)
    return Case(*(shrunk(one, spacing_mm) if spacing_mm else one for one in (fixed, moving)), *points)


def lung(name):
    pair = pairs.load(name)
    return Case(pair.fixed, pair.moving, pair.landmarks.fixed_mm, pair.landmarks.moving_mm)


def marked(pair):
    return Case(pair.fixed, pair.moving, pair.fixed_mm, pair.moving_mm)


def liver(number):
    return marked(list(sliding.livers())[number])


def visits(patient):
    """Two FLAIR scans, years apart, under their authors' affines."""
    import SimpleITK as sitk

    folder = data_folder() / "longitudinal"
    fixed, moving = (shrunk(read(f"longitudinal/ms-flair/{patient}/study{n}_FLAIR.nii.gz"), 1.5) for n in (1, 2))
    brain = read(f"longitudinal/ms-change/{patient}/common_brainmask.nii.gz")
    common = _points_in(brain.grid, brain.array > 0)[:500].tolist()
    maps = (sitk.ReadTransform(folder / f"ms-change/{patient}/common_to_visit{n}_published.tfm") for n in (1, 2))
    return Case(fixed, moving, *(np.array([one.TransformPoint(point) for point in common]) for one in maps))


def unmarked(fixed, moving):
    return Case(read(fixed), read(moving))


def roughly_still(case):
    """For gross faults, the stored positions are truth enough."""
    points = _points_in(case.fixed.grid, _tissue(case.fixed))
    return replace(case, points=points, targets=points)


def phases(fixed, moving):
    return unmarked(f"lung/popi-4dct/{fixed}", f"lung/popi-4dct/{moving}")


def listed(folder, fixed, moving):
    paths = sorted((data_folder() / folder).glob("*.nii.gz"))
    paths = [path for path in paths if "labels" not in path.name]
    return unmarked(paths[fixed], paths[moving])


def ageing(subject):
    return unmarked(*(f"longitudinal/oasis2/images/OAS2_{subject:04}_MR{visit}_axl.nii.gz" for visit in (1, 2)))


# What is done to a pair. Each takes the case and a random generator.
