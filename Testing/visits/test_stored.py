"""Never regenerate the example."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import corelib
from Testing.radiotherapy.tools import chronoreg, table


def test_a_cohort_and_its_subject_of_format_1_open_whole_and_resume(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/tracking-1.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    patient = corelib.read_result("study").subjects["007"]
    change = patient.changes[2]
    assert (change.days, patient.figures["1"][1]["ratio"]) == (365, pytest.approx((11 / 8) ** 2, rel=0.1))
    assert (change.field.grid, "doubles in" in repr(patient)) == (change.growth.grid, True)
    assert change.difference.array == pytest.approx(
        change.aligned.array - corelib.read_volume("a.nrrd").array, abs=0.01
    )
    area = np.count_nonzero(change.findings.array) * 2 * 2.4 / 100
    assert sum(row["area_cm2"] for row in patient.findings) == pytest.approx(area)
    before = table(Path("study/summary.csv"))
    assert "still to do" not in chronoreg("track", "visits.csv", "--out", "study")
    assert table(Path("study/summary.csv"))[1].items() >= before[1].items()
