import tarfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import corelib
from Testing.radiotherapy.tools import chronoreg, record, table, voxels

pytestmark = pytest.mark.unreported


def test_a_study_its_dose_and_a_batch_of_format_1_open_whole(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/radiotherapy-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    chronoreg("accumulate", "study", "dose.nrrd", "--out", "again")
    assert_allclose(voxels("again/accumulated.nrrd"), voxels("dose/accumulated.nrrd"), atol=1e-3)
    # The stored figures are of the centres of 14 mm voxels, which miss a structure's rim.
    for now, then in zip(*(record(tmp_path / name)["structures"] for name in ("again", "dose")), strict=True):
        assert [now[key] for key in ("name", "volume_ml")] == [then["name"], pytest.approx(then["volume_ml"])]
        assert now["min"] <= then["min"] < now["mean"] == pytest.approx(then["mean"], rel=0.05)
    before = table(tmp_path / "batch/summary.csv")
    assert "still to do" not in chronoreg("batch", "pairs.csv", "--out", "batch")
    assert table(tmp_path / "batch/summary.csv")[0].items() >= before[0].items()


def test_a_course_of_format_1_opens_whole_and_goes_on(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/course-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    stored = corelib.read_result("course")
    dose, eqd2, figures = stored.dose.array, stored.eqd2.array, stored.figures["1"]
    given = "--structures", "labels.nrrd", "--no-consistency", "--out", "course"
    assert "registering" not in chronoreg("course", "planning.nrrd", "one.csv", *given)
    assert_allclose([voxels(f"course/{name}.nrrd") for name in ("accumulated", "eqd2")], [dose, eqd2], atol=1e-4)
    now = record(tmp_path / "course")["structures"][0]
    assert [now[name] for name in ("d95", "d95_low", "eqd2_mean")] == pytest.approx(
        [figures[name] for name in ("d95", "d95_low", "eqd2_mean")], rel=1e-3
    )
    assert chronoreg("course", "planning.nrrd", "two.csv", *given).count("registering") == 1
    assert record(tmp_path / "course")["summed_fractions"] == 2
