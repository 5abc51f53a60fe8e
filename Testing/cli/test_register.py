"""The command as a user runs it, judged by its folder."""

import json
import re
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import corelib
from corelib.cli import app
from corelib.jobs.register import register_files
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from Testing.scenes import awkward_grid, interior_points, moved, rotation, swirl, textured

PAIR = ["fixed.nrrd", "moving.nii.gz"]
LANDMARKS = ["--fixed-landmarks", "fixed.fcsv", "--moving-landmarks", "moving.txt"]
TURN, SHIFT = rotation(8, -5, 10), np.array([150, 0, -60])


def chronoreg(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def register(*arguments):
    result = chronoreg("register", *arguments, "--out", "run")
    assert result.exit_code == 0, result.output
    return result


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, awkward):
    monkeypatch.chdir(tmp_path)
    corelib.write_volume(textured(awkward.grid, swirl), PAIR[0])
    corelib.write_volume(moved(awkward, TURN, SHIFT), PAIR[1])
    points = np.vstack([interior_points(awkward.grid, 20), [[900, 0, 0]]])
    corelib.write_landmarks(corelib.Landmarks(points, labels=[f"=<b>{n}" for n in range(21)]), "fixed.fcsv")
    corelib.write_landmarks(corelib.Landmarks(swirl(points) @ TURN.T + SHIFT), "moving.txt")
    return tmp_path / "run"


def assert_simpleitk_reproduces(run, fixed, moving):
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(str(run / "displacement.nrrd"), sitk.sitkVectorFloat64))
    outside = json.loads((run / "result.json").read_text())["outside_value"]
    expected = sitk.Resample(
        sitk.ReadImage(moving, sitk.sitkFloat32), sitk.ReadImage(fixed), transform, sitk.sitkLinear, outside
    )
    difference = abs(sitk.GetArrayFromImage(expected) - corelib.read_volume(run / "warped.nrrd").array)
    # A voxel that maps onto the very edge of the moving image may fall either way.
    assert np.mean(difference > 0.05) < 1e-4
    return transform


def test_the_folder_stands_alone_and_simpleitk_reproduces_it(run):
    output = register(*PAIR, *LANDMARKS, "--device", "cpu").output
    assert set(contents(run)) == {
        "displacement.nrrd", "warped.nrrd", "jacobian.nrrd", "report.html", "result.json",
        "params.json", "landmark_errors.csv", "uncertainty.nrrd",
    }  # fmt: skip
    transform = assert_simpleitk_reproduces(run, *PAIR)
    fixed, moving = (corelib.read_landmarks(name).points_mm[:20] for name in LANDMARKS[1::2])
    errors = np.linalg.norm([transform.TransformPoint(point) for point in fixed] - moving, axis=1)
    record = json.loads((run / "result.json").read_text())
    assert record["tre_mm"]["mean"] == pytest.approx(errors.mean(), abs=1e-4)
    assert errors.mean() < 0.285
    assert (record["init"], record["device"], record["landmarks"]) == ("rigid", "cpu", {"used": 20, "outside": 1})
    assert corelib.Grid(**record["inputs"]["fixed"]["grid"]) == awkward_grid()
    assert_allclose(corelib.read_field(run).initial_matrix, record["initial_matrix"])
    assert np.array_equal(corelib.read_field(run).jacobian().array, corelib.read_volume(run / "jacobian.nrrd").array)
    assert "Device: CPU" in output
    assert "1 of 21 landmark pairs lie outside" in output


def test_the_report_is_offline_and_users_text_stays_text(run):
    register(*PAIR, *LANDMARKS)
    page = (run / "report.html").read_text(encoding="utf-8")
    count = 7 + 3 * len(json.loads((run / "result.json").read_text())["uncertainty"]["places"])
    sources = sorted(source[:15] for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert sources == ["data:image/jpeg"] * 2 + ["data:image/png;"] * count
    assert "=&lt;b&gt;20" in page
    assert "=<b>" not in page
    assert "1 of 21 landmark pairs lie outside" in page
    assert (run / "landmark_errors.csv").read_text().splitlines()[1].startswith("'=<b>0,")


@pytest.mark.usefixtures("unjudged")
def test_dicom_uids_are_recorded_and_the_patient_is_not_shown(run, tmp_path, awkward):
    corelib.write_volume(awkward, "Doe_Jane", dicom_modality="CT")
    for file in (tmp_path / "Doe_Jane").iterdir():
        dataset = pydicom.dcmread(file)
        dataset.PatientName, dataset.PatientID = "Doe^Jane", "MRN-4711"
        dataset.save_as(file)
    register("Doe_Jane", PAIR[0])
    fixed = json.loads((run / "result.json").read_text())["inputs"]["fixed"]
    assert (fixed["series_uid"], fixed["frame_uid"]) == (dataset.SeriesInstanceUID, dataset.FrameOfReferenceUID)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"Doe[_^]Jane|MRN-4711", page)
    assert "Not measured" in page


def test_2d_with_a_mask_and_nan(run):
    grid = corelib.Grid(shape=(61, 80), spacing_mm=(1.2, 1.5))
    voxels = textured(grid, swirl).array.copy()
    voxels[:5, :7] = np.nan
    corelib.write_volume(corelib.Volume(voxels, grid), "a.nii")
    corelib.write_volume(textured(grid), "b.mha")
    corelib.write_volume(corelib.Volume(np.indices(grid.shape)[1] < 50, grid), "mask.nrrd")
    assert "35 NaN" in register("a.nii", "b.mha", "--fixed-mask", "mask.nrrd").output
    assert_simpleitk_reproduces(run, "mask.nrrd", "b.mha")
    assert json.loads((run / "result.json").read_text())["jacobian_in_mask"]["voxels"] == 61 * 50


