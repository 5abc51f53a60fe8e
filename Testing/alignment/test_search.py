"""The start for differing contrasts and large rotations."""

import numpy as np
import pytest

import corelib
from corelib import Grid, Volume
from corelib.alignment import find_start, start
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import centred_grid
from corelib.geometry.volume import resampled
from Testing.alignment.contrasts import error_mm, folded, motion, prepared_pair, seen_through
from Testing.benchmarks import multimodal, pairs
from Testing.scenes import CENTRE_MM, mean_distance, moved, rotation, textured

pytestmark = pytest.mark.unreported


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("degrees", [(3, -2, 4), (0, 0, 180), (70, -50, 130)])
def test_another_contrast_is_found_under_any_rotation(awkward, degrees, raw):
    truth = motion(awkward.grid, degrees, (7, -9, 5))
    fixed = folded(seen_through(truth, awkward.grid))
    found = find_start(*prepared_pair(fixed, awkward, raw=raw), "auto")
    assert found.method == "rigid"
    assert error_mm(found.matrix, truth, fixed.grid) < 0.5


@pytest.mark.parametrize("degrees", [(0, 0, 180), (0, 180, 0), (180, 0, 0)])
def test_a_chest_that_lies_the_other_way_is_turned_though_its_outline_fits(phantom, degrees):
    truth = motion(phantom.inhale.grid, degrees, (0, 0, 0))
    found = find_start(*prepared_pair(phantom.inhale, moved(phantom.inhale, truth[:3, :3], truth[:3, 3])), "auto")
    assert error_mm(found.matrix, truth, phantom.inhale.grid) < 0.5


@pytest.mark.parametrize("small_is_fixed", [True, False])
def test_a_small_field_of_view_is_found_within_a_large_one(phantom, small_is_fixed):
    whole = phantom.inhale
    grid = centred_grid(np.array([500.0, 0, 0]), np.array([130, 120, 100]), np.array([3.0, 3, 4]), np.eye(3))
    truth = motion(grid, (20, -35, 100), whole.grid.centre_mm + (50, 30, -20) - grid.centre_mm)
    pair = folded(resampled(whole, grid, truth, outside=None)), whole
    matrix = find_start(*prepared_pair(*pair[:: 1 if small_is_fixed else -1]), "auto").matrix
    assert error_mm(matrix if small_is_fixed else np.linalg.inv(matrix), truth, grid) < 1.5


def test_a_slice_of_another_contrast_is_turned_within_its_plane():
    moving = textured(Grid(shape=(1, 90, 100), spacing_mm=(1.2, 1, 1)))
    truth = motion(moving.grid, (0, 0, 140), (6, -4, 0))
    fixed = moved(folded(seen_through(truth, moving.grid)), shift_mm=(0, 0, -7))
    found = find_start(*prepared_pair(fixed, moving), "auto")
    assert error_mm(found.matrix, truth @ affine(np.eye(3), (0, 0, 7)), fixed.grid) < 0.3


def test_an_affine_start_needs_no_like_intensities(awkward):
    linear = rotation(0, 0, 90) @ np.diag([1.06, 0.95, 1.03])
    truth = affine(linear, CENTRE_MM - linear @ CENTRE_MM)
    found = find_start(*prepared_pair(folded(seen_through(truth, awkward.grid)), awkward), "affine")
    assert error_mm(found.matrix, truth, awkward.grid) < 0.4


def test_stored_positions_stay_where_they_agree_or_nothing_speaks_against_them(awkward):
    noise = Volume(np.random.default_rng(0).normal(size=awkward.grid.shape), awkward.grid)
    for fixed in (folded(awkward), noise):
        assert find_start(*prepared_pair(fixed, awkward), "auto").method == "none"


def test_a_corner_that_correlates_by_chance_is_no_reason_to_move():
    for seed in range(10):
        image = textured(Grid(shape=(1, 100, 100), spacing_mm=(1.5 + seed / 10, 1.5, 1)), seed=seed)
        assert find_start(*prepared_pair(Volume(-image.array, image.grid), image), "auto").method == "none"


def test_a_start_without_evidence_comes_with_a_warning(awkward, caplog):
    noise = Volume(np.random.default_rng(0).normal(size=awkward.grid.shape), awkward.grid)
    find_start(*prepared_pair(moved(noise, shift_mm=(900, 0, 0)), awkward), "auto")
    assert "clearly the best" in caplog.text


@pytest.mark.parametrize("name", ["followup-pair", "breathing-pair"])
def test_the_lung_pairs_need_no_search(data, monkeypatch, name):
    pair = pairs.load(name)
    monkeypatch.delattr(start, "searched")
    images = prepared_pair(pair.fixed, pair.moving)
    assert np.array_equal(find_start(*images, "auto").matrix, find_start(*images, "auto", search=False).matrix)


def test_an_aligned_cbct_stays_either_way_round(data):
    volumes = [corelib.read_volume(data / f"multimodal/pancreas/{name}.nii.gz") for name in ("cbct02", "planning_ct")]
    images = multimodal.prepared_pair(*volumes)
    assert [find_start(*images[::way], "auto").method for way in (1, -1)] == ["none", "none"]


@pytest.mark.parametrize(
    ("name", "most_mm"), [("brain", 0.62), ("thigh", 1.7), ("sarcoma-1", 4.17), ("sarcoma-2", 2.6)]
)
def test_real_pairs_are_aligned_from_far_away(data, name, most_mm):
    fixed, moving, points, targets = multimodal.load(name)
    turn = motion(moving.grid, (40, -65, 150), (60, -70, 30))
    matrix = multimodal.chronoreg(fixed, moved(moving, turn[:3, :3], turn[:3, 3]))
    assert mean_distance(apply_affine(matrix, points), apply_affine(turn, targets)) < most_mm
