"""Learning from labels, the choice of a refinement, and 2D images."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import corelib
from corelib import ChronoRegError, CohortRow, Grid, Volume
from corelib.curriculum import build_network, load, train
from corelib.curriculum.filters import blurred
from corelib.learned.choosing import surest_gain
from corelib.learned.inference import ready_on
from corelib.learned.labelling.labeller import Labeller, body_places, in_cells
from corelib.learned.labelling.patches import patch_shape, random_patch
from corelib.learned.labelling.recipe import labelling_loss
from corelib.learned.networks.parts import Convolution
from corelib.learned.warping import jacobian, voxel_indices
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.samples import organ_cohort
from corelib.training.devices import mixed_precision
from corelib.training.muon import orthogonalised
from corelib.training.tensor_files import read_tensors, write_tensors
from Testing.benchmarks.learning import itk_dice
from Testing.learned.test_training import StopError, assert_same_checkpoints, stop_in
from Testing.scenes import mean_distance

PLANE = Grid(shape=(24, 28), spacing_mm=(2, 2))
QUICK = {"init": "none", "device": "cpu", "curriculum": "none"}


def disc(number, split, *, labels_follow=True):
    """A shifted disc, with a bright label and a dark one."""
    (y, x), random = np.indices(PLANE.shape), np.random.default_rng(number)
    centre, cut = 12.5 + 2 * (-1) ** number + random.uniform(-0.5, 0.5), random.uniform(-2, 2)
    image = (8.5 - np.hypot(y - 11.5, x - centre)).clip(0, 1) * np.where(y - 11.5 < cut, 1, 0.5)
    centre, cut = (centre, cut) if labels_follow else (12.5, 0)
    labels = (np.hypot(y - 11.5, x - centre) < 8) * np.where(y - 11.5 < cut, 3, 70)
    image = Volume(image + random.normal(0, 0.01, PLANE.shape), PLANE)
    return CohortRow(subject=str(number), image=image, label=Volume(labels.astype(np.uint8), PLANE), split=split)


def discs(*counts, **options):
    splits = np.repeat(["train", "val", "test"], counts).tolist()
    return [disc(number, split, **options) for number, split in enumerate(splits)]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """Only four of the training images have labels."""
    rows, folder = discs(6, 2, 2), tmp_path_factory.mktemp("discs")
    rows[4:6] = [replace(row, label=None) for row in rows[4:6]]
    return train(rows, folder, epochs=1, dice_weight=1, labeller_steps=30, learning_rate=2e-4, **QUICK), folder, rows


def test_a_few_labelled_2d_images_teach_a_refinement_that_simpleitk_confirms(taught):
    training, folder, (*_, fixed, moving) = taught
    (score,), model = training.test, load(folder)
    assert model.description["labeller"]["scans"] == 4
    measured = model.description["refinement"]["dice"]
    assert measured[model.refinement] >= measured["labels"] > measured["none"] + 0.2
    assert score.mean_dice("start") + 0.15 < score.mean_dice("refined") > 0.9
    for stage, options in (("refined", {"model": model, "refine": True}), ("flow", {"init": "affine"})):
        result = corelib.register(fixed.image, moving.image, device="cpu", **options)
        assert (result.field.grid, result.field.jacobian().array.min() > 0) == (PLANE, True)
        assert itk_dice(result.field, fixed.label, moving.label) == pytest.approx(score.mean_dice(stage), abs=1e-6)


def test_a_slice_in_space_registers_as_the_2d_image_does_and_a_volume_is_refused(taught):
    training, _, (*_, fixed, moving) = taught
    coronal = Grid(shape=(24, 1, 28), spacing_mm=(2, 5, 2), origin_mm=(0, 40, 0))
    slices = [Volume(row.image.array[:, None], coronal) for row in (fixed, moving)]
    flat = corelib.register(fixed.image, moving.image, model=training.model, init="none").field.vectors_mm
    found = corelib.register(*slices, model=training.model, init="none").field.vectors_mm[:, 0]
    assert abs(flat).max() > 0.1
    assert_allclose(found, np.insert(flat, 1, 0, axis=-1), atol=1e-4)
    volume = organ_cohort(1, spacing_mm=5)[0].image
    with pytest.raises(ChronoRegError, match="It is 3D, and the model was trained on 2D images"):
        corelib.register(volume, volume, model=training.model)


def test_a_refinement_that_would_undo_the_labels_is_not_done(tmp_path, caplog):
    """Here the labels stay where they are, however the discs move."""
    *rows, fixed, moving = discs(2, 2, 2, labels_follow=False)
    train(rows, tmp_path, epochs=1, dice_weight=1, labeller_steps=0, learning_rate=1e-8, **QUICK)
    description = json.loads((tmp_path / "model.json").read_text())
    assert description["refinement"]["dice"]["intensities"] < 0.95 < description["refinement"]["dice"]["none"]

    def dice():
        field = corelib.register(fixed.image, moving.image, model=tmp_path, refine=True, init="none").field
        return itk_dice(field, fixed.label, moving.label)

    assert (dice(), "was not refined" in caplog.text) == (1, True)
    del description["refinement"]
    (tmp_path / "model.json").write_text(json.dumps(description | {"format_version": 1}))
    assert (dice() < 0.95, "may undo what the labels taught" in caplog.text) == (True, True)


def test_a_gain_that_luck_could_give_is_not_chosen():
    assert surest_gain(np.array([[0.5, 0.7, 0.51], [0.8, 0.7, 0.81], [0.6, 0.6, 0.61]])) == 2
    assert surest_gain(np.array([[0.5, 0.7], [0.8, 0.7]])) == 0


def test_a_run_that_is_stopped_in_either_stage_ends_on_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr("corelib.learned.labelling.recipe._STEPS_PER_EPOCH", 2)
    rows = [*discs(2, 0, 0), *(replace(disc(number, "val"), label=None) for number in (2, 3))]
    options = {"epochs": 2, "dice_weight": 1, "labeller_steps": 4, **QUICK}
    whole = train(rows, tmp_path / "whole", **options).model.description

    def stop_labelling(fraction, activity):
        if "labels: epoch 2" in activity:
            raise StopError

    for stop in (stop_labelling, stop_in(2)):
        with pytest.raises(StopError):
            train(rows, tmp_path / "parts", progress=stop, **options)
    assert train(rows, tmp_path / "parts", **options).model.description == whole
    assert_same_checkpoints(tmp_path / "whole", tmp_path / "parts")
    # Guessed labels choose the epoch, and are never reported as a Dice.
    assert (whole["validation"]["dice"], whole["refinement"]) == (None, {"kind": "labels", "pairs": 0, "dice": None})


def test_a_checkpoint_from_before_labellers_resumes_without_one(tmp_path):
    rows, options = discs(2, 2, 0), {"epochs": 3, "dice_weight": 1, **QUICK}
    rows[2:] = [replace(row, label=None) for row in rows[2:]]
    train(rows, tmp_path / "whole", labeller_steps=0, **options)
    with pytest.raises(StopError):
        train(rows, tmp_path / "old", labeller_steps=0, progress=stop_in(2), **options)
    tensors, notes = read_tensors(path := tmp_path / "old/checkpoint.safetensors")
    del notes["identity"]["labeller_steps"], notes["identity"]["pace"]
    write_tensors(tensors, path, notes)
    with pytest.raises(StopError):
        train(rows, tmp_path / "old", progress=stop_in(3), **options)
    assert train(rows, tmp_path / "old", **options).model.refinement == "none"
    assert_same_checkpoints(tmp_path / "whole", tmp_path / "old")


def test_a_model_of_format_2_gives_the_same_fields(tmp_path):
    """Most of its weights were set to 0 and the rest rounded coarsely, so that they compress."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/model-2.tar.xz", tmp_path, filter="data")
    points, *wanted = np.hsplit(np.loadtxt(tmp_path / "points.txt"), 3)
    model = load(tmp_path / "model")
    for kind, places in zip(("labels", "both"), wanted, strict=True):
        own = replace(model, description={**model.description, "refinement": {"kind": kind}})
        field = corelib.register(tmp_path / "fixed.nrrd", tmp_path / "moving.nrrd", model=own, refine=True).field
        assert mean_distance(field.to_moving(points), places) < 0.1 < 0.5 < mean_distance(*wanted)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from([(1, 40, 51), (9, 34, 12), (60, 7, 11)]), st.integers(0, 99))
