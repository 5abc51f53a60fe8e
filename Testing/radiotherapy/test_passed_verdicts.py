"""The verdict in all that is made of a field, as other libraries read it."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import corelib
from corelib.io.verdicts import stamp_result
from corelib.results.passed_verdicts import worst_verdict
from corelib.results.verdict import GRADES
from Testing.radiotherapy.drawn import imported, scan
from Testing.radiotherapy.test_dose_bands import GRID, set_verdict
from Testing.radiotherapy.tools import ball, chronoreg, dicom_errors, record, rt_objects, voxels
from Testing.scenes import textured

pytestmark = pytest.mark.unreported

REASON = "The Dice of 'a\\b\nc' is low, " + "ü" * 2000
START = "ChronoReg verdict: failed. The Dice of 'a/b c' is low, ü"


def description_in(name):
    if name.endswith((".nrrd", ".mha")):
        image = sitk.ReadImage(name)
        assert image.GetMetaData("chronoreg_verdict") == "failed"
        return image.GetMetaData("chronoreg_verdict_text")
    if name.endswith(".nii"):
        return nibabel.load(name).header["descrip"].item().decode()
    if name.endswith(".json"):
        return json.loads(Path(name).read_text())["markups"][0]["controlPoints"][0]["description"]
    dataset = pydicom.dcmread(path := name if name.endswith(".dcm") else f"{name}/0001.dcm")
    assert (dataset.SeriesDescription.endswith("verdict: failed"), dicom_errors(path)) == (True, [])
    return next(filter(None, (dataset.get(f"{kind}Description") for kind in ("Derivation", "StructureSet", "Content"))))


def test_every_output_says_that_its_field_failed_and_none_is_refused():
    scan(Path("fixed"), GRID), scan(Path("moving"), GRID)
    imported(lambda points: points + 1, "fixed", "moving")
    set_verdict("run", "failed", REASON)
    dose = corelib.Volume(ball(GRID, 0, 30).astype(np.float32), GRID)
    structures, dose = rt_objects(Path("moving"), Path("rt"), {"GTV": ball(GRID, 0, 20)}, dose)
    corelib.write_landmarks(corelib.Landmarks([[0, 0, 0]]), "points.csv")
    made = {"moving": "a.nrrd a.mha a.nii a", structures: "b.seg.nrrd b.dcm", dose: "c.dcm", "points.csv": "d.json"}
    commands = {name: ("apply", "run", source) for source, names in made.items() for name in names.split()}
    for name, command in (commands | dict.fromkeys(("e.nrrd", "e.nii", "e.dcm"), ("export", "run"))).items():
        assert "Warning: Verdict: failed.\n- The Dice" in chronoreg(*command, "--out", name)
        assert description_in(name).startswith(START), name


def test_a_matrix_with_a_verdict_is_still_a_transform():
    corelib.write_matrix(np.diag([2.0, 1, 1, 1]), "a.tfm", verdict={"grade": "failed", "reasons": [REASON]})
    assert START in Path("a.tfm").read_text(encoding="utf-8")
    assert sitk.ReadTransform("a.tfm").TransformPoint((1, 1, 1)) == (2, 1, 1)


def test_a_composition_is_no_better_than_its_steps():
    corelib.write_volume(textured(GRID), "image.nrrd")
    for name in ("first", "second"):
        imported(lambda points: points, "image.nrrd", "image.nrrd", name, "--no-uncertainty", judged=True)
    set_verdict("second", "failed", "Mirrored.")
    output = chronoreg("compose", "first", "second", "--out", "both")
    assert "Verdict: failed.\n- Second step: Mirrored.\n" in output
    assert record(Path("both"))["verdict"]["grade"] == "failed"


@pytest.mark.parametrize("grade", GRADES)
def test_a_finished_file_takes_a_grade_and_keeps_its_voxels(grade):
    corelib.write_volume(image := textured(GRID), "a.nrrd")
    stamp_result(Path(), {"grade": grade})
    assert sitk.ReadImage("a.nrrd").GetMetaData("chronoreg_verdict") == grade
    assert (voxels("a.nrrd") == image.array).all()


def test_the_worst_source_leads_and_a_shared_reason_is_said_once():
    doubt, failure = ({"grade": grade, "reasons": [f"{grade}."], "notes": []} for grade in GRADES[1:])
    assert worst_verdict({"a": doubt, "b": None, "c": failure, "d": doubt}) == {
        "grade": "failed",
        "reasons": ["c: failed.", "a, d: check."],
        "notes": ["b: It has no verdict."],
    }
    assert worst_verdict({"a": None}) is None
