"""The verdict and the radius, as the command's user gets them."""

import base64
import csv
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import corelib
from corelib.cli import app
from corelib.geometry.grid import voxel_centres_mm
from corelib.registration.uncertainty.estimating import Uncertainty
from Testing.scenes import pattern

CENTRE = np.array([44.0, 60, 50])
VERDICT = {"grade": "failed", "reasons": ["It is <i>off</i>."], "notes": ["Mind <u>this</u>."]}


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def pictures(page, name):
    found = re.findall(f'base64,([^"]+)" alt="{name}"', page)
    return [np.array(Image.open(io.BytesIO(base64.b64decode(own))).convert("RGB"), float) for own in found]


def write_pair(folder, ndim=3):
    """A bright spot at CENTRE, which the moving image has 6 mm to the left."""
    grid = corelib.Grid(shape=(36,) * ndim, spacing_mm=(3,) * ndim)
    for name, shift in (("fixed", 0), ("moving", 6)):
        points = voxel_centres_mm(grid) - shift * np.eye(ndim)[0]
        spot = 900 * np.exp(-np.square(points - CENTRE[:ndim]).sum(axis=-1) / 30)
        corelib.write_volume(corelib.Volume(pattern(points) / 3 + spot, grid), folder / f"{name}.nrrd")
    return folder / "fixed.nrrd", folder / "moving.nrrd"


@pytest.fixture
def by_hand(monkeypatch):
    def radius(solution, *_, **__):
        grid = solution.result.field.grid
        near = np.exp(-np.square(voxel_centres_mm(grid) - CENTRE[: grid.ndim]).sum(axis=-1) / 150)
        return Uncertainty(corelib.Volume((2 + 6 * near).astype(np.float32), grid), "It was drawn by hand.")

    monkeypatch.setattr("corelib.registration.qa.assessing.estimate_uncertainty", radius)
    monkeypatch.setattr("corelib.registration.qa.assessing.judged", lambda *_, **__: VERDICT)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_verdict_comes_first_and_a_place_is_shown_in_both_images(tmp_path, by_hand, ndim):
    printed = run("register", *write_pair(tmp_path, ndim), "--out", tmp_path / "out", "--preset", "fast")
    assert printed.splitlines()[:2] == ["Verdict: failed.", "- It is <i>off</i>."]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    order = [page.index(text) for text in ("Verdict: failed", "It is &lt;i&gt;off", "Mind &lt;u&gt;", "<th>Fixed</th>")]
    assert order == sorted(order)
    (place,) = json.loads((tmp_path / "out/result.json").read_bytes())["uncertainty"]["places"]
    assert place["moving_mm"] == pytest.approx((CENTRE + (6, 0, 0))[:ndim], abs=2)
    close_ups = pictures(page, "Fixed beside warped")
    assert len(close_ups) == (3 if ndim == 3 else 1)
    for half in (half for picture in close_ups for half in np.hsplit(picture[..., 0], 2)):
        assert np.argwhere(half > 220).mean(axis=0) / len(half) == pytest.approx([0.5, 0.5], abs=0.1)
    # Nearly all has 2 mm. A grey wash leaves a colour's hue, so it must be that of the bar a fifth of the way up.
    (picture,) = pictures(page, "Uncertainty radius")
    hues = np.array(Image.fromarray(picture.astype(np.uint8)).convert("HSV"), float)
    bar, coloured = (own[own[..., 1] > 100][..., 0] for own in (hues[:, 1024], hues[:, :1000]))
    assert np.median(coloured) == pytest.approx(bar[round(0.8 * len(bar))], abs=3)


def test_without_a_radius_the_report_says_why(tmp_path):
    run("register", *write_pair(tmp_path, 2), "--out", tmp_path / "out", "--no-uncertainty")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    basis = json.loads((tmp_path / "out/result.json").read_bytes())["uncertainty"]["basis"]
    assert (f"no uncertainty radius. {basis}" in page, "Places to check" in page) == (True, False)


def test_a_batch_has_the_verdict_early_and_resumes_beside_results_without_one(tmp_path):
    write_pair(tmp_path, 2)
    table = tmp_path / "pairs.csv"
    table.write_text("name,fixed,moving\nold,fixed.nrrd,moving.nrrd\nnew,moving.nrrd,fixed.nrrd\n")
    run("batch", table, "--out", tmp_path / "out")
    for path in tmp_path.glob("out/*/result.json"):
        content = json.loads(path.read_bytes()) | {"verdict": VERDICT}
        if "old" in path.parent.name:
            del content["verdict"], content["uncertainty"], content["settings"]["uncertainty"]
        path.write_text(json.dumps(content))
    begun = json.loads((tmp_path / "out/batch.json").read_bytes())
    del begun["settings"]["uncertainty"]
    (tmp_path / "out/batch.json").write_text(json.dumps(begun))
    run("batch", table, "--out", tmp_path / "out")
    rows = list(csv.reader((tmp_path / "out/summary.csv").read_text(encoding="utf-8").splitlines()))
    assert [row[1:4] for row in rows] == [
        ["name", "verdict", "verdict_reasons"],
        ["old", "", ""],
        ["new", "failed", "It is <i>off</i>."],
    ]
    assert re.search("(?s)>new<.*>failed<.*It is &lt;i&gt;off", (tmp_path / "out/report.html").read_text("utf-8"))


def test_two_lungs_get_the_worse_verdict(tmp_path, monkeypatch, undrawn):
    verdicts = iter([{"grade": "good", "reasons": [], "notes": []}, VERDICT])
    monkeypatch.setattr("corelib.registration.qa.assessing.judged", lambda *_, **__: next(verdicts))
    fixed, moving = write_pair(tmp_path)
    lungs = np.zeros((36, 36, 36), np.uint8)
    lungs[5:31, 5:31, 4:16], lungs[5:31, 5:31, 20:32] = 1, 2
    corelib.write_volume(corelib.Volume(lungs, corelib.read_volume(fixed).grid), tmp_path / "lungs.nrrd")
    points = np.array([[x, y, 50.0] for x in (30, 75) for y in (30, 50, 70)])
    for name, shift in (("fixed", 0), ("moving", (6, 0, 0))):
        corelib.write_landmarks(corelib.Landmarks(points + shift), tmp_path / f"{name}.mrk.json")
    options = [f"--{name}-landmarks={tmp_path / name}.mrk.json" for name in ("fixed", "moving")]
    options += ["--separate-lungs", "--evaluations=2", "--preset=fast", "--fixed-mask", tmp_path / "lungs.nrrd"]
    printed = run("tune", fixed, moving, *options, "--out", tmp_path / "out")
    assert printed.splitlines()[:2] == ["Verdict: failed.", "- Right lung: It is <i>off</i>."]
    for folder, grade in (("", "failed"), ("left", "good"), ("right", "failed")):
        assert f"Verdict: {grade}" in (tmp_path / "out" / folder / "report.html").read_text(encoding="utf-8")
