"""The verdict on small results whose faults are known. Testing/benchmarks/verdicts.py has many more, on real scans."""

import re
from dataclasses import replace

import numpy as np
import pytest

import corelib
from corelib.geometry.arrays import affine
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.quality.landmark_error import pair_landmarks
from corelib.registration.qa.assessing import assess
from corelib.settings.quality import QualitySettings
from Testing.benchmarks import verdict_changes, verdict_pairs
from Testing.scenes import CENTRE_MM, interior_points, rotation, stored_otherwise, swirl, textured

VOLUME = centred_grid(CENTRE_MM, np.array([100.0, 90, 84]), np.array([2.5, 2.5, 3]), np.eye(3))
SLICE = corelib.Grid(shape=(90, 100), spacing_mm=(2, 2))
BARE = QualitySettings(consistency=False, uncertainty=False)


def moving_pair(grid, seed=0):
    def motion(points):
        return swirl(points) + (7, -5, 6)[: grid.ndim]

    points, centres = interior_points(grid), voxel_centres_mm(grid)
    field = corelib.DisplacementField(motion(centres) - centres, grid)
    return verdict_pairs.Case(textured(grid, motion, seed), textured(grid, seed=seed), points, motion(points), field)


def changed(grid, change, seed=0):
    return (verdict_changes.HARMLESS | verdict_changes.FAULTS)[change](
        moving_pair(grid, seed), np.random.default_rng(seed)
    )


def verdict_of(case, settings=BARE):
    return assess(replace(case.solved(), reverse=None), settings).verdict


@pytest.mark.parametrize("grid", [VOLUME, SLICE], ids=["3D", "2D"])
@pytest.mark.parametrize("change", ["", "imported"])
def test_a_right_result_is_good(grid, change):
    verdict = verdict_of(changed(grid, change))
    assert (verdict["grade"], verdict["reasons"]) == ("good", [])
    assert "another person" not in " ".join(verdict["notes"])


@pytest.mark.parametrize(
    ("grid", "change", "words"),
    [
        (VOLUME, "mirrored z", "mirrored.*head to foot"),
        (VOLUME, "slices +25 %", r"2\d% longer along z.*voxel size"),
        (VOLUME, "field reversed", "wrong way"),
        (VOLUME, "field in RAS", "RAS"),
        (VOLUME, "field of zeros", "field is zero"),
        (VOLUME, "field folded", "folds in"),
        (SLICE, "mirrored y", "mirrored.*along y"),
        (SLICE, "turned start", "start was probably wrong"),
        (SLICE, "2D pixels +15 %", r"1\d% longer along x and 1\d% longer along y"),
    ],
)
def test_a_fault_fails_and_is_named(grid, change, words):
    verdict = verdict_of(changed(grid, change))
    assert verdict["grade"] == "failed"
    assert re.search(words, " ".join(verdict["reasons"]))


def test_unrelated_images_fail():
    case = replace(moving_pair(VOLUME), moving=textured(VOLUME, seed=1))
    verdict = verdict_of(replace(case, imported=case.motion))
    assert verdict["grade"] == "failed"
    assert "different parts of the body" in verdict["reasons"][0]


def test_the_way_an_image_is_stored_is_no_mirroring():
    case = moving_pair(VOLUME)
    assert verdict_of(replace(case, moving=stored_otherwise(case.moving, (2, 0, 1), (1, 0, 0))))["grade"] == "good"


@pytest.mark.parametrize("seed", range(4))
def test_a_local_fault_is_found_where_it_is_unless_it_is_masked_out(seed):
    case, random = moving_pair(SLICE, seed), np.random.default_rng(seed)
    centre = random.uniform(60, 120, 2)
    distances = np.linalg.norm(voxel_centres_mm(SLICE) - centre, axis=-1)
    vectors = case.motion.vectors_mm + np.exp(-0.5 * (distances[..., None] / 12) ** 2) * (0, 15)
    case = replace(case, imported=corelib.DisplacementField(vectors, SLICE))
    verdict = verdict_of(case)
    assert verdict["grade"] == "check"
    place = re.search(r"\((-?\d+), (-?\d+)\) mm", verdict["reasons"][0]).groups()
    assert np.linalg.norm(np.array(place, float) - centre) < 15
    mask, solution = corelib.Volume(distances > 55, SLICE), case.solved()
    for side in ("fixed_mask", "moving_mask"):
        assert assess(replace(solution, pair=replace(solution.pair, **{side: mask})), BARE).verdict["grade"] == "good"


