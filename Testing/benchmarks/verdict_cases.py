"""Results that are right, and results that were made to fail, each with a truth that owes nothing to the verdict."""

from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.arrays import affine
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
    return corelib.Volume(_sampled(corelib.Volume(blurred, grid), voxel_centres_mm(small), 1), small)


def _sampled(volume, points, order):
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


def bent(path, size_mm, seed, noise=0.015):
    """A scan under smooth waves and a small turn, with independent noise on both."""
    moving, random = shrunk(read(path), 2), np.random.default_rng(seed)
    grid, n = moving.grid, moving.grid.ndim
    points = voxel_centres_mm(grid) - grid.centre_mm
    waves = np.sin(points @ random.normal(0, 4 / grid.extent_mm.max(), (n, 6)) + random.uniform(0, 7, 6))
    vectors = waves @ random.normal(0, size_mm / 3, (6, n)) + points @ (_turn(random, 3, n) - np.eye(n)).T
    fixed = _sampled(moving, points + grid.centre_mm + vectors, 3)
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


def using(**options):
    return lambda case, _: replace(case, options=case.options | options)


def swapped(case, _):
    return Case(case.moving, case.fixed, case.targets, case.points)


def imported(case, _):
    return replace(case, imported=case.right_field())


def noisier(case, random):
    fixed, moving = (
        corelib.Volume(random.normal(one.array, 100).astype(np.float32), one.grid) for one in (case.fixed, case.moving)
    )
    return replace(case, fixed=fixed, moving=moving)


def _slab(volume, first, last):
    grid, depth = volume.grid, len(volume.array)
    array = volume.array[int(first * depth) : int(last * depth)]
    origin = grid.to_world([[0, 0, int(first * depth)]])[0]
    return corelib.Volume(
        array, corelib.Grid(shape=array.shape, spacing_mm=grid.spacing_mm, origin_mm=origin, direction=grid.direction)
    )


def cropped(case, _, shared=0.5):
    """Both lose an end, so that they share this part of the length."""
    fixed, moving = _slab(case.fixed, 0, (1 + shared) / 2), _slab(case.moving, (1 - shared) / 2, 1)
    kept = fixed.grid.contains(case.points) & (moving.grid.contains(case.targets) | (shared < 0.3))
    return Case(fixed, moving, case.points[kept], case.targets[kept])


def _turn(random, degrees, ndim):
    axis = random.normal(size=3) if ndim == 3 else np.array([0, 0, 1.0])
    return Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True).as_matrix()[:ndim, :ndim]


def _fit(case):
    """The true shift, as a matrix."""
    return affine(np.eye(case.fixed.grid.ndim), (case.targets - case.points).mean(axis=0))


def turned_start(case, random):
    centre, turn = case.points.mean(axis=0), _turn(random, random.uniform(50, 180), case.fixed.grid.ndim)
    return replace(case, start=_fit(case) @ affine(turn, centre - turn @ centre))


def shifted_start(case, random):
    way = random.normal(size=(n := case.fixed.grid.ndim))
    shift = way / np.linalg.norm(way) * random.uniform(0.3, 0.45) * case.fixed.grid.extent_mm
    return replace(case, start=_fit(case) @ affine(np.eye(n), shift))


def mirrored(axis):
    def fault(case, _):
        grid = case.moving.grid
        indices = grid.to_index(case.targets)
        indices[:, axis] = grid.shape[-1 - axis] - 1 - indices[:, axis]
        moving = corelib.Volume(np.flip(case.moving.array, -1 - axis), grid)
        return replace(case, moving=moving, targets=grid.to_world(indices), motion=None)

    return fault


def voxel_size(*factors):
    """The true motion is that of the right header, so a field that matches every voxel is off by the stretch."""

    def fault(case, _):
        grid = case.moving.grid
        wrong = centred_grid(grid.centre_mm, grid.extent_mm * factors, grid.spacing_mm * factors, grid.direction)
        return replace(case, moving=corelib.Volume(case.moving.array, wrong))

    return fault


