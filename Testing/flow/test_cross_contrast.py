"""Pairs of differing contrast, from a start that is right, so that only the deformable step is on trial."""

import json

import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib import Volume
from corelib.geometry.arrays import apply_affine
from corelib.geometry.grid import grid_from_affine, voxel_centres_mm
from corelib.registration.pair import ImagePair
from corelib.registration.qa.measuring import measure
from corelib.settings.flow import PRESETS, overridden, parse_params
from Testing.cbct import simulated_cbct
from Testing.scenes import interior_points, mean_distance, moved, swirl, textured
from Testing.test_stored_data import EXAMPLE


def folded_contrast(volume):
    """Dark and bright both become bright, so no global map with one sign relates the two."""
    return Volume(abs(volume.array - np.median(volume.array)), volume.grid)


def bend(points_mm):
    return points_mm + 4 * np.sin(np.roll(points_mm, 1, axis=-1) / 28 + (0, 1, 2))


def moved_back(volume, matrix):
    back = np.linalg.inv(matrix)
    return moved(volume, back[:3, :3], back[:3, 3])


def test_a_deformation_is_found_across_contrasts_on_every_device(awkward, kernels):
    fixed, points = textured(awkward.grid, swirl), interior_points(awkward.grid)
    result = corelib.register(fixed, folded_contrast(awkward), init="none", device=kernels.device)
    assert (result.data_term, result.supported) == ("cross-contrast", True)
    assert mean_distance(result.field.to_moving(points), swirl(points)) < 0.25 * mean_distance(points, swirl(points))


def test_a_slice_is_deformed_across_contrasts():
    grid = corelib.Grid(shape=(90, 100), spacing_mm=(1.5, 1.5))
    result, points = (
        corelib.register(textured(grid, swirl), folded_contrast(textured(grid)), init="none"),
        interior_points(grid),
    )
    assert result.data_term == "cross-contrast"
    assert mean_distance(result.field.to_moving(points), swirl(points)) < 0.25 * mean_distance(points, swirl(points))


def test_like_contrasts_get_the_same_field_as_without_the_choice(phantom):
    chosen, named, other = (
        corelib.register(phantom.exhale, phantom.inhale, params={"data_term": name}, init="none")
        for name in ("auto", "same-contrast", "cross-contrast")
    )
    assert (chosen.data_term, other.data_term) == ("same-contrast", "cross-contrast")
    assert np.array_equal(chosen.field.vectors_mm, named.field.vectors_mm)
    assert not np.array_equal(chosen.field.vectors_mm, other.field.vectors_mm)


def test_images_that_share_no_detail_keep_their_start_unless_the_term_is_named(awkward, caplog):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=awkward.grid.shape), 1)
    unrelated = Volume(noise, awkward.grid)
    result = corelib.register(awkward, unrelated, init="none")
    assert not result.supported
    assert not result.field.vectors_mm.any()
    assert "too little detail" in caplog.text
    assert (
        "match poorly" in measure(result.field, ImagePair(awkward, unrelated), data_term=result.data_term).concerns[0]
    )
    assert corelib.register(
        awkward, unrelated, init="none", params={"data_term": "cross-contrast"}
    ).field.vectors_mm.any()


def test_a_complete_file_of_the_first_release_leaves_the_choice_off():
    stored = json.loads((EXAMPLE / "result/params.json").read_text())["params"]
    assert overridden(PRESETS["default"], stored).data_term == "same-contrast"
    assert overridden(PRESETS["default"], stored | parse_params("data_term=auto")).data_term == "auto"
    assert overridden(PRESETS["default"], {"smoothness": 1.0}).data_term == "auto"


@pytest.mark.parametrize("cbct_is_fixed", [True, False])
def test_a_cbcts_edge_shading_and_rings_do_not_move_the_field(data, cbct_is_fixed):
    ct = corelib.read_volume(data / "lung/breathing-pair/inhale.nrrd")
    cbct = simulated_cbct(ct, spacing_mm=(1.5, 1.5, 3), shading=0.4, rings_hu=50)
    images, points = (cbct.volume, moved_back(ct, cbct.to_ct)), cbct.points_mm(20_000)
    result = corelib.register(*images[:: 1 if cbct_is_fixed else -1], init="none")
    assert (result.data_term, result.supported) == ("cross-contrast", True)
    assert np.linalg.norm(result.field.to_moving(points) - points, axis=1).max() < 1.5


@pytest.mark.parametrize(("name", "limit_mm"), [("brain", 0.8), ("thigh", 2.3), ("sarcoma-2", 2.0)])
def test_a_known_bend_of_a_real_pair_is_mostly_recovered(data, name, limit_mm):
    fixed, moving, points = real_pair(data, name)
    sources = np.moveaxis(fixed.grid.to_index(bend(voxel_centres_mm(fixed.grid))), -1, 0)[::-1]
    bent = Volume(ndimage.map_coordinates(fixed.array, sources, np.float32, order=1, mode="nearest"), fixed.grid)
    result = corelib.register(bent, moving, init="none")
    assert mean_distance(points, bend(points)) > 4
    assert mean_distance(result.field.to_moving(points), bend(points)) < limit_mm
    match = measure(result.field, ImagePair(bent, moving), data_term=result.data_term)
    assert match.match["after"] > max(match.least_match, match.match["after_init"] + 0.1)


def test_the_real_pet_supports_no_deformation(data):
    assert not corelib.register(*real_pair(data, "sarcoma-1")[:2], init="none").supported


@pytest.mark.parametrize("way", [1, -1])
def test_the_real_cbct_improves_both_labels(data, way):
    names = [("cbct02", "cbct02_labels"), ("planning_ct", "planning_labels")][::way]
    (fixed, wanted), (moving, labels) = (
        [corelib.read_volume(data / f"multimodal/pancreas/{name}.nii.gz") for name in both] for both in names
    )
    found = corelib.register(fixed, moving, init="none").field.warp(labels, labels=True).array
    for label, least in ((1, 0.63), (2, 0.46 if way == 1 else 0.44)):
        first, second = found == label, wanted.array == label
        assert 2 * (first & second).sum() / (first.sum() + second.sum()) > least


def real_pair(data, name):
    """The moving image is put where the truth has it."""
    folder, roles = data / "multimodal" / name, ("fixed", "moving")
    fixed, moving = (corelib.read_volume(next(folder.glob(f"{role}_*"))) for role in roles)
    points, partners = (corelib.read_landmarks(next(folder.glob(f"*_{role}.csv"))).points_mm for role in roles)
    truth = np.linalg.lstsq(np.c_[points, np.ones(len(points))], np.c_[partners, np.ones(len(points))])[0].T
    assert mean_distance(apply_affine(truth, points), partners) < 0.01
    grid = grid_from_affine(moving.grid.shape, np.linalg.inv(truth) @ moving.grid.index_to_world)
    return fixed, Volume(moving.array, grid), points
