"""The pairs that the benchmark runs on."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.quality.landmark_error import LandmarkPairs, pair_landmarks
from corelib.samples import breathing_pair
from Testing.benchmarks import peers
from Testing.scenes import data_folder

NAMES = ("followup-pair", "breathing-pair", "chest-512", "phantom")
LIVERS = {
    "liver-1": "dataset18/cyc_1_10",
    "liver-2": "dataset18/cyc_3_10",
    "liver-3": "dataset19/cyc_1_6",
    "liver-4": "dataset19/cyc_1_9",
}
CONTRASTS = ("brain", "thigh", "sarcoma-1", "sarcoma-2")
REAL = (*NAMES[:2], *LIVERS, *CONTRASTS, "pancreas")
_FILES = {
    "followup-pair": (
        "baseline.mha",
        "followup.mha",
        "baseline_points.txt",
        "followup_points.txt",
        "baseline_lung.mha",
    ),
    "breathing-pair": ("exhale.nrrd", "inhale.nrrd", "exhale_points.txt", "inhale_points.txt", "exhale_lungs.nrrd"),
}


@dataclass(frozen=True)
class Pair:
    """`lungs` only scores folding. No method sees it, the landmarks, or the `labels` of a pair that has none."""

    fixed: corelib.Volume
    moving: corelib.Volume
    landmarks: LandmarkPairs | None
    lungs: corelib.Volume | None
    kind: str = peers.LUNG
    labels: tuple[corelib.Volume, ...] = ()


def load(name):
    if name == "phantom":
        return phantom()
    if name in LIVERS:
        moving = data_folder() / "liver-4dmri" / LIVERS[name]
        stems = moving.with_name("exhale"), moving
        files = (f"{stem}{ending}" for ending in (".nii.gz", "_landmarks.csv") for stem in stems)
        return replace(_from_files(*files), kind=peers.ONE_CONTRAST)
    if name in CONTRASTS:
        patterns = "fixed_*", "moving_*", "*_fixed.csv", "*_moving.csv"
        files = (next((data_folder() / "multimodal" / name).glob(pattern)) for pattern in patterns)
        return replace(_from_files(*files), kind=peers.TWO_CONTRASTS)
    if name == "pancreas":
        stems = "cbct02", "planning_ct", "cbct02_labels", "planning_labels"
        cbct, ct, *labels = (corelib.read_volume(data_folder() / f"multimodal/pancreas/{own}.nii.gz") for own in stems)
        return Pair(cbct, ct, None, None, peers.CBCT, tuple(labels))
    if name == "chest-512":
        return _bent(corelib.read_volume(data_folder() / "lung/chest-ct-dicom"))
    return _from_files(*(data_folder() / "lung" / name / file for file in _FILES[name]))


def phantom(**options):
    made = breathing_pair(**options)
    return paired(made.exhale, made.inhale, made.exhale_points, made.inhale_points, made.exhale_lungs)


def tuned(pair, **options):
    return corelib.tune(
        pair.fixed,
        pair.moving,
        fixed_landmarks=corelib.Landmarks(pair.landmarks.fixed_mm),
        moving_landmarks=corelib.Landmarks(pair.landmarks.moving_mm),
        **options,
    )


def dirlab_cases(folder):
    """A loader for each 4DCT or COPD case under `folder`, with exhale as the fixed image."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())

    def find(pattern):
        return next((path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)), None)

    cases = {}
    for kind, phases in (("case", ("T50", "T00")), ("copd", ("eBH", "iBH"))):
        for case in (f"{kind}{number}" for number in range(1, 11)):
            images = [find(rf"{case}_{phase}.*\.img") for phase in phases]
            points = [find(rf"{case}_(dirlab)?300_{phase}_xyz.*\.txt") for phase in phases]
            if all(images + points):
                cases[case] = lambda paths=images + points: _from_files(*paths)
            elif any(images + points):
                raise corelib.ChronoRegError(
                    f"{folder}: {case} needs the images and 300 landmarks of {' and '.join(phases)}."
                )
    if not cases:
        raise corelib.ChronoRegError(f"{folder}: There are no DIR-Lab files, such as case1_T50_s.img, under it.")
    return cases


def _from_files(fixed, moving, fixed_points, moving_points, lungs=None):
    fixed, moving = corelib.read_volume(fixed), corelib.read_volume(moving)
    points = (
        corelib.read_landmarks(fixed_points, grid=fixed.grid),
        corelib.read_landmarks(moving_points, grid=moving.grid),
    )
    return paired(fixed, moving, *points, lungs and corelib.read_volume(lungs))


def paired(fixed, moving, fixed_points, moving_points, lungs):
    return Pair(fixed, moving, pair_landmarks(fixed_points, moving_points, fixed.grid, moving.grid), lungs)


def _bent(moving):
    """A scan and a smoothly deformed copy, for time and memory at full size. It is too easy to judge accuracy."""

    def bend(points):
        return points + np.array([3, 4, 8]) * np.sin(np.roll(points, 1, axis=-1) / 60)

    grid = moving.grid
    slices = [
        ndimage.map_coordinates(
            moving.array, np.moveaxis(grid.to_index(bend(points)), -1, 0)[::-1], order=1, mode="nearest"
        )
        for points in voxel_centres_mm(grid)
    ]
    points = grid.to_world(np.random.default_rng(0).uniform(0.25, 0.75, (300, 3)) * grid.shape[::-1])
    return paired(
        corelib.Volume(slices, grid), moving, corelib.Landmarks(points), corelib.Landmarks(bend(points)), None
    )