def other_part(path):
    return lambda case, _: replace(case, moving=shrunk(read(path), 2.5), targets=np.full_like(case.targets, np.inf))


def rewritten(change):
    """The right field, imported after `change(vectors, grid, random)`."""

    def fault(case, random):
        right = case.right_field()
        wrong = corelib.DisplacementField(change(right.vectors_mm, right.grid, random), right.grid)
        return replace(case, imported=field_on(wrong, right.grid))

    return fault


def _waves(vectors, grid, random, *, sigma_mm, size_mm):
    noise = ndimage.gaussian_filter(
        random.normal(size=vectors.shape), [*sigma_mm / grid.spacing_mm[::-1], 0], mode="wrap"
    )
    return vectors + size_mm * noise / np.sqrt(np.square(noise).sum(axis=-1).mean())


def locally_off(case, random, *, in_bone=False):
    """A ball is a rib's distance off along the last axis, and fades into the right field without a fold."""
    inside = case.points[_sampled(case.fixed, case.points, 1) > 200] if in_bone else case.points
    inside = inside[np.argsort(abs(inside[:, -1] - np.median(inside[:, -1])))[: len(inside) // 2]]
    centre, off_mm = random.choice(inside), random.uniform(18, 26) * random.choice([-1, 1])

    def change(vectors, grid, _):
        bump = np.exp(-0.5 * (np.linalg.norm(voxel_centres_mm(grid) - centre, axis=-1) / 25) ** 2)
        return vectors + bump[..., None] * off_mm * np.eye(grid.ndim)[-1]

    return rewritten(change)(case, random)


def wall_off(case, random):
    """All that is a rib's distance above or below, in the half of the body behind the middle."""
    off_mm, middle = random.uniform(20, 26) * random.choice([-1, 1]), np.quantile(case.points[:, 1], 0.75)
    return rewritten(
        lambda vectors, grid, _: (
            vectors + (1 + np.tanh((voxel_centres_mm(grid)[..., 1:2] - middle) / 10)) * (0, 0, off_mm / 2)
        )
    )(case, random)


def as_start(fault):
    """The flow sets out from the faulty field, and so settles on whatever looks alike there."""
    return lambda case, random: replace(case, start=fault(case, random).imported)


def vertebra(case, random, *, off=True):
    """A rigid fit of a box round the spine, from a start that is right or one vertebra off."""
    bone = case.points[_sampled(case.fixed, case.points, 1) > 200]
    bone = bone[(abs(bone[:, 0] - np.median(bone[:, 0])) < 25) & (bone[:, 1] > np.median(case.points[:, 1]))]
    centre = np.median(bone, axis=0) + (0, 0, random.uniform(-30, 30))
    near = bone[(abs(bone - centre) < 35).all(axis=1)]
    case = replace(case, points=near, targets=case.motion.to_moving(near))
    start = _fit(case) @ affine(np.eye(3), np.array([0, 0, off * random.choice([-23, 23])]))
    return replace(case, start=start, options={"transform": "rigid", "box": [*centre - 35, *centre + 35]})


RIGID, AFFINE = using(transform="rigid"), using(transform="affine")
HARMLESS = {
    "": lambda case, _: case,
    "rigid": RIGID,
    "affine": AFFINE,
    "fast": using(preset="fast"),
    "accurate": using(preset="accurate"),
    "swapped": swapped,
    "imported": imported,
    "noisy": noisier,
    "cropped": cropped,
    "spine": partial(vertebra, off=False),
}
FAULTS = {
    "turned start": turned_start,
    "shifted start": shifted_start,
    "rigid, turned start": lambda case, random: RIGID(turned_start(case, random), random),
    "mirrored x": mirrored(0),
    "mirrored y": mirrored(1),
    "mirrored z": mirrored(2),
    "rigid, mirrored x": lambda case, random: RIGID(mirrored(0)(case, random), random),
    "voxels +10 %": voxel_size(1.1, 1.1, 1.1),
    "voxels -15 %": voxel_size(0.85, 0.85, 0.85),
    "pixels +12 %": voxel_size(1.12, 1.12, 1),
    "pixels +30 %": voxel_size(1.3, 1.3, 1),
    "slices -10 %": voxel_size(1, 1, 0.9),
    "slices +10 %": voxel_size(1, 1, 1.1),
    "slices +25 %": voxel_size(1, 1, 1.25),
    "slices doubled": voxel_size(1, 1, 2),
    "voxels -10 %": voxel_size(0.9, 0.9, 0.9),
    "voxels +20 %": voxel_size(1.2, 1.2, 1.2),
    "pixels -11 %": voxel_size(0.89, 0.89, 1),
    "width +14 %": voxel_size(1.14, 1, 1),
    "slices -20 %": voxel_size(1, 1, 0.8),
    "slices +50 %": voxel_size(1, 1, 1.5),
    "2D height -12 %": voxel_size(1, 0.88),
    "2D pixels +15 %": voxel_size(1.15, 1.15),
    "with an abdomen": other_part("dicom/pancreas-planning-ct"),
    "with a head CT": other_part("dicom/ge-head-tilt-uneven"),
    "with a thigh": other_part("multimodal/thigh/fixed_t1.nii.gz"),
    "with a brain": other_part("brain/ixi-unaligned/IXI386.nii.gz"),
    "with a liver": other_part("liver-4dmri/dataset19/exhale.nii.gz"),
    "with a PET": other_part("multimodal/sarcoma-1/moving_pet.nrrd"),
    "a rib off": partial(locally_off, in_bone=True),
    "a place off": locally_off,
    "the back off": wall_off,
    "flow from the back off": as_start(wall_off),
    "flow from a rib off": as_start(partial(locally_off, in_bone=True)),
    "ribs dragged": using(params={"sliding_rounds": 0, "smoothness": 2.0}),
    "a vertebra off": vertebra,
    "field reversed": rewritten(lambda vectors, *_: -vectors),
    "field in RAS": rewritten(lambda vectors, grid, _: vectors * (-1, -1, 1)[: grid.ndim]),
    "field in voxels": rewritten(lambda vectors, grid, _: vectors / grid.spacing_mm),
    "field in z, y, x": rewritten(lambda vectors, *_: vectors[..., ::-1]),
    "field of zeros": rewritten(lambda vectors, *_: 0 * vectors),
    "field folded": rewritten(partial(_waves, sigma_mm=4, size_mm=8)),
    "field astray": rewritten(partial(_waves, sigma_mm=30, size_mm=13)),
    "field a little astray": rewritten(partial(_waves, sigma_mm=30, size_mm=6)),
    "little overlap": partial(cropped, shared=0.12),
    "rigid for a breath": RIGID,
    "taken for one contrast": using(data_term="same-contrast"),
    "too supple": using(params={"smoothness": 0.03}),
}

_ABDOMEN, _HEAD, _T1 = (
    "dicom/pancreas-planning-ct",
    "dicom/ge-head-tilt-uneven",
    "dicom/siemens-xa30-t1_dcm2niix.nii.gz",
)
_PANCREAS = "multimodal/pancreas/cbct02.nii.gz", "multimodal/pancreas/planning_ct.nii.gz"
_SLICE = "longitudinal/oasis2/images/OAS2_{:04}_MR1_axl.nii.gz"
_LIVERS = [f"liver-4dmri/dataset{number}/exhale.nii.gz" for number in (18, 19)]

# Each pair's maker, and what is done to it. "people" marks two people. Several changes are parted by "|".
SETS = {
    "chosen": {
        "breath 20": (
            partial(breathing, 20, 1),
            "|fast|imported|noisy|cropped|spine|turned start|shifted start|mirrored x|mirrored z|voxels +10 %|"
            "slices -10 %|with an abdomen|with a head CT|a rib off|the back off|a vertebra off|field reversed|"
            "field folded|field astray|little overlap|too supple|flow from the back off|flow from a rib off|"
            "slices doubled|pixels +30 %",
        ),
        "breath 45": (
            partial(breathing, 45, 2),
            "|imported|slices +10 %|mirrored x|field of zeros|field in voxels|rigid for a breath|a rib off|"
            "ribs dragged|flow from the back off|slices -10 %|fast|swapped",
        ),
        "breath 70": (partial(breathing, 70, 3), "|fast"),
        "lungs 30": (partial(lungs_only, 30, 4), "|imported|mirrored x|pixels +12 %|field of zeros|shifted start"),
        "phantom 15": (partial(phantom, 15, 0), "|imported|mirrored x|field reversed|slices -10 %"),
        "phantom 35": (partial(phantom, 35, 1), "|fast"),
        "followup-pair": (
            partial(lung, "followup-pair"),
            "|fast|imported|mirrored x|slices +10 %|turned start|field in RAS|a place off|with a liver|slices -10 %|"
            "voxels +10 %|swapped",
        ),
        "liver 18a": (
            partial(liver, 0),
            "|imported|mirrored z|mirrored y|slices +25 %|field of zeros|with a thigh|shifted start|a place off|"
            "slices +10 %|voxels +10 %",
        ),
        "liver 18b": (partial(liver, 1), ""),
        "abdomen 6": (
            partial(bent, _ABDOMEN, 6, 0),
            "|imported|mirrored x|voxels -15 %|a rib off|field a little astray|with a brain|rigid, turned start",
        ),
        "brain 4": (
            partial(bent, "brain/ixi-2mm/images/IXI012.nii.gz", 4, 1),
            "|mirrored x|mirrored z|slices +10 %|turned start|a place off|with a thigh|slices doubled|pixels +30 %",
        ),
        "visits 01": (
            partial(visits, "patient01"),
            "|rigid|affine|mirrored x|rigid, mirrored x|pixels +12 %|field in z, y, x|turned start|with a PET",
        ),
        "thigh": (
            partial(contrasts, "thigh", 1.5),
            "|rigid|imported|mirrored x|mirrored z|voxels +10 %|taken for one contrast|shifted start|field reversed",
        ),
        "sarcoma-1": (partial(contrasts, "sarcoma-1"), "|rigid|shifted start|with a brain"),
        "sarcoma-2": (partial(contrasts, "sarcoma-2"), "|rigid|mirrored x|turned start|taken for one contrast"),
        "CBCT 0": (partial(cone_beam, 0), "|rigid|swapped|mirrored x|slices +25 %|shifted start|field of zeros"),
        "pancreas": (partial(unmarked, *_PANCREAS), "|rigid"),
        "4DCT 50-00": (partial(phases, "50", "00"), ""),
        "pancreas, as stored": (
            lambda: roughly_still(unmarked(*_PANCREAS)),
            "mirrored x|mirrored z|shifted start|pixels +12 %|slices +25 %|a place off|field astray|rigid, mirrored x",
        ),
        "4DCT 20-30, as stored": (
            lambda: roughly_still(phases("20", "30")),
            "mirrored x|slices +10 %|a rib off|field a little astray|with an abdomen",
        ),
        "ageing 5, as stored": (lambda: roughly_still(ageing(5)), "mirrored x|rigid, mirrored x"),
        "4DCT 50-40": (partial(phases, "50", "40"), ""),
        "slice 3": (
            partial(bent, _SLICE.format(1), 3, 2),
            "|mirrored x|turned start|2D pixels +15 %|field reversed|a place off",
        ),
        **{f"ageing {n}": (partial(ageing, n), "|rigid") for n in (1, 2, 4)},
        **{f"people, IXI {n}": (partial(listed, "brain/ixi-2mm/images", n, n + 1), "") for n in (0, 2)},
        **{f"people, hippocampi {n}": (partial(listed, "brain/hippocampus/images", n, n + 1), "") for n in (0, 2, 4)},
        "people, unaligned 0": (partial(listed, "brain/ixi-unaligned", 0, 1), "|affine"),
        "people, livers": (partial(unmarked, *_LIVERS), ""),
        "people, chests": (lambda: Case(read("lung/popi-4dct/00"), chest(4)[0]), ""),
        "people, slices": (partial(unmarked, _SLICE.format(1), _SLICE.format(2)), ""),
    },
    "chosen-2": {
        "breathing-pair": (partial(lung, "breathing-pair"), "|mirrored x"),
        "deep-breath": (lambda: marked(sliding.deep_breath()), "|ribs dragged"),
        "breath 15": (
            partial(breathing, 15, 10),
            "|accurate|imported|cropped|spine|turned start|mirrored y|mirrored z|pixels +12 %|slices +10 %|"
            "with a thigh|a rib off|a vertebra off|field a little astray|little overlap",
        ),
        "breath 35": (
            partial(breathing, 35, 12),
            "|fast|noisy|swapped|shifted start|mirrored x|voxels -15 %|slices +25 %|with an abdomen|the back off|"
            "field reversed|field in z, y, x|field folded|rigid for a breath|too supple",
        ),
        "lungs 40": (partial(lungs_only, 40, 13), "|fast|mirrored z|voxels +10 %|field in voxels|a place off"),
        "phantom 22": (partial(phantom, 22, 5), "|accurate|mirrored x|field of zeros|a rib off"),
        "followup-pair, swapped": (
            lambda: swapped(lung("followup-pair"), None),
            "accurate|noisy|mirrored z|pixels +12 %|shifted start|field reversed|with a head CT",
        ),
        "liver 19a": (partial(liver, 2), "|imported|mirrored x|voxels -15 %|turned start|field reversed|with a brain"),
        "liver 19b": (partial(liver, 3), "|swapped|slices doubled|field astray"),
        "head CT 3": (partial(bent, _HEAD, 3, 20), "|imported|mirrored x|slices -10 %|with an abdomen|turned start"),
        "head MR 4": (partial(bent, _T1, 4, 21), "|fast|mirrored x|voxels +10 %|a place off|field in RAS"),
        "abdomen 9": (partial(bent, _ABDOMEN, 9, 22), "|cropped|mirrored z|slices +10 %|the back off|with a liver"),
        "visits 03": (
            partial(visits, "patient03"),
            "|rigid|affine|imported|mirrored x|rigid, mirrored x|slices +25 %|rigid, turned start|field in RAS",
        ),
        "T1 and T2": (
            partial(contrasts, "brain"),
            "|rigid|swapped|mirrored x|pixels +12 %|turned start|taken for one contrast|field of zeros",
        ),
        "thigh, swapped": (lambda: swapped(contrasts("thigh"), None), "|affine|mirrored y|pixels +30 %|a place off"),
        "sarcoma-2, swapped": (lambda: swapped(contrasts("sarcoma-2"), None), "|shifted start"),
        "sarcoma-1, swapped": (lambda: swapped(contrasts("sarcoma-1"), None), "rigid|rigid, turned start"),
        "CBCT 7": (partial(cone_beam, 7), "|rigid|swapped|mirrored z|pixels +12 %|field reversed|with an abdomen"),
        "pancreas, swapped": (partial(unmarked, *_PANCREAS[::-1]), ""),
        **{f"4DCT {a}-{b}": (partial(phases, a, b), "") for a, b in (("00", "60"), ("30", "80"), ("60", "10"))},
        "slice 4": (partial(bent, _SLICE.format(9), 4, 23), "|mirrored x|shifted start|2D pixels +15 %|field astray"),
        **{f"ageing {n}": (partial(ageing, n), "|rigid") for n in (100, 101)},
        "people, IXI 100": (partial(listed, "brain/ixi-2mm/images", 100, 101), ""),
        **{f"people, hippocampi {n}": (partial(listed, "brain/hippocampus/images", n, n + 1), "") for n in (200, 202)},
        "people, unaligned 2": (partial(listed, "brain/ixi-unaligned", 2, 3), ""),
    },
    "reported": {
        "breathing-pair": (partial(lung, "breathing-pair"), "fast|pixels -11 %"),
        "deep-breath": (lambda: marked(sliding.deep_breath()), "|field of zeros"),
        "followup-pair": (
            partial(lung, "followup-pair"),
            "|cropped|mirrored y|width +14 %|slices -20 %|rigid, turned start|field in z, y, x|with a thigh",
        ),
        "breath 12": (
            partial(breathing, 12, 30),
            "|imported|spine|shifted start|mirrored x|voxels -10 %|slices +50 %|a rib off|a vertebra off|"
            "field astray|with a liver",
        ),
        "breath 30": (
            partial(breathing, 30, 31),
            "|fast|cropped|mirrored z|slices -20 %|the back off|field in voxels|field folded|little overlap|"
            "ribs dragged|with a head CT",
        ),
        "lungs 25": (partial(lungs_only, 25, 32), "|imported|mirrored x|voxels +20 %|field reversed"),
        "phantom 12": (partial(phantom, 12, 6), "|fast|mirrored x|width +14 %|the back off"),
        "liver 18b": (partial(liver, 1), "swapped|accurate|mirrored x|voxels +20 %|field reversed|with a PET"),
        "liver 19b": (partial(liver, 3), "fast|imported|mirrored y|slices +50 %|shifted start|rigid for a breath"),
        "head CT 2": (partial(bent, _HEAD, 2, 40), "|mirrored z|pixels -11 %|a place off"),
        "brain 3": (
            partial(bent, "brain/ixi-unaligned/IXI396.nii.gz", 3, 41),
            "|imported|mirrored z|voxels -10 %|turned start|field a little astray|with an abdomen",
        ),
        "abdomen 4": (partial(bent, _ABDOMEN, 4, 42), "|swapped|mirrored x|slices +10 %|a rib off|too supple"),
        "visits 01, swapped": (
            lambda: swapped(visits("patient01"), None),
            "|rigid|imported|mirrored x|slices -20 %|field in RAS",
        ),
        "visits 03, swapped": (lambda: swapped(visits("patient03"), None), "|affine|mirrored z|shifted start"),
        "T2 and T1": (
            lambda: swapped(contrasts("brain", 1.5), None),
            "|rigid|imported|mirrored x|rigid, mirrored x|voxels -10 %|field reversed",
        ),
        "thigh at 2 mm": (partial(contrasts, "thigh", 2), "|rigid|mirrored x|voxels +20 %|turned start"),
        "sarcoma-2": (partial(contrasts, "sarcoma-2"), "fast|field of zeros"),
        "sarcoma-1": (partial(contrasts, "sarcoma-1"), "fast|turned start"),
        "CBCT 11": (partial(cone_beam, 11), "|rigid|swapped|mirrored x|width +14 %|field in RAS"),
        "pancreas": (lambda: roughly_still(unmarked(*_PANCREAS)), "mirrored y|turned start"),
        "pancreas, as it is": (partial(unmarked, *_PANCREAS), "accurate"),
        **{f"4DCT {a}-{b}": (partial(phases, a, b), "") for a, b in (("10", "50"), ("70", "00"), ("40", "90"))},
        "slice 2": (partial(bent, _SLICE.format(12), 2, 43), "|mirrored y|turned start|2D height -12 %|a place off"),
        **{f"ageing {n}": (partial(ageing, n), "|rigid") for n in (103, 104)},
        "people, IXI 120": (partial(listed, "brain/ixi-2mm/images", 120, 121), ""),
        **{f"people, hippocampi {n}": (partial(listed, "brain/hippocampus/images", n, n + 1), "") for n in (210, 212)},
        "people, unaligned 1": (partial(listed, "brain/ixi-unaligned", 1, 2), ""),
    },
}


def cases(name):
    """The name of each one's pair and of what is done to it, and a function that makes it."""
    for number, (title, (maker, changes)) in enumerate(SETS[name].items()):
        pair = cache(maker)
        for place, change in enumerate(changes.split("|")):
            random = np.random.default_rng([list(SETS).index(name), number, place])
            yield (
                title,
                change,
                partial(lambda do, pair, random: do(pair(), random), (HARMLESS | FAULTS)[change], pair, random),
            )
