"""Training on discs that grow, which a few steps can learn."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import corelib
from corelib.longitudinal import compare, load, train
from corelib.longitudinal.augmentation import disturbed
from corelib.settings.comparison import SEARCHED_RATES, ComparisonTraining

NETWORK_ALONE = {"intensities": "image", "deformation": "off"}
QUICK = {"side": 16, "batch_size": 9, "device": "cpu", "folds": 1, "epochs": 20, **NETWORK_ALONE}


@pytest.fixture(autouse=True)
def _without_limits(monkeypatch):
    """Measuring them would take as long as these trainings."""
    monkeypatch.setattr("corelib.longitudinal.trainer.MOST_PAIRS", 0)


def discs(count=16, dimensions=2, colour=False):
    random, rows = np.random.default_rng(0), []
    for subject in range(count):
        start, side = random.uniform(0.1, 0.18), int(random.integers(20, 30))
        for time in range(3):
            places = np.indices([side] * dimensions).T / side - random.uniform(0.45, 0.55, dimensions)
            disc = (0.5 + side * ((radius := start + 0.08 * time) - np.linalg.norm(places, axis=-1))).clip(0, 1)
            image = np.dstack([disc, 1 - disc, 0 * disc]) if colour else disc
            image = image + random.normal(0, 0.02, image.shape)
            rows.append(corelib.CohortRow(subject=f"s{subject:02}", image=image, time=time, measure=1000 * radius))
    return rows


@pytest.mark.parametrize("options", [{}, {"dimensions": 3}, {"colour": True}])
def test_it_learns_the_order_and_its_files_give_the_same_scores(tmp_path, options):
    training = train(discs(**options), tmp_path, **QUICK)
    assert training.evaluation["accuracy"]["value"] == 1
    own = training.predictions[:3]
    found = compare(load(tmp_path), [one.row.image for one in own])
    assert found.scores == pytest.approx([one.score for one in own], rel=1e-3)
    assert found.maps[1].grid.shape == own[1].row.image.shape[: options.get("dimensions", 2)]


@pytest.mark.parametrize("baseline", [False, True])
def test_a_target_is_learned_in_its_own_units_and_direction(tmp_path, baseline):
    rows = [replace(row, target=1e6 - row.measure) for row in discs()]
    training = train(rows, tmp_path, **QUICK | {"epochs": 60}, baseline=baseline)
    assert [one.score for one in training.predictions[:3]] == pytest.approx([0, -80, -160], abs=30)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_resnet18_trains_and_maps(tmp_path, dimensions):
    rows = discs(3, dimensions)
    training = train(rows, tmp_path, **QUICK | {"epochs": 1, "batch_size": 3}, backbone="resnet18")
    found = compare(load(tmp_path), [row.image for row in rows[:2]], map="evidence" if dimensions == 2 else "paper")
    assert (training.history[1]["loss"] > 0, found.scores[1] != 0) == (True, True)
    assert "never tested" in training.model.description["doubts"][0]


def test_cross_validation_tests_each_subject_once_and_keeps_groups_together(tmp_path):
    rows = [replace(row, group=f"g{int(row.subject[1:]) // 2}") for row in discs()]
    training = train(rows, tmp_path, **QUICK | {"folds": None, "epochs": 1})
    assert (len(training.model.networks), training.evaluation["units"]) == (5, 8)
    assert sorted((one.row.subject, one.row.time) for one in training.predictions) == [
        (r.subject, r.time) for r in rows
    ]
    assert len({(one.row.group, one.fold) for one in training.predictions}) == 8


def test_held_out_subjects_do_not_reach_the_weights_or_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr("corelib.longitudinal.trainer.limits_of", lambda rows, *_: sorted({r.subject for r in rows}))
    rows = [replace(row, split="test" if row.subject < "s04" else "train") for row in discs()]
    others = [replace(row, time=-row.time, image=row.image[::-1] ** 2) if row.split == "test" else row for row in rows]
    options = QUICK | {"epochs": 3, "intensities": "cohort"}
    first, second = (train(own, tmp_path / str(k), **options).model for k, own in enumerate((rows, others[::-1])))
    assert torch.equal(first.networks[0].head.weight, second.networks[0].head.weight)
    assert first.description["looks"] == second.description["looks"] is not None
    assert first.description["limits"] == [f"s{number:02}" for number in range(4, 16)]


def test_interrupted_and_resumed_equals_uninterrupted(tmp_path, caplog):
    def interrupt(stop, fraction, activity):
        if fraction > stop:
            raise KeyboardInterrupt

    rows, options = discs(), QUICK | {"folds": 2, "epochs": 6}
    whole = train(rows, tmp_path / "whole", **options)
    # Once in each fold.
    for stop in (0.3, 0.7):
        with pytest.raises(KeyboardInterrupt):
            train(rows, tmp_path / "parts", progress=partial(interrupt, stop), **options)
    with pytest.raises(corelib.ChronoRegError, match="seed was 0"):
        train(rows, tmp_path / "parts", seed=1, **options)
    with caplog.at_level("INFO"):
        resumed = train(rows, tmp_path / "parts", **options)
    assert "Resuming after epoch" in caplog.text
    assert [one.score for one in resumed.predictions] == [one.score for one in whole.predictions]


def test_the_search_keeps_the_rate_that_validates_best(tmp_path):
    training = train(discs(), tmp_path, **QUICK | {"epochs": 2}, search_learning_rate=True)
    assert tuple(dict.fromkeys(row["learning_rate"] for row in training.history)) == SEARCHED_RATES
    best = max((row for row in training.history if row["epoch"]), key=lambda row: row["val_score"])
    assert training.model.description["networks"] == [{name: best[name] for name in ("epoch", "learning_rate")}]


def test_shuffled_times_stop_early_and_are_doubted_at_every_use(tmp_path, caplog):
    random = np.random.default_rng(1)
    rows = [replace(row, time=random.random()) for row in discs(40)]
    training = train(rows, tmp_path, **QUICK | {"epochs": 30}, patience=2)
    assert training.history[-1]["epoch"] < 30
    caplog.clear()
    compare(load(tmp_path), [row.image for row in rows[:2]])
    assert "no better than chance" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"split": "test"}, r"'s00': The subject is in two splits, train and test"),
        ({"group": "cage"}, "It names no group"),
        ({"time": None}, "Its time must be a number"),
        ({"image": np.zeros((20, 20))}, "one value everywhere"),
        ({"image": np.arange(8000).reshape(20, 20, 20)}, "Its image is 3D, and the others are 2D"),
        ({"image": discs()[-1].image}, "the same image as another split's row"),
    ],
)
def test_bad_rows_are_refused_by_name(tmp_path, change, message):
    rows = [replace(row, split="test" if row.subject == "s15" else "train") for row in discs()]
    rows[1] = replace(rows[1], **change)
    with pytest.raises(corelib.ChronoRegError, match=message):
        train(rows, tmp_path / "model", **QUICK)
    assert not (tmp_path / "model").exists()


def test_a_grid_that_changes_with_time_is_reported(tmp_path, caplog):
    rows = [replace(row, image=row.image[:14]) if row.time else row for row in discs(4)]
    train(rows, tmp_path, **QUICK | {"epochs": 1})
    assert "differ in coverage or resolution" in caplog.text


def test_nuisance_is_drawn_for_each_image_but_mirroring_for_each_subject():
    torch.manual_seed(0)
    images = torch.zeros(40, 1, 24, 48)
    images[..., 10:14, 8:12] = 1
    moved = disturbed(images, torch.arange(40) // 2 * 2, ComparisonTraining(noise=0, contrast=0))
    centres = (moved.sum(2)[:, 0] @ torch.arange(48.0) / moved.sum((1, 2, 3))).reshape(20, 2)
    assert ((centres > 24).sum(1).unique().tolist(), len(centres.unique())) == ([0, 2], 40)
    assert moved.sum((1, 2, 3)).tolist() == pytest.approx([16] * 40, rel=0.03)