def test_a_patchs_labels_stay_on_its_image(shape, seed):
    torch.manual_seed(seed)
    image = (blurred(torch.randn(1, 1, *shape), 4) > 0).float()
    patch = random_patch(image, image[0, 0].short(), patch_shape(shape), 1.5)
    assert patch.labels.shape == tuple(2 * side for side in patch.places.shape[2:]) == patch_shape(shape)
    assert ((patch.image[0, 0] > 0.4) == patch.labels).float().mean() > 0.95


def test_a_whole_scan_is_labelled_as_in_training_and_many_labels_keep_apart():
    torch.manual_seed(0)
    labeller, image = Labeller(200), torch.rand(1, 1, 20, 24, 26)
    labeller.weigh(torch.full((200,), 50.0))
    places = body_places(image, 2 * voxel_indices(image[..., ::2, ::2, ::2]) + 0.5)
    wanted = labeller(image, places, slice(None)).argmax(1)
    found = labeller.labels_of(PreparedImage(Grid(shape=image.shape[2:], spacing_mm=(1, 1, 1)), image[0].numpy()))
    assert (in_cells(torch.from_numpy(found)).flatten() == wanted).float().mean() > 0.999
    assert labeller.beliefs(image[..., :5, :7, :9]).shape == (1, 12, 5, 7, 9)
    assert torch.pdist(labeller.codes).min() > 0.3


