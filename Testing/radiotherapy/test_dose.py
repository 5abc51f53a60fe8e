from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dose_tables import read_doses
from Testing.radiotherapy.conftest import dose_at
from Testing.radiotherapy.tools import chronoreg, dicom_errors, record, refused, table, voxels


def reached(study, phase):
    field = corelib.read_field(study.phases / phase)
    return voxel_centres_mm(field.grid) + field.vectors_mm


def test_weighted_doses_and_their_histogram(study, tmp_path):
    Path("doses.csv").write_text(f"Plan A\n\nPHASE;Dose;Weight\n0%;{study.dose};1,5\n30;{study.dose};0,5\n")
    output = chronoreg("accumulate", study.phases, "doses.csv", "--out", "run")
    expected = 0.75 * dose_at(reached(study, "00")) + 0.25 * dose_at(reached(study, "30"))
    total, dicom = voxels("run/accumulated.nrrd"), pydicom.dcmread("run/accumulated.dcm")
    assert_allclose(total, expected, atol=0.4)
    assert_allclose(dicom.pixel_array * float(dicom.DoseGridScaling), total, atol=1e-3)
    assert ("add nothing: 60" in output, dicom_errors("run/accumulated.dcm")) == (True, [])
    histogram = table(tmp_path / "run/dvh.csv")
    for row in table(tmp_path / "run/structure_doses.csv"):
        inside = total[study.masks[row["name"]]]
        assert float(row["d95"]) == pytest.approx(np.percentile(inside, 5), abs=0.15)
        assert float(row["mean"]) == pytest.approx(inside.mean(), abs=0.15)
        expected = [100 * (inside >= float(level["dose"])).mean() for level in histogram]
        assert_allclose([float(level[row["name"]]) for level in histogram], expected, atol=1)
    assert {own["name"] for own in record(tmp_path / "run")["structures"]} == {"GTV", "Ring"}


def test_one_dose_is_shared_equally_and_factors_are_not_scaled(study):
    chronoreg("accumulate", study.phases, study.dose, "--out", "mean")
    chronoreg("accumulate", study.phases, study.dose, "--weights", "factors", "--out", "sum")
    expected = sum(dose_at(reached(study, phase)) for phase in ("00", "30", "60"))
    assert_allclose(voxels("sum/accumulated.nrrd"), expected, atol=1.2)
    assert_allclose(voxels("mean/accumulated.nrrd"), expected / 3, atol=0.4)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("50,{dose},1", "no phase '50'"),
        ("0,{dose},1\n00,{dose},1", "listed twice"),
        ("0,{dose},-1", "Line 2"),
        ("0,{dose},0", "No dose has a weight"),
        ("0,{dose},0,5", "Line 2"),
        ("30,{dose},1\n0,{image},1", "Give all in one"),
    ],
)
def test_a_bad_table_is_refused(study, rows, message, tmp_path):
    rows = rows.format(dose=study.dose, image=study.dose.with_suffix(".mha"))
    Path("doses.csv").write_text(f"phase,dose,weight\n{rows}\n")
    assert message in refused("accumulate", study.phases, "doses.csv", "--out", "run")
    assert not (tmp_path / "run").exists()


def test_percentages_and_a_total_row(tmp_path):
    Path("doses.csv").write_text("phase\tdose\tweight\n0\ta.dcm\t12,5 %\n50\tb.dcm\t87,5%\nTotal\t\t100%\n")
    assert [row.weight for row in read_doses(tmp_path / "doses.csv")] == [0.125, 0.875]