def test_a_rigid_result_is_judged_across_contrasts():
    turn = rotation(3, -2, 4)
    truth = affine(turn, CENTRE_MM - turn @ CENTRE_MM + (4, 3, -2))
    fixed = textured(VOLUME, lambda points: points @ truth[:3, :3].T + truth[:3, 3])
    case = verdict_pairs.Case(fixed, corelib.Volume(-textured(VOLUME).array, VOLUME), options={"transform": "rigid"})
    assert verdict_of(case)["grade"] == "good"
    assert verdict_of(replace(case, start=truth @ affine(np.eye(3), np.array([0, 0, 35.0]))))["grade"] == "failed"


@pytest.mark.parametrize(
    ("off_mm", "tolerance_mm", "grade"), [(3, None, "check"), (3, 4, "good"), (12, None, "failed")]
)
def test_landmarks_count_with_the_users_tolerance(off_mm, tolerance_mm, grade):
    case = changed(SLICE, "imported")
    solution, ends = case.solved(), (case.points, case.targets + (off_mm, 0))
    pair = replace(solution.pair, landmarks=pair_landmarks(*map(corelib.Landmarks, ends), SLICE, SLICE))
    assert assess(replace(solution, pair=pair), replace(BARE, max_distance_mm=tolerance_mm)).verdict["grade"] == grade


@pytest.mark.parametrize(
    ("miss_mm", "tolerance_mm", "grade"), [(3, None, "good"), (3, 2.5, "check"), (6, None, "check")]
)
def test_a_narrow_miss_of_the_round_trip_is_only_noted(miss_mm, tolerance_mm, grade):
    case = changed(SLICE, "imported")
    back = corelib.DisplacementField(case.motion.inverse(SLICE).vectors_mm + (miss_mm, 0), SLICE)
    settings = QualitySettings(max_distance_mm=tolerance_mm, uncertainty=False)
    found = assess(replace(case.solved(), reverse=lambda _: back), settings)
    assert found.quality["checks"]["consistency_mm"]["status"] == "failed"
    assert found.verdict["grade"] == grade
    assert "There and back" in found.verdict["notes" if grade == "good" else "reasons"][0]


def test_little_overlap_is_not_good():
    case = moving_pair(SLICE)
    far = corelib.Grid(shape=SLICE.shape, spacing_mm=SLICE.spacing_mm, origin_mm=(160, 0))
    verdict = verdict_of(replace(case, moving=textured(far), imported=case.motion))
    assert verdict["grade"] == "check"
    assert re.match(r"Only 2\d% of the fixed anatomy", verdict["reasons"][0])


def test_another_person_is_said_and_a_mirrored_brain_fails(data):
    people = verdict_pairs.listed("brain/ixi-2mm/images", 10, 11)
    verdict = verdict_of(people)
    assert verdict["grade"] == "good"
    assert "another person" in verdict["notes"][0]
    mirrored = corelib.Volume(people.fixed.array[..., ::-1], people.fixed.grid)
    assert "flipped left to right" in verdict_of(replace(people, moving=mirrored))["reasons"][0]


@pytest.mark.parametrize("data_term", [None, "same-contrast"])
def test_a_third_that_has_nothing_in_common_is_not_good(data_term):
    grid = corelib.Grid(shape=(32, 36, 40), spacing_mm=(2, 2, 2), origin_mm=(10, -70, 200))
    is_other = np.linalg.norm(voxel_centres_mm(grid) - grid.centre_mm, axis=-1) < 32
    fixed = textured(grid, swirl)
    moving = corelib.Volume(np.where(is_other, textured(grid, seed=5).array, textured(grid).array), grid)
    found = corelib.assess(fixed, moving, corelib.register(fixed, moving, data_term=data_term), uncertainty=False)
    assert (found.verdict, "of its detail does not" in found.reasons[0]) == ("check", True)
