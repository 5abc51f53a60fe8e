import json
import os
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import corelib
from corelib import ChronoRegError, CohortRow, Grid, Volume
from corelib.curriculum import load, train
from corelib.learned import pairing, preprocessing, recipe, trainer
from corelib.learned.store import Store
from corelib.samples import organ_cohort
from corelib.training import devices, folder
from corelib.training.splits import assign_splits
from corelib.training.tensor_files import read_tensors
from Testing.scenes import moved

QUICK = {"init": "centre", "spacing_mm": 3.5, "device": "cpu"}


class StopError(Exception):
    pass


def stop_in(epoch):
    def progress(fraction, activity):
        if activity.startswith(f"Epoch {epoch} "):
            raise StopError

    return progress


def assert_same_checkpoints(first, second):
    (ours, notes), (theirs, others) = (read_tensors(folder / "checkpoint.safetensors") for folder in (first, second))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    assert [row | {"seconds": 0} for row in notes["history"]] == [row | {"seconds": 0} for row in others["history"]]
    assert (first / "weights.safetensors").read_bytes() == (second / "weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def few():
    return [
        replace(row, split=split) for row, split in zip(organ_cohort(4), ["train", "train", "val", "val"], strict=True)
    ]


def test_the_network_learns_and_its_test_scores_are_simpleitks(trained_organs):
    # A GPU server collects this file without SimpleITK.
    from Testing.benchmarks.learning import itk_dice

    fixed, moving = organ_cohort(10)[-2:]
    record = json.loads((trained_organs / "result.json").read_text())["test"]
    start, network, refined = (record["dice"][stage]["mean"] for stage in ("start", "network", "refined"))
    assert start + 0.01 < network < refined - 0.05
    model = {"model": trained_organs}
    for stage, options in (("network", model), ("refined", model | {"refine": True}), ("flow", {"init": "affine"})):
        field = corelib.register(fixed.image, moving.image, device="cpu", **options).field
        assert itk_dice(field, fixed.label, moving.label) == pytest.approx(record["dice"][stage]["mean"], abs=2e-3)


@pytest.fixture(autouse=True)
def _unrefined(monkeypatch):
    """Choosing a refinement would take longer than these trainings. test_labelling.py tests that."""
    monkeypatch.setattr(trainer, "chosen_refinement", lambda model, *others: model.description["refinement"])


@pytest.mark.parametrize(
    ("options", "stops"),
    [({"curriculum": "all", "epochs": 10, "flip": True}, (2, 4, 8)), ({"network": "transmorph", "epochs": 2}, (2,))],
)
def test_an_interrupted_run_ends_on_the_same_bits(few, tmp_path, options, stops):
    state = torch.get_rng_state()
    whole = train(few, tmp_path / "whole", **QUICK, **options)
    assert torch.equal(state, torch.get_rng_state())
    for epoch in stops:
        with pytest.raises(StopError):
            train(few, tmp_path / "parts", progress=stop_in(epoch), **QUICK, **options)
        assert load(tmp_path / "parts").description["epoch"] < epoch
    train(few, tmp_path / "parts", activation_checkpointing=False, **QUICK, **options)
    assert_same_checkpoints(tmp_path / "whole", tmp_path / "parts")
    assert whole.model.description["epoch"] == max(whole.history[1:], key=lambda row: row["val_dice"])["epoch"]
    torch.testing.assert_close(load(tmp_path / "parts").network.state_dict(), whole.model.network.state_dict())
    assert {file.name for file in (tmp_path / "parts").iterdir()} == {
        "checkpoint.safetensors",
        "model.json",
        "weights.safetensors",
    }


def test_labels_teach_only_through_the_dice_term(few, tmp_path):
    def last_weights(rows, name, **options):
        train(rows, tmp_path / name, epochs=1, **QUICK, **options)
        return read_tensors(tmp_path / name / "checkpoint.safetensors")[0]["last/updates.3.layers.4.weight"]

    plain, unlabelled = last_weights(few, "a"), [replace(row, label=None) for row in few]
    assert torch.equal(plain, last_weights(unlabelled, "b"))
    assert not torch.equal(plain, last_weights(few, "c", dice_weight=1, labeller_steps=0))
    assert not torch.equal(plain, last_weights(few, "d", seed=1))
    with pytest.raises(ChronoRegError, match="Dice term needs labels"):
        last_weights(unlabelled, "e", dice_weight=1)


def test_an_atlas_is_the_moving_image_of_every_pair(tmp_path, monkeypatch, caplog):
    rows, seen, start = organ_cohort(7), [], Store.start
    rows = [replace(row, split="train" if number < 5 else "test") for number, row in enumerate(rows)]
    monkeypatch.setattr(Store, "start", lambda *arguments: seen.append(arguments[2]) or start(*arguments))
    atlas = replace(rows[0], subject="atlas")
    training = train(
        rows, tmp_path, atlas=atlas, similarity="mse", dice_weight=0.1, labeller_steps=0, epochs=5, **QUICK
    )
    assert (set(seen), [(own.fixed, own.moving) for own in training.test]) == (
        {6},
        [("006", "atlas"), ("007", "atlas")],
    )
    assert all(own.mean_dice("network") > own.mean_dice("start") + 0.05 for own in training.test)
    assert "'001' is the atlas itself" in caplog.text
    assert "validation figures are optimistic" in caplog.text


def test_no_subject_is_paired_with_itself(caplog):
    def pairs(subjects, splits):
        store = Store.__new__(Store)
        store.members = [
            SimpleNamespace(row=SimpleNamespace(subject=subject), split=split, facts=SimpleNamespace(labels=[]))
            for subject, split in zip(subjects, splits, strict=True)
        ]
        taught = pairing.training_pairs(store, store.numbers("train") * 9, np.random.default_rng(0))
        found = taught, pairing.validation_pairs(store), pairing.evaluation_pairs(store)
        return [{subjects[fixed] + subjects[moving] for fixed, moving in own} for own in found]

    assert pairs("aabccddeefff", ["train"] * 3 + ["val"] * 4 + ["test"] * 5) == [
        {"ab", "ba"},
        {"cd", "dc"},
        {"ef", "fe"},
    ]
    assert caplog.text == ""
    assert pairs("abcdee", ["train"] * 2 + ["val"] * 2 + ["test"] * 2)[2] == {"ea"}
    assert "test split has one subject" in caplog.text


def test_a_test_pair_that_fails_is_reported_and_costs_nothing_else(few, tmp_path, monkeypatch, caplog):
    def refuse(*arguments):
        raise ChronoRegError("Too large.")

    monkeypatch.setattr(trainer, "score_pair", refuse)
    assert train([*few[:2], *(replace(row, split="test") for row in few[2:])], tmp_path, epochs=1, **QUICK).test == []
    assert "The test pair 003 and 004 is left out of the figures. Too large." in caplog.text


def test_a_second_run_in_the_folder_is_refused_and_the_first_goes_on(few, tmp_path):
    def intrude(fraction, activity):
        if activity.startswith("Epoch"):
            with pytest.raises(ChronoRegError, match="is training in it"):
                train(few, tmp_path, overwrite=True)

    assert train(few, tmp_path, epochs=1, progress=intrude, **QUICK).history[-1]["epoch"] == 1


def test_only_a_few_scans_are_in_memory_at_once(tmp_path, monkeypatch):
    alive, counts, read = weakref.WeakValueDictionary(), [], Store.read

    def tracked(thing):
        alive[id(thing)] = thing
        counts.append(len(alive))
        return thing

    monkeypatch.setattr(Store, "read", lambda *arguments, **options: tracked(read(*arguments, **options)))
    rows = [
        CohortRow(
            subject=str(seed),
            image=lambda seed=seed: tracked(organ_cohort(1, spacing_mm=5, seed=seed)[0].image),
            split="train" if seed > 1 else "val",
        )
        for seed in range(26)
    ]
    train(rows, tmp_path, network="voxelmorph", epochs=1, init="centre")
    assert max(counts) <= 12 < 3 * len(rows) < len(counts)


def test_every_bad_row_is_listed_before_anything_is_written(few, tmp_path):
    image, label = few[0].image, few[0].label
    bad = {
        "must hold at most 2,000 whole numbers": {"label": image},
        "label map is empty": {"label": Volume(0 * label.array, label.grid)},
        "labels lie outside its image": {"label": moved(label, shift_mm=(500, 0, 0))},
        "has the value 0 everywhere": {"image": Volume(0 * label.array, label.grid)},
        "Its image is 2D and the others 3D": {
            "label": None,
            "image": Volume(image.array[9], Grid(shape=image.grid.shape[1:], spacing_mm=(1, 1))),
        },
        "another spacing or position": {"label": moved(label, shift_mm=(5, 0, 0))},
        "Check the units": {
            "image": Volume(image.array, Grid(shape=image.grid.shape, spacing_mm=[99] * 3)),
            "label": None,
        },
        "not ndarray": {"image": image.array},
        "split is 'tarin'": {"split": "tarin"},
        "in two splits, val and train": {"subject": few[2].subject},
    }
    rows = [replace(few[0], line=line, **change) for line, change in enumerate(bad.values())]
    with pytest.raises(ChronoRegError, match="10 of the cohort's 14 rows") as raised:
        train([*few, *rows], tmp_path / "model")
    assert [text in line for text, line in zip(bad, str(raised.value).splitlines()[1:], strict=True)] == [True] * 10
    assert not (tmp_path / "model").exists()


def test_other_cohorts_that_cannot_be_trained_on(few, tmp_path, monkeypatch):
    far = replace(few[2], image=moved(few[2].image, shift_mm=(900, 0, 0)), label=None)
    in_metres = Volume(few[2].image.array, Grid(shape=few[2].image.grid.shape, spacing_mm=[0.0025] * 3))
    for rows, options, message in (
        (few[1:], {}, "needs at least two"),
        ("cohort.csv", {}, "read_cohort"),
        ([*few, replace(few[0], subject="twin", split="test")], {}, "'twin': It has the same image"),
        ([*few[:2], far], {"init": "none"}, "'003': The images do not overlap"),
        ([*few[:2], replace(far, image=in_metres)], {"init": "centre"}, "'003': .* Check the units"),
        (few, {"spacing_mm": 0.06}, "GiB of memory.* coarser spacing"),
    ):
        with pytest.raises(ChronoRegError, match=message):
            train(rows, tmp_path / "model", **options)
        assert not (tmp_path / "model").exists()


def test_a_diverging_loss_keeps_the_last_good_checkpoint(few, tmp_path, monkeypatch):
    with pytest.raises(StopError):
        train(few, tmp_path / "good", epochs=5, progress=stop_in(3), **QUICK)

    def spoil(fraction, activity):
        if activity.startswith("Epoch 3 "):
            monkeypatch.setattr(recipe, "diffusion", lambda field: field.sum() * torch.nan)

    with pytest.raises(ChronoRegError, match=r"diverged in epoch 3.* keeps the checkpoint of epoch 2"):
        train(few, tmp_path / "bad", epochs=5, progress=spoil, **QUICK)
    assert_same_checkpoints(tmp_path / "good", tmp_path / "bad")
    monkeypatch.undo()
    with pytest.raises(ChronoRegError, match="No checkpoint had been reached"):
        train(few, tmp_path / "wild", learning_rate=50, dice_weight=1, labeller_steps=0, **QUICK)


def test_another_training_in_the_folder_is_refused_and_kept_until_it_is_replaced(few, tmp_path):
    train(few, tmp_path, epochs=1, **QUICK)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ChronoRegError, match=r"differs from this one: epochs was 1; seed was 0\."):
        train(few, tmp_path, epochs=2, seed=3, **QUICK)
    with pytest.raises(ChronoRegError, match="the cohort's images"):
        train(
            [*few[:3], replace(few[3], image=organ_cohort(1, seed=5)[0].image, label=None)], tmp_path, epochs=1, **QUICK
        )
    with pytest.raises(ChronoRegError, match="the cohort's images"):
        train([replace(few[0], subject=few[1].subject), *few[1:]], tmp_path, epochs=1, **QUICK)
    full_disk = mock.patch.object(folder, "write_tensors", side_effect=OSError(28, "No space left"))
    with full_disk, pytest.raises(ChronoRegError, match="No space left"):
        train(few, tmp_path, epochs=2, overwrite=True, **QUICK)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    (tmp_path / "checkpoint.safetensors").write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(ChronoRegError, match="not a safetensors file"):
        train(few, tmp_path, epochs=1, **QUICK)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(ChronoRegError, match=r"would replace its model\.json"):
        train(few, tmp_path, epochs=1, **QUICK)
    assert train(few, tmp_path, epochs=2, overwrite=True, **QUICK).history[-1]["epoch"] == 2


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=90), st.integers(0, 9))
def test_drawn_splits_keep_each_subject_whole_whatever_the_order(subjects, seed):
    rows = [CohortRow(subject=str(subject), image="unread.nrrd") for subject in subjects]
    splits = assign_splits(rows, seed)
    assert len(set(zip(subjects, splits, strict=True))) == len(set(subjects))
    assert assign_splits(rows[::-1], seed) == splits[::-1]
    assert len(set(splits)) == 1 + (len(set(subjects)) >= 6) + (len(set(subjects)) >= 8)


