"""Draws of a field's error, and what they do to a dose whose answer is known."""

import json
from pathlib import Path

import numpy as np
import pytest

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.radiotherapy.dose_bands import FieldErrors
from Testing.radiotherapy.test_margins import give_radius
from Testing.radiotherapy.tools import ball, chronoreg, record, table
from Testing.scenes import textured

pytestmark = pytest.mark.unreported

GRID = centred_grid(np.zeros(3), np.full(3, 96.0), np.full(3, 4.0), np.eye(3))


def test_the_radius_holds_95_percent_of_draws_that_are_coherent_in_space_and_between_phases():
    grid = centred_grid(np.zeros(3), np.full(3, 900.0), np.full(3, 30.0), np.eye(3))
    radius = corelib.Volume((3 + voxel_centres_mm(grid)[..., 0] / 200).astype(np.float32), grid)
    points = np.random.default_rng(0).uniform(-400, 400, (600, 3))
    errors = FieldErrors(radius, 0).at(points)
    assert (3 + points[:, 0] / 200 > np.linalg.norm(errors, axis=-1).T).mean() == pytest.approx(0.95, abs=0.01)
    assert (errors == FieldErrors(radius, 0).at(points)).all()

    def alike(number, shift_mm):
        return np.corrcoef(errors.ravel(), FieldErrors(radius, number).at(points + (0, shift_mm, 0)).ravel())[0, 1]

    assert alike(0, 2) > 0.98 > alike(1, 0) > 0.5 > 0.2 > abs(alike(0, 300))


def set_verdict(folder, grade, *reasons):
    verdict = {"grade": grade, "reasons": reasons, "notes": []}
    Path(folder, "result.json").write_text(json.dumps(record(Path(folder)) | {"verdict": verdict}))


def test_a_sloping_dose_gets_the_interval_of_its_slope_and_the_worst_used_phases_verdict():
    for name in "012":
        corelib.write_volume(textured(GRID), f"scans/{name}.nrrd")
    corelib.write_volume(corelib.Volume(ball(GRID, (2, 2, 2), 1), GRID), "voxel.nrrd")
    corelib.write_volume(corelib.Volume(50 + voxel_centres_mm(GRID)[..., 0], GRID), "dose.nrrd")
    chronoreg("phases", "scans", "--structures", "voxel.nrrd", "--reference", "0", "--margin", "--out", "study")
    assert record(Path("study"))["verdict"]["grade"] == table(Path("study/phases.csv"))[1]["verdict"]
    assert b"Margin+ 1 envelope" in Path("study/envelopes.seg.nrrd").read_bytes()
    motion = table(Path("study/motion.csv"))[0]
    assert float(motion["margin_envelope_ml"]) > float(motion["envelope_ml"])

    give_radius("study/01", lambda points: np.full(points.shape[:-1], 4.0))
    set_verdict("study/01", "check", "A doubt."), set_verdict("study/02", "failed", "Unused.")
    Path("study/02/uncertainty.nrrd").unlink()
    Path("doses.csv").write_text("phase,dose\n0,dose.nrrd\n1,dose.nrrd\n")
    output = chronoreg("accumulate", "study", "doses.csv", "--out", "run")
    assert "Verdict: check.\n- Phase 01: A doubt.\n" in output
    assert b"chronoreg_verdict:=check" in Path("run/accumulated.nrrd").read_bytes()
    # Half of the dose is uncertain. Along one axis, 95 % of Gaussian errors lie within 1.96 / 2.8 of the radius.
    row = {name: float(value) for name, value in table(Path("run/structure_doses.csv"))[0].items()}
    assert [row["mean_low"], row["mean"], row["mean_high"]] == pytest.approx([52 - 1.4, 52, 52 + 1.4], abs=0.35)
    assert f"(95 %: {row['mean_low']:.2f} to {row['mean_high']:.2f})" in output
    levels, curve, low, high = np.loadtxt("run/dvh.csv", delimiter=",", skiprows=1).T
    assert ((low <= curve) & (curve <= high)).all()
    assert levels[(low < 50) & (high > 50)][[0, -1]] == pytest.approx([52 - 1.4, 52 + 1.4], abs=0.45)

    for doses, options, reason in (("dose.nrrd", (), "radius for phase 02"), ("doses.csv", ("--no-bands",), "off")):
        output = chronoreg("accumulate", "study", doses, *options, "--out", "run", "--overwrite")
        assert reason in output.partition("There are no intervals.")[2]
        assert list(table(Path("run/dvh.csv"))[0]) == ["dose", "1"]