@pytest.mark.usefixtures("unjudged")
@pytest.mark.unreported
def test_raw_volumes_and_bare_indices_take_options(run, tmp_path, awkward):
    corelib.write_volume(corelib.Volume(awkward.array.round(), awkward.grid), "a.img")
    (tmp_path / "p.txt").write_text("5 6 7\n")
    points = ["--fixed-landmarks", "p.txt", "--moving-landmarks", "p.txt", "--landmark-coordinates", "index1"]
    register("a.img", "a.img", "--raw-size", 47, 41, 29, "--raw-spacing", 1, 2, 3, *points)
    assert (run / "landmark_errors.csv").read_text().splitlines()[1].startswith("1,4.0,10.0,18.0,")


def test_folding_is_reported(run, tmp_path):
    (tmp_path / "p.json").write_text('{"format_version": 1, "params": {"smoothness": 0.5, "iterations": 100}}')
    assert "The field folds" in register(*PAIR, "--preset", "paper", "--params", "p.json").output
    folded = (corelib.read_volume(run / "jacobian.nrrd").array <= 0).sum()
    counts = json.loads((run / "result.json").read_text())["jacobian"]
    assert counts["folded_voxels"] + counts["sliding_folded_voxels"] == folded
    assert counts["folded_voxels"] > counts["sliding_folded_voxels"]
    assert "card bad" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.unreported
def test_a_finished_folder_is_replaced_only_on_request_and_its_params_repeat_it(run):
    register(*PAIR, *LANDMARKS, "--preset", "fast")
    (run / "notes.txt").write_text("mine")
    first = contents(run)
    assert chronoreg("register", *PAIR, "--out", run).exit_code == 2
    refused = chronoreg("register", PAIR[0], run / "warped.nrrd", "--out", run, "--overwrite")
    assert "replace its own input" in refused.output
    assert contents(run) == first
    register(*PAIR, "--params", run / "params.json", "--overwrite")
    assert contents(run)["displacement.nrrd"] == first["displacement.nrrd"]
    assert set(first) - set(contents(run)) == {"landmark_errors.csv"}


@pytest.mark.parametrize("moment", [0.3, 0.9])
@pytest.mark.unreported
def test_an_interrupted_run_leaves_the_earlier_result_whole(run, tmp_path, moment):
    register(*PAIR)
    first = contents(run)

    def interrupt(fraction, activity):
        if fraction >= moment:
            raise KeyboardInterrupt

    inputs = PairInputs(*(ImageFiles(tmp_path / name) for name in PAIR))
    with pytest.raises(KeyboardInterrupt):
        register_files(inputs, RegistrationSettings(preset="fast"), run, overwrite=True, progress=interrupt)
    assert contents(run) == first


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none.nrrd", PAIR[1]], "none.nrrd: There is no such file"),
        ([PAIR[0], "cut.nii.gz"], "cut.nii.gz: The file is damaged"),
        ([PAIR[0], "blank.nrrd"], "blank.nrrd: The moving image has the value 0"),
        ([*PAIR, "--fixed-mask", "blank.nrrd"], "blank.nrrd: The fixed mask is empty"),
        ([*PAIR, "--init", "none"], "do not overlap"),
        ([*PAIR, *LANDMARKS[:2]], "both --fixed-landmarks and --moving-landmarks"),
        ([*PAIR, *LANDMARKS[:3], "one.txt"], "one.txt: There are 21 fixed landmarks but 1 moving"),
        ([*PAIR, "--preset", "[best]"], "not '[best]'"),
        ([*PAIR, "--params", "one.txt"], "one.txt: It is not valid JSON"),
        ([*PAIR, "--params", "future.json"], "Upgrade ChronoReg"),
        ([*PAIR, "--device", "cuda"], "CuPy is not installed"),
        ([*PAIR, "--out", "one.txt/run"], "cannot be written"),
    ],
)
def test_a_mistake_ends_in_one_message_and_no_folder(run, tmp_path, awkward, monkeypatch, arguments, cause):
    monkeypatch.setitem(sys.modules, "cupy", None)
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / PAIR[1]).read_bytes()[:9000])
    (tmp_path / "one.txt").write_text("point\n1\n1 2 3\n")
    (tmp_path / "future.json").write_text('{"format_version": 99}')
    corelib.write_volume(corelib.Volume(0 * awkward.array.astype(int), awkward.grid), "blank.nrrd")
    result = chronoreg("register", "--out", "run", *arguments)
    assert (result.exit_code, result.stderr.count("Error: ")) == (2, 1)
    assert cause in result.stderr
    assert not run.exists()


@pytest.mark.unreported
@pytest.mark.usefixtures("unjudged")
def test_a_users_own_files_are_kept_and_an_unfinished_folder_is_completed(run):
    run.mkdir()
    (run / "landmark_errors.csv").write_text("mine")
    assert "would replace its landmark_errors.csv" in chronoreg("register", *PAIR, "--out", run).output
    assert contents(run) == {"landmark_errors.csv": b"mine"}
    (run / "landmark_errors.csv").unlink()
    register(*PAIR)
    (run / "result.json").unlink()
    register(*PAIR)
    assert corelib.read_field(run).grid == awkward_grid()