def test_large_scans_get_coarser_voxels_beginning_with_the_finest_axes():
    sagittal = Grid(shape=(40, 512, 512), spacing_mm=(0.5, 0.5, 5), direction=[[0, 0, 1], [1, 0, 0], [0, -1, 0]])
    assert preprocessing.usual_spacing([sagittal], 2**24).tolist() == [5, 0.5, 0.5]
    np.testing.assert_allclose(preprocessing.usual_spacing([sagittal], 2**20), [5, 1.56, 1.56], atol=0.03)


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU.")
def test_a_missing_gpu_is_named():
    with pytest.raises(ChronoRegError, match="finds no GPU"):
        devices.select_device("cuda")


@pytest.mark.parametrize("network", ["pyramid", "voxelmorph", "transmorph", "hvit"])
def test_a_model_trained_on_a_gpu_gives_the_same_field_on_the_cpu(few, tmp_path, network):
    if not (torch.cuda.is_available() or os.environ.get("CHRONOREG_REQUIRE_GPU")):
        pytest.skip("There is no usable GPU.")
    options = {"network": network, "curriculum": "all", "dice_weight": 1, "epochs": 20, "flip": True, "device": "cuda"}
    options |= {"labeller_steps": 100}
    with pytest.raises(StopError):
        train(few, tmp_path, progress=stop_in(7), **options)
    history = train(few, tmp_path, activation_checkpointing=True, **options).history
    assert history[-1]["loss"] < history[1]["loss"]
    fields = [
        corelib.register(few[2].image, few[3].image, model=Path(tmp_path), refine=True, device=device).field.vectors_mm
        for device in ("cpu", "cuda")
    ]
    corelib.register(few[2].image, few[3].image, model=(model := load(tmp_path)), refine=True, device="cuda")
    assert {weights.device.type for part in (model.network, model._labeller) for weights in part.parameters()} == {
        "cpu"
    }
    assert abs(fields[0] - fields[1]).mean() < 0.2
