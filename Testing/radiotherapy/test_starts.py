"""Matrices to and from other programs, and earlier registrations as starts."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import corelib
from corelib import ChronoRegError
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.composing import matrix_field
from corelib.geometry.grid import grid_record
from corelib.io.transforms.matrices import write_matrix
from corelib.io.transforms.starts import read_start
from Testing.radiotherapy.test_exchange import SHIFT, TURN, apart  # noqa: F401
from Testing.radiotherapy.tools import chronoreg, dicom_errors, plastimatch, record, voxels
from Testing.scenes import interior_points, rotation

pytestmark = pytest.mark.unreported

RIGID = affine(TURN, SHIFT)


@pytest.fixture
def folder(request):
    return request.getfixturevalue("apart")


def images(folder):
    return [record(folder)["inputs"][role] for role in ("fixed", "moving")]


@pytest.mark.parametrize("name", ["rigid.tfm", "RIGID.TFM", "rigid.mat", "rigid.h5", "rigid.txt"])
def test_simpleitk_undoes_a_header_motion_with_our_matrix(folder, awkward, name):
    write_matrix(RIGID, name)
    assert_allclose(read_start(name, *images(folder / "files")), RIGID, atol=1e-9)
    transform = sitk.ReadTransform(Path(name).rename(name.lower()))
    theirs = sitk.Resample(*(sitk.ReadImage(folder / f"{role}.nrrd") for role in ("moving", "fixed")), transform)
    assert_allclose(sitk.GetArrayFromImage(theirs), awkward.array, atol=0.01)


def test_a_2d_matrix_serves_only_2d_images(folder):
    matrix = affine(rotation(0, 0, 30)[:2, :2], (4, -5))
    flat = {"grid": grid_record(corelib.Grid(shape=(8, 8), spacing_mm=(1, 1)))}
    write_matrix(matrix, "flat.tfm")
    assert_allclose(read_start("flat.tfm", flat, flat), matrix, atol=1e-9)
    with pytest.raises(ChronoRegError, match=r"flat\.tfm: It is 2D"):
        read_start("flat.tfm", *images(folder / "files"))


@pytest.mark.parametrize(("matrix", "kind"), [(RIGID, "RIGID"), (RIGID @ np.diag([1, 1.1, 1, 1]), "AFFINE")])
def test_our_dicom_matrix_is_valid_and_serves_either_way_round(folder, matrix, kind, caplog):
    fixed, moving = images(folder / "dicom")
    write_matrix(matrix, "rigid.dcm", (fixed, moving))
    dataset = pydicom.dcmread("rigid.dcm")
    steps = {one.FrameOfReferenceUID: one.MatrixRegistrationSequence[0] for one in dataset.RegistrationSequence}
    (step,) = steps["1.8"].MatrixSequence
    assert (dicom_errors("rigid.dcm"), dataset.FrameOfReferenceUID) == ([], "1.7")
    assert step.FrameOfReferenceTransformationMatrixType == kind
    # In the standard, a matrix leads from its entry's frame to the object's.
    assert_allclose(np.reshape(step.FrameOfReferenceTransformationMatrix, (4, 4)) @ matrix, np.eye(4), atol=1e-7)
    assert_allclose(read_start("rigid.dcm", fixed, moving), matrix, atol=1e-7)
    assert_allclose(read_start("rigid.dcm", moving, fixed), np.linalg.inv(matrix), atol=1e-7)
    assert "WARNING" not in caplog.text


def test_plastimatch_writes_the_same_dicom_matrix(folder):
    write_matrix(RIGID, "rigid.tfm")
    write_matrix(RIGID, "rigid.dcm", images(folder / "dicom"))
    series = "--fixed-rcs", folder / "fixed", "--moving-rcs", folder / "moving"
    plastimatch("xf-convert", "--input", "rigid.tfm", "--output-dicom", "theirs", *series)
    ours, theirs = (
        {
            entry.FrameOfReferenceUID: entry.MatrixRegistrationSequence[0].MatrixSequence[0]
            for entry in pydicom.dcmread(path).RegistrationSequence
        }["1.8"].FrameOfReferenceTransformationMatrix
        for path in ("rigid.dcm", *Path("theirs").iterdir())
    )
    assert_allclose(list(ours), list(theirs), atol=1e-3)


def test_series_in_one_frame_are_told_apart_by_their_images(folder, caplog):
    fixed, moving = (image | {"frame_uid": "1.7"} for image in images(folder / "dicom"))
    write_matrix(RIGID, "rigid.dcm", (fixed, moving))
    assert "one frame of reference" in caplog.text
    assert_allclose(read_start("rigid.dcm", moving, fixed), np.linalg.inv(RIGID), atol=1e-7)


def test_a_matrix_is_refused_where_it_cannot_be_written(folder):
    for name, message in (("rigid.dcm", "the fixed image has none"), ("rigid.nrrd", r"in \.tfm")):
        with pytest.raises(ChronoRegError, match=message):
            write_matrix(RIGID, name, images(folder / "files"))
    assert not list(Path().iterdir())


def test_whatever_is_linear_becomes_a_matrix(folder, awkward):
    chain = sitk.CompositeTransform(
        [sitk.Euler3DTransform((30, -100, 450), 0.1, 0.2, 0.3, (1, 2, 3)), sitk.TranslationTransform(3, (5, 6, 7))]
    )
    sitk.WriteTransform(chain, "chain.h5")
    points, pair = interior_points(awkward.grid, 9), images(folder / "files")
    assert_allclose(apply_affine(read_start("chain.h5", *pair), points), list(map(chain.TransformPoint, points)))
    corelib.write_field(matrix_field(RIGID, awkward.grid), "linear.nii")
    assert_allclose(read_start("linear.nii", *pair), RIGID, atol=1e-3)


@pytest.mark.parametrize("name", ["field.dcm", "field.h5", "field.nrrd", None])
def test_a_deformable_start_stays_a_field(folder, name, caplog):
    if name:
        chronoreg("export", folder / "dicom", "--out", name)
    start = read_start(name or folder / "dicom", *images(folder / "dicom"))
    assert_allclose(start.vectors_mm, voxels(folder / "dicom/displacement.nrrd"), atol=1e-4)
    assert_allclose(start.initial_matrix[:3, :3], TURN, atol=0.15)
    assert "may have been made" not in caplog.text


@pytest.mark.parametrize("name", ["files", "dicom", "field.dcm"])
def test_a_start_that_is_the_wrong_way_round_is_refused(folder, name):
    chronoreg("export", folder / "dicom", "--out", "field.dcm")
    source, pair = name if name == "field.dcm" else folder / name, images(folder / name.replace("field.dcm", "dicom"))
    with pytest.raises(ChronoRegError, match=f"{name}: It is the wrong way round"):
        read_start(source, *pair[::-1])


@pytest.mark.parametrize("name", ["run", "rigid.dcm"])
def test_another_series_gets_a_warning_and_another_frame_is_refused(folder, name, caplog):
    fixed, moving = images(shutil.copytree(folder / "dicom", Path("run")))
    write_matrix(RIGID, "rigid.dcm", (fixed, moving))
    other = moving | {"series_uid": "1.9.1", "instance_uids": ["1.9.2"]}
    read_start(name, fixed, other)
    assert "another moving image" in caplog.text
    with pytest.raises(ChronoRegError, match="another frame of reference than the moving image"):
        read_start(name, fixed, other | {"frame_uid": "1.9"})


def test_a_folder_of_other_files_gets_a_warning(folder, caplog):
    fixed, moving = images(folder / "files")
    read_start(folder / "files", fixed | {"image": "other.nrrd"}, moving)
    assert "another fixed image" in caplog.text
