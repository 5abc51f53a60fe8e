"""Fields to and from other programs."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom.objects import item
from Testing.radiotherapy.tools import (
    UNCHECKED,
    chronoreg,
    dicom_errors,
    headers,
    plastimatch,
    record,
    refused,
    save_series,
    voxels,
)
from Testing.scenes import interior_points, moved, rotation, stored_otherwise, swirl, textured

pytestmark = pytest.mark.unreported

TURN, SHIFT = rotation(8, -5, 10), np.array([150, 0, -60])


def true_mapping(points):
    return swirl(points) @ TURN.T + SHIFT


@pytest.fixture(scope="module")
def apart(tmp_path_factory, awkward):
    """An oblique pair in two studies and frames of reference: as left-handed NRRD, and as DICOM."""
    folder = tmp_path_factory.mktemp("apart")
    fixed, moving = textured(awkward.grid, swirl), moved(awkward, TURN, SHIFT)
    for name, volume, uid in (("fixed", fixed, "1.7"), ("moving", moving, "1.8")):
        corelib.write_volume(volume, folder / f"{name}.nrrd")
        upright = stored_otherwise(volume, (0, 1, 2), (0, 0, 1))
        save_series(upright, folder / name, FrameOfReferenceUID=uid, StudyInstanceUID=f"{uid}.1")
    for out, suffix in (("files", ".nrrd"), ("dicom", "")):
        images = folder / f"fixed{suffix}", folder / f"moving{suffix}"
        chronoreg("register", *images, *UNCHECKED, "--out", folder / out)
    return folder


@pytest.mark.parametrize("name", ["field.h5", "field.nii.gz", "field.nii", "field.mha"])
@pytest.mark.usefixtures("unjudged")
def test_simpleitk_reproduces_our_image_and_we_read_it_back(apart, name, tmp_path):
    chronoreg("export", apart / "files", "--out", name)
    if name.endswith(".h5"):
        transform = sitk.ReadTransform(name)
    else:
        transform = sitk.DisplacementFieldTransform(sitk.ReadImage(name, sitk.sitkVectorFloat64))
    images = [apart / f"{role}.nrrd" for role in ("fixed", "moving")]
    fixed, moving = map(sitk.ReadImage, images)
    theirs = sitk.Resample(moving, fixed, transform, sitk.sitkLinear, record(apart / "files")["outside_value"])
    ours = voxels(apart / "files/warped.nrrd")
    assert np.isclose(sitk.GetArrayFromImage(theirs), ours, atol=0.1).mean() > 0.9995
    chronoreg("import", name, *images, "--out", "run")
    assert np.isclose(voxels("run/warped.nrrd"), ours, atol=0.1).mean() > 0.9995
    assert record(tmp_path / "run")["quality"]["checks"]["consistency_mm"]["status"] == "not measured"


def test_a_chain_of_itk_transforms_is_assessed(apart, awkward, tmp_path):
    spline = sitk.BSplineTransformInitializer(sitk.ReadImage(apart / "fixed.nrrd"), [2, 2, 2])
    spline.SetParameters(np.random.default_rng(0).normal(0, 9, 375).tolist())
    chain = sitk.CompositeTransform([sitk.AffineTransform(TURN.ravel().tolist(), SHIFT.tolist()), spline])
    sitk.WriteTransform(chain, "chain.h5")
    points = interior_points(awkward.grid, 30)
    for name, own in (("f.fcsv", points), ("m.fcsv", true_mapping(points))):
        corelib.write_landmarks(corelib.Landmarks(own), name)
    landmarks = "--fixed-landmarks", "f.fcsv", "--moving-landmarks", "m.fcsv"
    chronoreg("import", "chain.h5", apart / "fixed.nrrd", apart / "moving.nrrd", *landmarks, "--out", "run")
    errors = np.linalg.norm([chain.TransformPoint(point) for point in points] - true_mapping(points), axis=1)
    check = record(tmp_path / "run")["quality"]["checks"]["landmarks_mm"]
    assert (check["after"], check["status"]) == (pytest.approx(errors.mean(), abs=0.02), "failed")
    assert "failed these checks" in chronoreg("apply", "run", "m.fcsv", "--out", "back.fcsv")


@pytest.mark.usefixtures("unjudged")
def test_our_dicom_registration_is_valid_and_is_plastimatchs(apart):
    chronoreg("export", apart / "dicom", "--out", "ours.dcm")
    series = "--fixed-rcs", apart / "fixed", "--moving-rcs", apart / "moving"
    plastimatch("xf-convert", "--input", apart / "dicom/displacement.nrrd", "--output-dicom", "theirs", *series)
    (path,) = Path("theirs").iterdir()
    ours, theirs = pydicom.dcmread("ours.dcm"), pydicom.dcmread(path)
    (entry,), other = ours.DeformableRegistrationSequence, theirs.DeformableRegistrationSequence[0]
    grids = entry.DeformableRegistrationGridSequence[0], other.DeformableRegistrationGridSequence[0]
    for tag in ("ImagePositionPatient", "ImageOrientationPatient", "GridDimensions", "GridResolution"):
        assert_allclose(*(list(grid[tag].value) for grid in grids), atol=1e-3)
    assert (grids[0].VectorGridData == grids[1].VectorGridData, dicom_errors("ours.dcm")) == (True, [])
    assert (ours.FrameOfReferenceUID, entry.SourceFrameOfReferenceUID) == ("1.7", "1.8")
    assert (theirs.FrameOfReferenceUID, other.SourceFrameOfReferenceUID) == ("1.7", "1.8")
    elsewhere = ours.StudiesContainingOtherReferencedInstancesSequence[0]
    for images, role in (
        (entry.ReferencedImageSequence, "moving"),
        (elsewhere.ReferencedSeriesSequence[0].ReferencedInstanceSequence, "moving"),
        (ours.ReferencedSeriesSequence[0].ReferencedInstanceSequence, "fixed"),
    ):
        assert {one.ReferencedSOPInstanceUID for one in images} == {one.SOPInstanceUID for one in headers(apart / role)}
    for source in ("ours.dcm", path):
        chronoreg("import", source, apart / "fixed", apart / "moving", "--out", "run", "--overwrite")
        assert_allclose(voxels("run/displacement.nrrd"), voxels(apart / "dicom/displacement.nrrd"), atol=0.01)
        assert "swapped" in refused("import", source, apart / "moving", apart / "fixed", "--out", "swapped")


def test_the_inverse_is_exported_with_the_roles_swapped(apart, awkward):
    chronoreg("export", apart / "dicom", "--inverse", "--out", "back.dcm")
    points = interior_points(awkward.grid)
    there = corelib.read_field(apart / "dicom").to_moving(points)
    assert_allclose(corelib.read_field("back.dcm").to_moving(there), points, atol=0.1)
    assert pydicom.dcmread("back.dcm").FrameOfReferenceUID == "1.8"


def test_the_matrices_before_and_after_the_vectors_count(apart):
    chronoreg("export", apart / "dicom", "--out", "field.dcm")
    plain, dataset = corelib.read_field("field.dcm"), pydicom.dcmread("field.dcm")
    for when, turn, shift in (("Pre", TURN, (1, 2, 3)), ("Post", TURN.T, (0, -9, 4))):
        numbers = [*np.c_[turn, shift].round(8).ravel(), 0, 0, 0, 1]
        matrices = [item(FrameOfReferenceTransformationMatrix=numbers)]
        dataset.DeformableRegistrationSequence[0].update({f"{when}DeformationMatrixRegistrationSequence": matrices})
    dataset.save_as("field.dcm")
    points = voxel_centres_mm(plain.grid)
    expected = (points @ TURN.T + (1, 2, 3) + plain.vectors_mm) @ TURN + (0, -9, 4)
    assert_allclose(points + corelib.read_field("field.dcm").vectors_mm, expected, atol=1e-3)
