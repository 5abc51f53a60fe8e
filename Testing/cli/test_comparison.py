"""generate-tumours, train-comparison and compare."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import corelib
from corelib.cli import app


def run(*arguments, code=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def record(folder):
    return json.loads((folder / "result.json").read_text())


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_predictions_give_the_reported_figures(trained_tumours):
    rows, result = table(trained_tumours / "test_results.csv"), record(trained_tumours)
    assert {row["subject"] for row in rows} == set(result["folds"][0]["test"])
    right = [
        float(a["score"]) > float(b["score"])
        for a in rows
        for b in rows
        if a["subject"] == b["subject"] and float(a["time"]) > float(b["time"])
    ]
    assert (len(right), np.mean(right)) == (result["test"]["pairs"], result["test"]["accuracy"]["value"])
    report = (trained_tumours / "report.html").read_text()
    assert (f"{100 * np.mean(right):.1f} %" in report, report.count("data:image/png")) == (True, 5)


def test_compare_writes_scores_and_maps_and_loses_nothing(trained_tumours, tmp_path):
    images, out = sorted(trained_tumours.parent.glob("tumours/004_?.nii.gz"))[:3], tmp_path / "out"
    assert "004_2.nii.gz" in run("compare", trained_tumours, *images, "--out", out)
    expected = [float(row["score"]) for row in table(trained_tumours / "test_results.csv")[:3]]
    assert record(out)["scores"] == pytest.approx(expected, rel=1e-3)
    assert corelib.read_volume(out / "change_3.nrrd").grid == corelib.read_volume(images[2]).grid
    assert "already holds" in run("compare", trained_tumours, *images, "--out", out, code=2)
    assert "its own input" in run(
        "compare", trained_tumours, images[0], out / "change_3.nrrd", "--out", out, "--overwrite", code=2
    )
    assert "at least two" in run("compare", trained_tumours, images[0], "--out", tmp_path / "one", code=2)
    assert "holds a model" in run("compare", trained_tumours, *images, "--out", trained_tumours, "--overwrite", code=2)
    (out / "change_notes.nrrd").touch()
    run("compare", trained_tumours, *images[:2], "--out", out, "--overwrite", "--map", "paper")
    assert sorted(path.stem for path in out.glob("*.nrrd")) == ["change_1", "change_2", "change_notes"]


def test_photographs_and_a_users_own_words(tmp_path):
    random, lines = np.random.default_rng(0), ["Wound;Date;$area_<i>$;File"]
    for wound in range(6):
        for day in (13, 14):
            name = f"={wound}_{day}<b>.jpg"
            Image.fromarray(random.integers(0, 255, (30 + wound, 40, 3), np.uint8)).save(tmp_path / name)
            lines.append(f"=<script>{wound};{day}.01.2024;{day},5;{name}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    columns = "--subject-column", "wound", "--time-column", "date", "--image-column", "file", "--target", "$area_<i>$"
    model, out = tmp_path / "model", tmp_path / "out"
    output = run("train-comparison", tmp_path / "table.csv", "--out", model, "--epochs", 1, "--side", 16, *columns)
    assert ("cross-validated in 5 folds" in output, "no better than chance" in output) == (True, True)
    run("compare", model, *sorted(tmp_path.glob("=0*")), "--out", out)
    for folder in (model, out):
        report = (folder / "report.html").read_text()
        assert ("no better than chance" in report, "<script>" in report, "<i>" in report, "<b>." in report) == (
            True,
            False,
            False,
            False,
        )
    assert table(model / "test_results.csv")[0]["subject"] == "'=<script>0"
    assert (table(out / "scores.csv")[0]["name"], record(model)["frame"]["channels"]) == ("'=0_13<b>.jpg", 3)


def test_tumours_on_supplied_images(tmp_path, awkward):
    corelib.write_volume(awkward, tmp_path / "brains/a.nrrd")
    arguments = "generate-tumours", "--out", tmp_path / "out", "--images", tmp_path / "brains", "--dimensions", 3
    run(*arguments)
    assert corelib.read_visits(tmp_path / "out/cohort.csv")[2].image().grid.shape == (80, 80, 80)
    assert "already holds" in run(*arguments, code=2)


def test_real_volumes_on_differing_grids(data, tmp_path):
    images = sorted(data.glob("longitudinal/ms-flair/*/*FLAIR.nii.gz"))
    lines = [f"{path.parent.name},{path.name[:6]},{path}" for path in images]
    (tmp_path / "table.csv").write_text("\n".join(["subject,time,image", *lines]))
    output = run("train-comparison", tmp_path / "table.csv", "--out", tmp_path / "model", "--epochs", 1, "--side", 16)
    assert "too few to tell" in output
    assert "looks unlike" not in run("compare", tmp_path / "model", *images[:2], "--out", tmp_path / "out")
    for number, path in enumerate(images[:2], 1):
        assert corelib.read_volume(tmp_path / f"out/change_{number}.nrrd").grid == corelib.read_volume(path).grid
