import tarfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from Testing.radiotherapy.tools import chronoreg, record, table, voxels


def test_a_study_its_dose_and_a_batch_of_format_1_open_whole(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/radiotherapy-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    chronoreg("accumulate", "study", "dose.nrrd", "--out", "again")
    assert_allclose(voxels("again/accumulated.nrrd"), voxels("dose/accumulated.nrrd"), atol=1e-3)
    assert record(tmp_path / "again")["structures"] == list(map(pytest.approx, record(tmp_path / "dose")["structures"]))
    before = table(tmp_path / "batch/summary.csv")
    assert "still to do" not in chronoreg("batch", "pairs.csv", "--out", "batch")
    assert table(tmp_path / "batch/summary.csv")[0].items() >= before[0].items()
