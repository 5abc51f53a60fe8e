import json
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import corelib
from corelib import ChronoRegError, Grid, Volume
from corelib.curriculum import Model, load
from corelib.geometry.grid import respaced
from corelib.samples import organ_cohort
from Testing.benchmarks.learning import itk_dice
from Testing.scenes import interior_points, mean_distance, moved, rotation, stored_otherwise, swirl, textured


@pytest.fixture(scope="module")
def model(trained_organs):
    return load(trained_organs)


@pytest.fixture(scope="module")
def pair():
    return organ_cohort(2, seed=7)


def answering(model, field, **settings):
    """A model whose network returns `field(fixed)`."""
    network = torch.nn.Module()
    network.forward = lambda moving, fixed: field(fixed)
    described = {"spacing_mm": [3, 2, 4], "settings": model.description["settings"] | settings}
    return Model(network=network, description={**model.description, **described})


def test_a_voxel_field_becomes_the_right_millimetres_on_an_awkward_grid(model, awkward):
    shift = answering(model, lambda fixed: torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1, 1) + 0 * fixed)
    for stored in (awkward, stored_otherwise(awkward, (2, 0, 1), (True, False, True))):
        result = corelib.register(stored, moved(awkward, shift_mm=(50, 0, 0)), model=shift, init="centre")
        # The second pass adds half as much again.
        wanted = 1.5 * rotation(17, -24, 33) @ (3 * 3, 2 * 2, 1 * 4) + (50, 0, 0)
        assert result.field.grid == stored.grid
        assert_allclose(result.field.vectors_mm, np.broadcast_to(wanted, (*stored.grid.shape, 3)), atol=1e-3)


def test_refinement_finds_a_known_motion_and_heeds_a_mask(model, awkward):
    still, points = answering(model, lambda fixed: 0 * fixed.expand(-1, 3, -1, -1, -1)), interior_points(awkward.grid)
    fixed = textured(awkward.grid, swirl)
    field = corelib.register(fixed, awkward, model=still, refine=True, init="none").field
    assert mean_distance(field.to_moving(points), swirl(points)) < 0.5 < 2 < mean_distance(points, swirl(points))
    mask = np.zeros(awkward.grid.shape)
    mask[..., :6] = 1
    masked = corelib.register(
        fixed, awkward, model=still, refine=True, init="none", fixed_mask=Volume(mask, fixed.grid)
    )
    assert mean_distance(masked.field.to_moving(points), swirl(points)) > 1.5


def test_a_fold_free_model_never_folds_on_the_fixed_grid(model, awkward):
    def rough(fixed):
        return 0.7 * torch.randn(1, 3, *fixed.shape[2:], generator=torch.Generator().manual_seed(0))

    least = [
        corelib.register(awkward, awkward, model=answering(model, rough, fold_free=free)).field.jacobian().array.min()
        for free in (False, True)
    ]
    assert least[0] < 0 < least[1]


def test_storage_order_position_and_intensity_range_do_not_matter(model, pair):
    fixed, moving = (row.image for row in pair)
    points = interior_points(fixed.grid)
    wanted = corelib.register(fixed, moving, model=model).field.to_moving(points)
    other = moved(
        stored_otherwise(Volume(50.0 * moving.array - 700, moving.grid), (1, 2, 0), (1, 1, 1)), None, (0, 300, 0)
    )
    found = corelib.register(stored_otherwise(fixed, (2, 1, 0), (0, 1, 0)), other, model=model).field.to_moving(points)
    assert mean_distance(found - (0, 300, 0), wanted) < 0.05


def test_finer_turned_scans_with_missing_voxels_register_too(model, caplog):
    fixed, moving = organ_cohort(2, seed=7, spacing_mm=1.2)
    turn, voxels = rotation(12, -15, 10), moving.image.array.copy()
    voxels[:3] = np.nan
    result = corelib.register(fixed.image, moved(Volume(voxels, moving.image.grid), turn), model=model, refine=True)
    assert itk_dice(result.field, fixed.label, moved(moving.label, turn)) > 0.9
    assert (result.init, result.params["network"]) == ("affine", "pyramid")
    assert [message.partition(" has ")[0] for message in caplog.messages] == ["The moving image"]


def test_scans_unlike_the_training_are_reported(model, pair, awkward, caplog):
    corelib.register(pair[0].image, pair[1].image, model=model)
    assert caplog.text == ""
    corelib.register(pair[0].image, textured(respaced(pair[0].image.grid, np.full(3, 2.0))), model=model, init="none")
    assert "worst validation pair" in caplog.text
    long = textured(Grid(shape=(70, 20, 20), spacing_mm=(2.5, 2.5, 2.5)))
    corelib.register(long, long, model=model)
    assert "a model for this anatomy" in caplog.text


def test_wrong_options_and_images_are_refused(model, pair):
    image, flat = pair[0].image, textured(Grid(shape=(20, 20), spacing_mm=(2, 2)))
    vast = Volume(image.array, Grid(shape=image.grid.shape, spacing_mm=[100] * 3))
    for volume, options, message in (
        (image, {"refine": True}, "Give a model too"),
        (image, {"model": model, "preset": "fast"}, "belong to optical flow"),
        (image, {"model": model.network}, "not Pyramid"),
        (image, {"model": answering(model, lambda fixed: fixed.expand(-1, 3, -1, -1, -1) / 0)}, "not finite"),
        (flat, {"model": model}, "fixed image does not suit the model.* trained on 3D images"),
        (vast, {"model": model, "device": "cpu"}, "GiB of memory"),
    ):
        with pytest.raises(ChronoRegError, match=message):
            corelib.register(volume, volume, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own.update(format_version=99), "Upgrade"),
        (lambda own: own.update(kind="comparison"), "not a model for registration"),
        (lambda own: own.pop("spacing_mm"), "damaged"),
        (lambda own: own.update(spacing_mm=[1, 0, 1]), "damaged"),
        (lambda own: own["settings"].update(network="hvit"), "not those of a small hvit"),
    ],
)
def test_a_changed_description_is_named(trained_organs, tmp_path, change, message):
    shutil.copy(trained_organs / "weights.safetensors", tmp_path)
    change(description := json.loads((trained_organs / "model.json").read_text()))
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(ChronoRegError, match=message):
        load(tmp_path)


def test_missing_and_cut_weights_are_named(trained_organs, tmp_path):
    with pytest.raises(ChronoRegError, match=r"no model\.json"):
        load(tmp_path)
    shutil.copy(trained_organs / "model.json", tmp_path)
    with pytest.raises(ChronoRegError, match=r"weights\.safetensors: There is no such file"):
        load(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes((trained_organs / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(ChronoRegError, match="damaged"):
        load(tmp_path)


def test_unaligned_brains_register_with_a_model_of_aligned_ones(data, tmp_path):
    rows = [row for row in corelib.read_cohort(data / "brain/ixi-2mm/cohort.csv") if row.split == "train"][:4]
    model = corelib.curriculum.train(rows, tmp_path, epochs=1, spacing_mm=5, init="none").model
    fixed, moving, *labels = (
        corelib.read_volume(data / f"brain/ixi-unaligned/IXI{name}.nii.gz")
        for name in ("385", "386", "385_labels", "386_labels")
    )
    field = corelib.register(fixed, moving, model=model, refine=True).field
    assert field.grid == fixed.grid
    stored = corelib.DisplacementField(0 * field.vectors_mm, field.grid)
    assert itk_dice(stored, *labels) < 0.3 < 0.5 < itk_dice(field, *labels)
