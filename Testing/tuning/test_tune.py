"""`corelib.tune`, judged by separate registrations."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corelib
from corelib.registration.tuning.choosing import halves
from corelib.settings.flow import SAME_CONTRAST
from corelib.tuning import Choice, Range
from Testing.scenes import interior_points, mean_distance, moved, rotation, swirl, textured

STIFF = {"params": {"smoothness": 8}, "vary": ["smoothness", "contrast_weight"]}
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def pair(awkward):
    return textured(awkward.grid, swirl), awkward


@pytest.fixture(scope="module")
def slices():
    grid = corelib.Grid(shape=(110, 120), spacing_mm=(1.3, 1.6))
    return textured(grid, swirl), textured(grid)


def landmarks(grid, count=30, motion=swirl):
    points = interior_points(grid, count)
    return {"fixed_landmarks": corelib.Landmarks(points), "moving_landmarks": corelib.Landmarks(motion(points))}


def error_of(field, marks):
    return mean_distance(field.to_moving(marks["fixed_landmarks"].points_mm), marks["moving_landmarks"].points_mm)


def without_times(result):
    return [replace(trial, seconds=0) for trial in result.trials]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_each_trial_and_the_result_are_what_register_gives(pair, preset):
    marks = landmarks(pair[0].grid)
    result = corelib.tune(*pair, preset=preset, evaluations=8, **marks)
    separate = [error_of(corelib.register(*pair, preset=preset, params=t.params).field, marks) for t in result.trials]
    assert_allclose([trial.error_mm for trial in result.trials], separate, atol=0.01)
    assert_array_equal(result.field.vectors_mm, corelib.register(*pair, params=result.params).field.vectors_mm)
    assert result.best.error_mm == pytest.approx(result.error.field_mm.mean(), abs=1e-4)
    assert result.error.untuned_mm.mean() == pytest.approx(separate[0])
    assert result.error.field_mm.mean() == pytest.approx(min(separate), abs=0.01)


@pytest.mark.parametrize("search", ["fsa-amc", "grid", "random"])
def test_a_poor_setting_is_mended(pair, search):
    error = corelib.tune(*pair, search=search, evaluations=12, **STIFF, **landmarks(pair[0].grid)).error
    assert error.held_out_mm.mean() < error.untuned_mm.mean() / 5.4


def test_a_landmark_has_no_say_in_the_setting_that_scores_it():
    grid = corelib.Grid(shape=(50, 56), spacing_mm=(1.7, 2.1))
    images, marks = (textured(grid, swirl), textured(grid)), landmarks(grid, 10)
    options = {"evaluations": 16, "vary": {"smoothness": Range(0.1, 20, log=True)}}
    # Were the search to see it, a partner that lies where a stiff field puts it would draw the search there.
    points = marks["fixed_landmarks"].points_mm
    stiff = corelib.register(*images, params={"smoothness": 20}).field.to_moving(points)
    # The point that stiffness moves furthest comes first.
    order = np.argsort(-np.linalg.norm(stiff - swirl(points), axis=1))
    stiff, marks = stiff[order], {name: corelib.Landmarks(own.points_mm[order]) for name, own in marks.items()}
    lures = stiff[0] + 6 * np.vstack([np.eye(2), -np.eye(2)])
    results = []
    for lure in lures:
        partners = corelib.Landmarks(np.vstack([lure, marks["moving_landmarks"].points_mm[1:]]))
        results.append(corelib.tune(*images, **options, **marks | {"moving_landmarks": partners}))
    assert len({result.params["smoothness"] for result in results}) > 1
    errors = [result.error.held_out_mm[0] for result in results]
    # Only if one and the same point was scored do all four distances meet in it.
    squares = np.square(errors).reshape(2, 2)
    point = stiff[0] + (squares[1] - squares[0]) / 24
    assert_allclose(np.linalg.norm(lures - point, axis=1), errors, atol=1e-3)


def test_keypoints_mend_it_without_seeing_the_landmarks(pair):
    marks = landmarks(pair[0].grid)
    blind, scored = (corelib.tune(*pair, evaluations=12, objective="keypoints", **STIFF, **m) for m in ({}, marks))
    assert without_times(blind) == without_times(scored)
    assert blind.error is None
    assert scored.error.held_out_mm.mean() == pytest.approx(error_of(blind.field, marks))
    assert scored.error.held_out_mm.mean() < scored.error.untuned_mm.mean() / 4.35


def test_keypoints_follow_a_turned_and_shifted_scan(pair):
    turn, shift = rotation(8, -5, 10), np.array([150, 0, -60])
    result = corelib.tune(pair[0], moved(pair[1], turn, shift), evaluations=12, **STIFF)
    assert error_of(result.field, landmarks(pair[0].grid, motion=lambda points: swirl(points) @ turn.T + shift)) < 0.235


@pytest.mark.parametrize("objective", ["landmarks", "keypoints"])
def test_slices_can_be_tuned(slices, objective):
    error = corelib.tune(*slices, evaluations=12, objective=objective, **STIFF, **landmarks(slices[0].grid)).error
    assert error.held_out_mm.mean() < error.untuned_mm.mean() / 8.1


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_every_device_gives_the_same_trials(pair, kernels, preset):
    options = {"preset": preset, "evaluations": 2, "search": "random", "init": "none"}
    ours, cpu = (corelib.tune(*pair, device=device, **options) for device in (kernels.device, "cpu"))
    assert ours.device == kernels.device
    assert_allclose(*([trial.error_mm for trial in result.trials] for result in (ours, cpu)), atol=0.01)


def test_too_few_landmarks_are_said_to_be_so(pair, caplog):
    result = corelib.tune(*pair, evaluations=3, **landmarks(pair[0].grid, 9))
    assert result.error.held_out_mm is None
    assert "9 landmarks are too few to hold any out" in caplog.text


def test_a_setting_that_folds_in_the_mask_does_not_win(phantom):
    images, lungs = (phantom.exhale, phantom.inhale), phantom.exhale_lungs
    options = {"preset": "paper", "fixed_mask": lungs}
    # These landmarks make the folding setting perfect.
    folding = corelib.register(*images, params={"smoothness": 5}, **options).field
    partners = corelib.Landmarks(folding.to_moving(phantom.exhale_points.points_mm))
    marks = {"fixed_landmarks": phantom.exhale_points, "moving_landmarks": partners}
    result = corelib.tune(*images, vary={"smoothness": Choice([5, 800])}, **options, **marks)
    closest = min(result.trials, key=lambda trial: trial.error_mm)
    assert (closest.params, closest.allowed) == ({"smoothness": 5}, False)
    assert closest.folded == pytest.approx(np.sum(folding.jacobian().array[lungs.array > 0] <= 0), rel=0.1)
    assert result.field.jacobian().array[lungs.array > 0].min() > 0


@pytest.mark.parametrize(("lung", "side"), [("left", 1), ("right", -1)])
def test_one_lung_is_cropped_and_scored_on_its_own_landmarks(phantom, lung, side):
    marks = {"fixed_landmarks": phantom.exhale_points, "moving_landmarks": phantom.inhale_points}
    result = corelib.tune(phantom.exhale, phantom.inhale, lung=lung, evaluations=4, **marks)
    inside = side * (phantom.exhale_points.points_mm - phantom.exhale.grid.centre_mm)[:, 0] > 0
    assert result.error.labels == tuple(np.array(phantom.exhale_points.labels)[inside])
    assert np.prod(result.field.grid.shape) < phantom.exhale.array.size / 2
    assert (
        mean_distance(
            result.field.to_moving(phantom.exhale_points.points_mm[inside]), phantom.inhale_points.points_mm[inside]
        )
        < 0.5
    )


@pytest.mark.parametrize("objective", ["landmarks", "keypoints"])
def test_a_stopped_search_resumes_to_the_same_trials(slices, tmp_path, objective):
    options = {"evaluations": 14, "seed": 3, "objective": objective, **landmarks(slices[0].grid)}
    path, activities = tmp_path / "checkpoint.jsonl", []

    def stop(fraction, activity):
        activities.append(activity)
        if activity.startswith("Trial 10 "):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        corelib.tune(*slices, checkpoint=path, progress=stop, **options)
    kept = path.read_text()
    path.write_text(kept + '{"params": {"smoo')
    resumed, whole = corelib.tune(*slices, checkpoint=path, **options), corelib.tune(*slices, **options)
    assert without_times(resumed) == without_times(whole)
    assert (kept.count("\n"), path.read_text().count("\n"), path.read_text().startswith(kept)) == (10, 15, True)
    assert activities[-1] == f"Trial 10 of 14; best {min(trial.error_mm for trial in whole.trials[:9]):.3f} mm"

    for change, name in (
        ({"seed": 4}, "seed"),
        ({"preset": "fast"}, "parameters"),
        (landmarks(slices[0].grid, 12), "landmarks"),
    ):
        with pytest.raises(corelib.ChronoRegError, match=f"differs from this one: (the )?{name}"):
            corelib.tune(*slices, checkpoint=path, **options | change)
    with pytest.raises(corelib.ChronoRegError, match="differs from this one: the images"):
        corelib.tune(slices[1], slices[1], checkpoint=path, **options)


def test_tpe_resumes_to_the_same_trials_and_has_a_chain_that_is_blind_to_half_the_landmarks(tmp_path):
    grid, path = corelib.Grid(shape=(40, 44), spacing_mm=(2, 2)), tmp_path / "checkpoint.jsonl"
    images, marks = (textured(grid, swirl), textured(grid)), landmarks(grid, 10)
    options = {"search": "tpe", "evaluations": 12, "init": "none", "vary": {"smoothness": Range(0.1, 20, log=True)}}
    options["params"] = {"warps": 1, "sliding_rounds": 0, "data_term": SAME_CONTRAST}
    whole = corelib.tune(*images, checkpoint=path, **options, **marks)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:10]))
    assert without_times(corelib.tune(*images, checkpoint=path, **options, **marks)) == without_times(whole)

    # Landmarks that stay put draw the chain that sees them to stiff settings.
    partners, half = marks["moving_landmarks"].points_mm.copy(), halves(10, 0)[0]
    partners[half] = marks["fixed_landmarks"].points_mm[half]
    lured = corelib.tune(*images, **options, **marks | {"moving_landmarks": corelib.Landmarks(partners)})
    same = [ours.params == theirs.params for ours, theirs in zip(whole.trials[6:], lured.trials[6:], strict=True)]
    assert all(same[::2]) != all(same[1::2])


def test_a_checkpoint_of_format_1_is_resumed(tmp_path):
    path = Path(shutil.copy(STORED / "tuning-1/checkpoint.jsonl", tmp_path))
    images = (corelib.read_volume(STORED / f"registration-1/{name}.nrrd") for name in ("fixed", "moving"))
    marks = {f"{n}_landmarks": corelib.read_landmarks(STORED / f"registration-1/{n}.csv") for n in ("fixed", "moving")}
    kept = path.read_text()
    result = corelib.tune(*images, preset="paper", evaluations=6, checkpoint=path, **marks)
    assert len(result.trials) == 6
    assert [f'"seconds": {trial.seconds}' in kept for trial in result.trials] == [True] * 3 + [False] * 3


def test_a_mask_of_one_lung_is_taken_as_that_lung(phantom, caplog):
    left = phantom.exhale_lungs.array.copy()
    left[..., : left.shape[2] // 2] = 0
    mask = corelib.Volume(left, phantom.exhale.grid)
    assert (
        corelib.tune(phantom.exhale, phantom.inhale, lung="left", fixed_mask=mask, evaluations=1).field.grid.centre_mm[
            0
        ]
        > 40
    )
    assert "taken as the left lung" in caplog.text


def test_a_newer_checkpoint_is_refused(pair, tmp_path):
    (path := tmp_path / "checkpoint.jsonl").write_text('{"format_version": 2}\n')
    with pytest.raises(corelib.ChronoRegError, match="newer ChronoReg"):
        corelib.tune(*pair, checkpoint=path)


def test_another_file_is_not_taken_for_a_checkpoint(pair, tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(corelib.ChronoRegError, match="not a tuning checkpoint"):
        corelib.tune(*pair, checkpoint=path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "landmarks"}, "needs fixed and moving landmarks"),
        ({"fixed_landmarks": corelib.Landmarks([[0, 0, 0]])}, "must both be"),
        ({"lung": "both"}, "left, right"),
        ({"lung": "left"}, "No lungs were found|not two lungs"),
        ({"evaluations": -1}, "evaluations must be"),
    ],
)
def test_mistakes_are_named(pair, options, message):
    with pytest.raises(corelib.ChronoRegError, match=message):
        corelib.tune(*pair, **options)


def test_scans_with_nothing_in_common_give_no_keypoints(awkward):
    noise = corelib.Volume(np.random.default_rng(0).normal(size=awkward.grid.shape), awkward.grid)
    with pytest.raises(corelib.ChronoRegError, match="keypoints could be matched"):
        corelib.tune(awkward, noise, init="none")
