import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pydicom
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom.objects import item
from corelib.io.phases import phase_named
from corelib.io.tables.dose_tables import read_doses
from Testing.io.test_dicom import edit
from Testing.radiotherapy.conftest import dose_at
from Testing.radiotherapy.drawn import contours_in, points_in
from Testing.radiotherapy.tools import chronoreg, dicom_errors, record, refused, table, voxels

pytestmark = pytest.mark.unreported


def reached(study, phase):
    field = corelib.read_field(study.phases / phase)
    return voxel_centres_mm(field.grid) + field.vectors_mm


def stored_dose(study, points):
    """Between its voxels, the file holds less than the formula gives."""
    dose = corelib.read_volume(study.dose.with_suffix(".mha"))
    return ndimage.map_coordinates(dose.array, dose.grid.to_index(points).T[::-1], order=1)


def test_weighted_doses_and_their_histogram(study, tmp_path):
    Path("doses.csv").write_text(f"Plan A\n\nPHASE;Dose;Weight\n0%;{study.dose};1,5\n30;{study.dose};0,5\n")
    output = chronoreg("accumulate", study.phases, "doses.csv", "--out", "run")
    expected = 0.75 * dose_at(reached(study, "00")) + 0.25 * dose_at(reached(study, "30"))
    total, dicom = voxels("run/accumulated.nrrd"), pydicom.dcmread("run/accumulated.dcm")
    assert_allclose(total, expected, atol=0.4)
    assert_allclose(dicom.pixel_array * float(dicom.DoseGridScaling), total, atol=1e-3)
    assert ("add nothing: 60" in output, dicom_errors("run/accumulated.dcm")) == (True, [])
    histogram, field = table(tmp_path / "run/dvh.csv"), corelib.read_field(study.phases / "00")
    for row in table(tmp_path / "run/structure_doses.csv"):
        points = points_in(contours_in(study.structures)[row["name"]], 5, 200_000)
        inside = 0.75 * stored_dose(study, field.to_moving(points)) + 0.25 * stored_dose(study, points)
        assert float(row["d95"]) == pytest.approx(np.percentile(inside, 5), abs=0.15)
        assert float(row["mean"]) == pytest.approx(inside.mean(), abs=0.15)
        expected = [100 * (inside >= float(level["dose"])).mean() for level in histogram]
        assert_allclose([float(level[row["name"]]) for level in histogram], expected, atol=1)
    assert {own["name"] for own in record(tmp_path / "run")["structures"]} == {"GTV", "Ring"}


def test_one_dose_is_shared_equally_and_factors_are_not_scaled(study):
    chronoreg("accumulate", study.phases, study.dose, "--no-bands", "--out", "mean")
    chronoreg("accumulate", study.phases, study.dose, "--weights", "factors", "--no-bands", "--out", "sum")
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


def test_a_dose_of_another_patient_or_phase_is_refused_and_the_study_is_kept(study):
    shutil.copy(study.dose, "other.dcm")
    edit("other.dcm", FrameOfReferenceUID="1.9")
    assert "another frame of reference" in refused("accumulate", study.phases, "other.dcm", "--out", "run")
    chronoreg("apply", study.pair, study.dose, "--out", "00.dcm")
    Path("doses.csv").write_text(f"phase,dose\n0,00.dcm\n60,00.dcm\n30,{study.dose}\n")
    assert "than phase 60" in refused("accumulate", study.phases, "doses.csv", "--out", "run")
    assert "its own input" in refused(
        "accumulate", study.phases, study.dose, "--out", study.phases / "60", "--overwrite"
    )


def test_a_sum_of_beams_is_the_plans_and_the_studys_structures_are_the_given_ones(study, tmp_path):
    for beam in (1, 2):
        group = item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=[item(ReferencedBeamNumber=beam)])
        plan = item(
            ReferencedSOPClassUID=pydicom.uid.RTPlanStorage,
            ReferencedSOPInstanceUID="1.6",
            ReferencedFractionGroupSequence=[group],
        )
        edit(shutil.copy(study.dose, f"{beam}.dcm"), DoseSummationType="BEAM", ReferencedRTPlanSequence=[plan])
    Path("doses.csv").write_text("phase,dose\n30,1.dcm\n30,2.dcm\n")
    command = "accumulate", study.phases, "doses.csv", "--weights", "factors"
    chronoreg(*command, "--out", "kept")
    chronoreg(*command, "--structures", study.structures, "--out", "given")
    assert record(tmp_path / "kept")["structures"] == record(tmp_path / "given")["structures"]
    assert (pydicom.dcmread("kept/accumulated.dcm").DoseSummationType, dicom_errors("kept/accumulated.dcm")) == (
        "PLAN",
        [],
    )


def test_a_workbooks_percentages_are_read_as_they_show(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (("phase", "dose", "weight"), (0.3, "a.dcm", 0.125)):
        sheet.append(row)
    sheet["A2"].number_format = sheet["C2"].number_format = "0%"
    book.save("doses.xlsx")
    (row,) = read_doses(tmp_path / "doses.xlsx")
    assert (phase_named(row.phase, ["03", "30"]), row.weight) == ("30", 0.125)


def test_percentages_and_a_total_row(tmp_path):
    Path("doses.csv").write_text("phase\tdose\tweight\n0\ta.dcm\t12,5 %\n50\tb.dcm\t87,5%\nTotal\t\t100%\n")
    assert [row.weight for row in read_doses(tmp_path / "doses.csv")] == [0.125, 0.875]


@pytest.mark.usefixtures("unjudged")
def test_a_study_with_names_of_its_own_takes_doses_by_them(study):
    named = "--phase", "full=30", "--phase", "mid-ex=60", "--phase", "empty=0"
    chronoreg("phases", study.ct, *named, "--reference", "full", "--no-consistency", "--out", "study")
    assert [own["name"] for own in record(Path("study"))["phases"]] == ["full", "mid-ex", "empty"]
    Path("doses.csv").write_text(f"phase,dose\nMid-Ex,{study.dose}\n")
    chronoreg("accumulate", "study", "doses.csv", "--any-series", "--out", "run")
    assert_allclose(voxels("run/accumulated.nrrd"), dose_at(reached(study, "60")), atol=0.4)