@pytest.mark.parametrize("count", [3, 20])
def test_the_labellers_loss_is_cross_entropy_and_dice(count):
    logits, wanted = torch.randn(90, count), torch.arange(90) % (count - 1)
    shares, truth = logits.softmax(1), torch.nn.functional.one_hot(wanted, count)
    dice = 2 * (shares * truth).sum(0) / ((shares + truth).sum(0) + 1)
    plain = torch.nn.functional.cross_entropy(logits, wanted) + 1 - dice[1:-1].mean()
    torch.testing.assert_close(labelling_loss(logits, wanted), plain)


@pytest.mark.parametrize("shape", [(8, 50), (50, 8)])
def test_muons_direction_has_the_gradients_singular_vectors_and_values_near_1(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    found = left.T @ orthogonalised(left * torch.logspace(-3, -5, 8) @ right) @ right.T
    assert_allclose(found, found.diag().diag(), atol=0.02)
    assert_allclose(found.diag(), 1, atol=0.35)


@pytest.mark.parametrize("name", ["pyramid", "voxelmorph", "transmorph", "hvit"])
def test_each_network_takes_a_2d_image_and_keeps_to_its_plane(name):
    field = build_network(name)(*torch.rand(2, 1, 1, 1, 21, 38))
    assert (field.shape, bool(field[:, 0].any()), bool(field[:, 1:].all())) == ((1, 3, 1, 21, 38), False, True)
    assert_allclose(jacobian(voxel_indices(field) * torch.tensor([0, 0.5, 0.2]).view(3, 1, 1, 1)), 1.5 * 1.2, 1e-5)


def test_inference_leaves_the_callers_network_on_its_device_and_in_its_mode():
    network = build_network("voxelmorph")
    for device in map(torch.device, ("meta", "cpu")):
        ready = ready_on(network, device)
        assert (ready.head.bias.device, ready.training) == (device, False)
        assert (network.head.bias.device.type, network.training) == ("cpu", True)
    assert ready_on(network.eval(), torch.device("cpu")) is network


@pytest.mark.parametrize("shape", [(2, 2, 2), (1, 5, 2), (4, 2, 5), (3, 3, 3), (4, 6, 4)])
def test_a_convolutions_gradient_holds_in_mixed_precision_however_small_the_image(shape):
    torch.manual_seed(0)
    layer, image = Convolution(96, 96), torch.randn(1, 96, *shape).contiguous(memory_format=torch.channels_last_3d)
    gradients = []
    for wanted in (False, True):
        with mixed_precision(torch.device("cpu"), wanted, on_cpu=True):
            gradients += torch.autograd.grad(layer(image).float().square().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()
