"""Pairs with dense truth: some to calibrate the radius on, and other scans under other motions to report on."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from scipy import ndimage

import corelib
from corelib.geometry.regridding import coarsened, regridded
from corelib.kernels import cpu_kernels
from corelib.preprocessing.intensities import intensity_window
from corelib.samples import breathing_pair
from Testing import breaths, motions
from Testing.benchmarks import pairs, sliding
from Testing.scenes import data_folder

_FIRST_SMOOTH_CASE, _FIRST_BREATH, _FIRST_ORGAN, CALIBRATION_CASES = 130, 190, 220, 244
_POINTS = 20_000
# With the finest spacing that is kept.
_CALIBRATION_SCANS = (
    ("lung/followup-pair/followup.mha", 1.3),
    ("multimodal/sarcoma-1/fixed_ct.nii.gz", 1.3),
    ("longitudinal/ms-flair/patient01/study1_FLAIR.nii.gz", 1.3),
    ("dicom/ge-head-tilt-uneven", 1.8),
    ("phantom", 0),
    ("dicom/siemens-xa30-t1", 2),
    ("multimodal/thigh/fixed_t1.nii.gz", 1.2),
    ("lung/followup-pair/baseline.mha", 1.3),
    ("multimodal/sarcoma-2/fixed_ct.nii.gz", 0.9),
    ("longitudinal/ms-change/patient03/visit1_flair.nii.gz", 1.1),
    ("multimodal/brain/fixed_t1w.nii.gz", 1.4),
)
_CHANCES = {
    motions.smoothed: 0.3,
    motions.mottled: 0.3,
    motions.shaded: 0.3,
    motions.lesions: 0.2,
    motions.other_contrast: 0.12,
    motions.thick_slices: 0.1,
    motions.cropped: 0.2,
    motions.repositioned: 0.3,
}


@dataclass(frozen=True)
class Known(sliding.Marked):
    """`options` are those of `corelib.register`."""

    options: dict = field(default_factory=dict)


@cache
def scan(name, finest_mm=0):
    volume = corelib.read_volume(data_folder() / name)
    grid = coarsened(volume.grid, finest_mm)
    voxels = np.maximum(volume.array.astype(np.float32), -1024)[None]
    return corelib.Volume(regridded(cpu_kernels(), voxels, volume.grid, grid)[0], grid)


def _tissues(clean, grid):
    """Of a CT, by Hounsfield units. All of an MR is soft."""
    window = intensity_window(corelib.Volume(clean, grid), "fixed")
    is_ct = window.low < -700
    solid = clean > (-500 if is_ct else window.low + 0.1 * (window.high - window.low))
    body = np.array([ndimage.binary_fill_holes(ndimage.binary_opening(plane, iterations=2)) for plane in solid])
    kinds = np.where(body, "soft", "air")
    if is_ct:
        kinds[body & (clean > 200)] = "bone"
        kinds[body & (clean < -500)] = "lung"
    return kinds


def _sampled(made, kinds, seed=0, **options):
    """Points that leave the moving image are `gone`. Air gets a tenth of the points."""
    random, grid = np.random.default_rng(seed), made.fixed.grid
    parts = ((kinds != "air", _POINTS), (kinds == "air", _POINTS // 10))
    chosen = np.concatenate([random.choice(np.flatnonzero(part), count) for part, count in parts if part.any()])
    indices = np.unravel_index(np.sort(chosen), grid.shape)
    fixed_mm = grid.to_world(np.transpose(indices[::-1]))
    moving_mm = fixed_mm + made.motion.vectors_mm[indices]
    kinds = np.where(made.moving.grid.contains(moving_mm) | (kinds[indices] == "air"), kinds[indices], "gone")
    return Known(made.fixed, made.moving, fixed_mm, moving_mm, kinds, options)


def _one_slice(known_motion, random):
    """A plane through the middle, under the part of the motion that lies in it."""

    def in_plane(body, peak_mm):
        vectors = known_motion(body, peak_mm)
        normal = np.cross(*body.grid.direction.T[:2])
        return vectors - (vectors @ normal)[..., None] * normal

    def cut(made):
        depth, *sides = made.fixed.grid.shape
        at, grid = int(depth * random.uniform(0.4, 0.6)), made.fixed.grid
        origin_mm = grid.to_world([[0, 0, at]])[0]
        grid = corelib.Grid(
            shape=(1, *sides), spacing_mm=grid.spacing_mm, origin_mm=origin_mm, direction=grid.direction
        )
        images = (corelib.Volume(image.array[at : at + 1], grid) for image in (made.fixed, made.moving))
        motion = corelib.DisplacementField(made.motion.vectors_mm[at : at + 1], grid)
        return motions.Moved(*images, motion, made.clean[at : at + 1])

    return in_plane, cut


def calibration_case(number):
    random = np.random.default_rng([1, number])
    name, finest_mm = _CALIBRATION_SCANS[number % len(_CALIBRATION_SCANS)]
    options = {"preset": random.choice(["default", "fast", "accurate"], p=[0.75, 0.17, 0.08]).item()}
    if random.random() < 0.2:
        options["params"] = {"smoothness": float(np.exp(random.uniform(-1.4, 1)))}
    if number >= _FIRST_BREATH:
        lung = scan(f"lung/followup-pair/{random.choice(['baseline', 'followup'])}.mha", 1.3)
        changes = [motions.denser, *(change for change in list(_CHANCES)[:3] if random.random() < 0.2)]
        motion = motions.piston if number % 3 else motions.billows
        motion, peak_mm = (
            (motions.organ, random.uniform(2, 14)) if number >= _FIRST_ORGAN else (motion, random.uniform(10, 60))
        )
        made = motions.moved(lung, motion, peak_mm, seed=number, noise=random.uniform(0.005, 0.025), changes=changes)
        return _sampled(made, _tissues(made.clean, lung.grid), number, **options)
    if name == "phantom":
        spacing_mm = random.choice([2, 2.5, 4]) * np.array([1, 1, 1.25])
        made = breathing_pair(spacing_mm=tuple(spacing_mm), breath_mm=random.uniform(3, 32), seed=number)
        made = motions.Moved(made.exhale, made.inhale, made.motion, made.exhale.array)
        return _sampled(made, _tissues(made.clean, made.fixed.grid), number, **options)
    motion = random.choice([motions.waves, motions.bumps, motions.piston])
    motion = motions.billows if number >= _FIRST_SMOOTH_CASE else motion
    peak_mm = np.exp(random.uniform(np.log(4 if motion is motions.piston else 1), np.log(40)))
    changes, cut = [change for change, chance in _CHANCES.items() if random.random() < chance], lambda made: made
    if number % 13 == 12:
        (motion, cut), changes = _one_slice(random.choice([motions.waves, motions.bumps]), random), changes[:1]
        changes = [change for change in changes if list(_CHANCES).index(change) < 5]
    noise = 0 if random.random() < 0.1 else np.exp(random.uniform(np.log(0.003), np.log(0.04)))
    made = cut(motions.moved(scan(name, finest_mm), motion, peak_mm, seed=number, noise=noise, changes=changes))
    kinds = _tissues(made.clean, made.fixed.grid)
    if random.random() < 0.08:
        inner = np.linalg.norm(np.indices(kinds.shape).T / kinds.shape - 0.5 + 0.5 / np.array(kinds.shape), axis=-1).T
        options["fixed_mask"] = corelib.Volume((inner < 0.33).astype(np.uint8), made.fixed.grid)
    return _sampled(made, kinds, number, **options)


def _moved(source, motion, peak_mm, seed, **nuisance):
    made = motions.moved(source(), motion, peak_mm, seed=seed, **nuisance)
    return _sampled(made, _tissues(made.clean, made.fixed.grid))


def _breath(peak_mm, seed):
    made = breaths.breath(peak_mm, seed=seed)
    kinds = np.select([made.tissues[name] for name in ("lung", "bone", "body")], ["lung", "bone", "soft"], "air")
    return _sampled(made, kinds)


def _as_known(marked):
    return Known(**vars(marked))


def _brain(number):
    return partial(scan, f"brain/ixi-unaligned/IXI{number}.nii.gz")


def _chest():
    return breaths.chest()[0]


_abdomen = partial(scan, "multimodal/pancreas/planning_ct.nii.gz")
_liver = partial(scan, "liver-4dmri/dataset18/exhale.nii.gz")
_UNLIKE = {"changes": (motions.smoothed, motions.shaded, motions.repositioned), "noise": 0.02}
REPORTED = {
    "Chest CT, `deep-breath`": lambda: _as_known(sliding.deep_breath()),
    "Chest CT, a breath of 25 mm": partial(_breath, 25, 20),
    "Chest CT, a breath of 40 mm": partial(_breath, 40, 21),
    "Chest CT, a twist of 15 mm": partial(_moved, _chest, motions.twist, 15, 401),
    "Chest CT, knots of 14 mm, unlike": partial(_moved, _chest, motions.knots, 14, 402, **_UNLIKE),
    "Abdominal CT, knots of 9 mm": partial(_moved, _abdomen, motions.knots, 9, 403),
    "Abdominal CT, sines of 14 mm": partial(_moved, _abdomen, motions.sines, 14, 404, noise=0.008),
    "Abdominal CT, a twist of 10 mm, unlike": partial(_moved, _abdomen, motions.twist, 10, 405, **_UNLIKE),
    "Liver MR, sines of 10 mm": partial(_moved, _liver, motions.sines, 10, 406),
    "Brain MR, knots of 5 mm": partial(_moved, _brain(396), motions.knots, 5, 407),
    "Brain MR, a twist of 8 mm": partial(_moved, _brain(387), motions.twist, 8, 408),
    "Brain MR, sines of 6 mm, unlike": partial(_moved, _brain(386), motions.sines, 6, 409, **_UNLIKE),
}


def real_landmarks():
    """By the name of each set, its pairs."""
    lung = pairs.load("followup-pair")
    points = lung.landmarks.fixed_mm, lung.landmarks.moving_mm
    return {
        "followup-pair": [Known(lung.fixed, lung.moving, *points, np.full(len(points[0]), "lung"))],
        "liver-4dmri": list(map(_as_known, sliding.livers())),
    }
