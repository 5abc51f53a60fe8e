"""Accuracy on real scans. Speed and memory are the benchmark's business."""

from functools import cache

import numpy as np
import pytest

import corelib
from corelib.geometry.regridding import coarsened
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels
from corelib.preprocessing.intensities import prepared
from corelib.quality.landmark_error import landmark_errors
from corelib.registration.pair import ImagePair
from corelib.registration.qa.measuring import measure
from Testing.benchmarks import pairs
from Testing.scenes import mean_distance, moved, rotation, stored_otherwise

pytestmark = pytest.mark.usefixtures("data")
load = cache(pairs.load)


@cache
def registered(name, preset="default"):
    return corelib.register(load(name).fixed, load(name).moving, preset=preset).field


def error_mm(name, field):
    return landmark_errors(field, load(name).landmarks).after_mm.mean()


@pytest.mark.parametrize("preset", ["default", "accurate"])
@pytest.mark.parametrize(("name", "limit_mm"), [("followup-pair", 1.34), ("breathing-pair", 0.38)])
def test_lungs_are_registered_accurately_without_folding(name, limit_mm, preset):
    pair, field = load(name), registered(name, preset)
    assert error_mm(name, field) <= limit_mm
    assert field.jacobian().array.min() > 0
    assert measure(field, ImagePair(pair.fixed, pair.moving, landmarks=pair.landmarks)).concerns == []


@pytest.mark.parametrize("name", ["followup-pair", "breathing-pair"])
def test_flipped_permuted_and_oblique_storage_leaves_the_error_alone(name):
    pair, turn = load(name), rotation(20, -35, 50)
    fixed = moved(stored_otherwise(pair.fixed, (2, 0, 1), (1, 0, 1)), turn)
    moving = moved(stored_otherwise(pair.moving, (1, 2, 0), (0, 1, 0)), turn)
    mapped = corelib.register(fixed, moving).field.to_moving(pair.landmarks.fixed_mm @ turn.T)
    assert mean_distance(mapped @ turn, pair.landmarks.moving_mm) == pytest.approx(
        error_mm(name, registered(name)), abs=0.01
    )


def test_six_millimetre_voxels_still_give_an_error_under_half_a_voxel():
    def coarse(volume):
        scan = prepared(volume, None, "fixed", raw=True).on(cpu_kernels(), coarsened(volume.grid, 6))
        return adopt_volume(scan.intensities, scan.grid)

    pair = load("followup-pair")
    assert error_mm("followup-pair", corelib.register(coarse(pair.fixed), coarse(pair.moving)).field) < 2.1


def test_a_mask_helps_where_the_lung_slides_and_raises_no_concern():
    pair = load("breathing-pair")
    field = corelib.register(pair.fixed, pair.moving, fixed_mask=pair.lungs).field
    assert error_mm("breathing-pair", field) < error_mm("breathing-pair", registered("breathing-pair"))
    assert measure(field, ImagePair(pair.fixed, pair.moving, pair.lungs)).concerns == []


def test_a_field_that_is_smooth_but_wrong_raises_a_concern():
    pair = load("followup-pair")
    upside_down = corelib.Volume(pair.moving.array[::-1], pair.moving.grid)
    field = corelib.register(pair.fixed, upside_down).field
    assert "match poorly" in measure(field, ImagePair(pair.fixed, upside_down)).concerns[0]


@pytest.mark.parametrize("patient", ["patient01", "patient03"])
def test_unaligned_mr_visits_register_consistently_in_both_directions(data, patient):
    first, second = (
        corelib.read_volume(data / f"longitudinal/ms-flair/{patient}/study{n}_FLAIR.nii.gz") for n in (1, 2)
    )
    middle = (np.array(first.grid.shape[::-1]) - 1) * np.random.default_rng(0).uniform(0.35, 0.65, (300, 3))
    points = first.grid.to_world(middle)
    there = corelib.register(first, second).field.to_moving(points)
    assert mean_distance(there, points) > 5
    assert mean_distance(corelib.register(second, first).field.to_moving(there), points) < 0.83
