"""Carrying things through a field, judged by plastimatch, SimpleITK and dciodvfy."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom.doses import dose_in
from Testing.io.test_dicom import edit, read_with_itk
from Testing.radiotherapy.conftest import TUMOUR_MM, dose_at
from Testing.radiotherapy.tools import (
    chronoreg,
    dice,
    dicom_errors,
    headers,
    masks_by_plastimatch,
    plastimatch,
    refused,
    voxels,
)

pytestmark = pytest.mark.unreported

STORED = Path(__file__).parents[1] / "stored"


def test_dose_is_plastimatchs_and_refers_to_the_fixed_series(study):
    chronoreg("apply", study.pair, study.dose, "--out", "dose.dcm")
    field = study.pair / "displacement.nrrd"
    plastimatch("warp", "--input", study.dose, "--xf", field, "--fixed", field, "--output-dose-img", "theirs.mha")
    ours, theirs = pydicom.dcmread("dose.dcm"), voxels("theirs.mha")
    assert abs(ours.pixel_array * float(ours.DoseGridScaling) - theirs).max() < 0.01 * theirs.max()
    assert dose_in(ours).grid == corelib.read_volume("theirs.mha").grid
    fixed = headers(study.exhale)[0]
    assert ours.ReferencedSeriesSequence[0].SeriesInstanceUID == fixed.SeriesInstanceUID
    assert (ours.PatientName, ours.DoseUnits, dicom_errors("dose.dcm")) == ("Phantom^Ü", "GY", [])
    assert "another series or phase" in refused("apply", study.pair, "dose.dcm", "--out", "twice.dcm")
    chronoreg("apply", study.pair, "dose.dcm", "--inverse", "--out", "back.nrrd")
    back = corelib.read_volume("back.nrrd")
    assert abs(back.array - dose_at(voxel_centres_mm(back.grid))).max() < 0.71


def test_contours_are_plastimatchs_and_refer_to_the_fixed_slices(study):
    chronoreg("apply", study.pair, study.structures, "--out", "mapped.dcm")
    theirs = masks_by_plastimatch(study.structures, study.inhale, "warp", "--xf", study.pair / "displacement.nrrd")
    ours = masks_by_plastimatch("mapped.dcm", study.exhale, "convert")
    for name, before in study.masks.items():
        assert dice(ours[name], theirs[name]) >= 0.95 > dice(before, theirs[name]) + 0.05
    heights = {one.SOPInstanceUID: one.ImagePositionPatient[2] for one in headers(study.exhale)}
    mapped, source = pydicom.dcmread("mapped.dcm"), pydicom.dcmread(study.structures)
    for roi, before in zip(mapped.ROIContourSequence, source.ROIContourSequence, strict=True):
        assert roi.ROIDisplayColor == before.ROIDisplayColor
        for contour in roi.ContourSequence:
            (image,) = contour.ContourImageSequence
            assert_allclose(contour.ContourData[2::3], heights[image.ReferencedSOPInstanceUID])
    assert dicom_errors("mapped.dcm") == []
    chronoreg("apply", study.pair, "mapped.dcm", "--inverse", "--out", "back.dcm")
    assert dice(masks_by_plastimatch("back.dcm", study.inhale, "convert")["Ring"], study.masks["Ring"]) > 0.99


def test_an_object_of_another_phase_is_refused_unless_that_is_meant(study):
    for source, out in ((study.structures, "out.dcm"), (study.inhale, "out.nrrd")):
        assert "--any-series" in refused("apply", study.phases / "60", source, "--out", out)
    assert "leave out --inverse" in refused("apply", study.pair, study.structures, "--inverse", "--out", "out.dcm")
    assert list(Path().iterdir()) == []
    chronoreg("apply", study.phases / "60", study.structures, "--any-series", "--out", "out.dcm")
    shutil.copy(study.dose, "dose.dcm")
    edit("dose.dcm", FrameOfReferenceUID="1.9")
    assert "another frame of reference" in refused("apply", study.pair, "dose.dcm", "--out", "out.nrrd")


def test_a_series_comes_back_as_a_series_of_the_same_patient(study):
    chronoreg("apply", study.pair, study.inhale, "--out", "series")
    assert_allclose(sitk.GetArrayFromImage(read_with_itk("series")), voxels(study.pair / "warped.nrrd"), atol=0.6)
    ours, fixed = headers(Path("series"))[0], headers(study.exhale)[0]
    assert (ours.PatientID, ours.FrameOfReferenceUID) == ("007", fixed.FrameOfReferenceUID)
    assert (ours.SeriesInstanceUID != fixed.SeriesInstanceUID, dicom_errors("series/0001.dcm")) == (True, [])


def test_points_and_labels_go_the_same_way_and_come_back(study, phantom):
    grid = phantom.inhale.grid
    corelib.write_volume(corelib.Volume(study.masks["GTV"] * np.uint16(300), grid), "labels.nii.gz")
    corelib.write_landmarks(corelib.Landmarks([TUMOUR_MM], labels=["=GTV"]), "points.mrk.json")
    assert "a label map" in chronoreg("apply", study.pair, "labels.nii.gz", "--out", "labels.nrrd")
    assert "residual" in chronoreg("apply", study.pair, "points.mrk.json", "--out", "points.fcsv")
    labels, points = voxels("labels.nrrd"), corelib.read_landmarks("points.fcsv")
    assert (np.unique(labels).tolist(), points.labels[0]) == ([0, 300], "=GTV")
    # Whole voxels of 4 mm cannot follow a motion of 1 mm, so the labels are held against the true motion's.
    true = phantom.motion.warp(corelib.read_volume("labels.nii.gz"), labels=True).array
    assert_allclose(*(voxel_centres_mm(grid)[one > 0].mean(axis=0) for one in (labels, true)), atol=0.5)
    assert_allclose(phantom.motion.to_moving(points.points_mm)[0], TUMOUR_MM, atol=1)
    chronoreg("apply", study.pair, "points.fcsv", "--inverse", "--out", "back.mrk.json")
    assert_allclose(corelib.read_landmarks("back.mrk.json").points_mm[0], TUMOUR_MM, atol=0.01)
    assert "residual" in chronoreg("apply", study.pair, "labels.nrrd", "--inverse", "--out", "back.nrrd")
    assert dice(voxels("back.nrrd"), study.masks["GTV"]) > 0.98


def test_a_cropped_dose_volume_is_0_beyond_itself_and_is_no_structure(study):
    grid = corelib.Grid(shape=(9, 9, 9), spacing_mm=(5, 5, 5), origin_mm=TUMOUR_MM - 20)
    corelib.write_volume(corelib.Volume(dose_at(voxel_centres_mm(grid)).astype(np.int16), grid), "dose.nrrd")
    chronoreg("apply", study.pair, "dose.nrrd", "--out", "mapped.nrrd")
    assert (np.median(voxels("mapped.nrrd")), voxels("mapped.nrrd").max() > 55) == (0, True)
    assert "for structures" in refused("apply", study.pair, "dose.nrrd", "--out", "mapped.dcm")


def test_a_stray_or_empty_contour_empties_no_structure(study):
    dataset = pydicom.dcmread(study.structures)
    stray, other = (roi.ContourSequence[0] for roi in dataset.ROIContourSequence)
    stray.ContourData, other.ContourData = (
        (np.reshape(stray.ContourData, (-1, 3)) + (0, 0, 2)).ravel().round(2).tolist(),
        None,
    )
    dataset.save_as("in.dcm")
    assert "off the image's slices" in chronoreg("apply", study.pair, "in.dcm", "--out", "out.dcm")
    assert ["ContourSequence" in roi for roi in pydicom.dcmread("out.dcm").ROIContourSequence] == [True, True]


def test_a_field_of_another_fixed_phase_is_not_imported(study):
    chronoreg("export", study.pair, "--out", "field.dcm")
    assert "than the fixed image" in refused("import", "field.dcm", study.ct / "b", study.inhale, "--out", "run")


def test_mistakes_lose_nothing(study):
    Path("mine.dcm").write_text("mine")
    Path("cut.dcm").write_bytes(study.structures.read_bytes()[:-3000])
    for result, source, out, message in (
        (study.pair, study.dose, "mine.dcm", "already there"),
        (study.pair, "mine.dcm", "mine.dcm", "its own input"),
        (study.phases, study.dose, "out.dcm", "that of one phase"),
        (study.ct, study.dose, "out.dcm", "not a finished registration"),
        (study.pair, "cut.dcm", "out.dcm", "damaged"),
        (study.pair, study.structures, "out.nrrd", "overlaps another structure"),
    ):
        assert message in refused("apply", result, source, "--out", out)
    assert ({file.name for file in Path().iterdir()}, Path("mine.dcm").read_text()) == ({"mine.dcm", "cut.dcm"}, "mine")


@pytest.mark.parametrize("frames", ["falling", "absolute", "uneven"])
def test_the_frames_of_a_dose_lie_where_their_offsets_say(study, frames):
    dataset = pydicom.dcmread(study.dose)
    values, offsets, (x, y, z) = (
        dataset.pixel_array,
        np.array(dataset.GridFrameOffsetVector),
        dataset.ImagePositionPatient,
    )
    if frames == "falling":
        values, z, offsets = values[::-1], z + offsets[-1], -offsets
    elif frames == "uneven":
        values, offsets = (np.delete(array, [3, 5], axis=0) for array in (values, offsets))
    dataset.update({"PixelData": values.tobytes(), "NumberOfFrames": len(values), "ImagePositionPatient": [x, y, z]})
    dataset.GridFrameOffsetVector = (offsets + z * (frames == "absolute")).tolist()
    dose = dose_in(dataset)
    assert_allclose(dose.array, dose_at(voxel_centres_mm(dose.grid)), atol=0.05)


def test_a_result_without_a_quality_section_can_be_applied():
    folder = STORED / "registration-1/result"
    chronoreg("apply", folder, folder / "warped.nrrd", "--inverse", "--out", "back.nrrd")
    assert voxels("back.nrrd").std() > 0.5 * voxels(folder / "warped.nrrd").std()
    assert "has none" in refused("export", folder, "--out", "field.dcm")


def test_a_new_table_is_not_read_with_the_registrations_coordinates_in_silence(study):
    Path("points.csv").write_text("30,30,30\n")
    given = "--fixed-landmarks", "points.csv", "--moving-landmarks", "points.csv", "--landmark-coordinates", "index0"
    chronoreg("import", study.pair, study.exhale, study.inhale, *given, "--out", "run")
    assert "--landmark-coordinates" in chronoreg("apply", "run", "points.csv", "--out", "a.fcsv")
    assert "--landmark" not in chronoreg(
        "apply", "run", "points.csv", "--out", "b.fcsv", "--landmark-coordinates", "lps"
    )
