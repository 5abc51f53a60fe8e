"""Other programs' transforms, against SimpleITK's points and plain matrices."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom.objects import item, save
from corelib.io.images.itk_images import to_itk
from Testing.radiotherapy.drawn import GRID, scan
from Testing.radiotherapy.tools import chronoreg, refused
from Testing.scenes import rotation, textured

pytestmark = pytest.mark.unreported

POINTS = np.random.default_rng(0).uniform(-40, 40, (30, 3))
AFFINE = sitk.AffineTransform((1.05 * rotation(5, 8, -12)).ravel().tolist(), (30, -2, 4), (5, 6, 7))


def through(transform):
    return [transform.TransformPoint(point) for point in POINTS.tolist()]


def spline():
    transform = sitk.BSplineTransformInitializer(to_itk(np.zeros(GRID.shape), GRID), (2, 2, 2))
    transform.SetParameters(np.random.default_rng(1).normal(0, 2, transform.GetNumberOfParameters()).tolist())
    return transform


@pytest.mark.parametrize("suffix", [".tfm", ".txt", ".mat", ".h5", ".hdf5", ".TFM", ".MAT"])
@pytest.mark.parametrize(
    "transform",
    [
        AFFINE,
        sitk.Euler3DTransform((1, 2, 3), 0.1, 0.2, -0.1, (3, 2, 1)),
        sitk.Similarity3DTransform(1.1, (0, 0, 1), 0.2, (1, 2, 3)),
        sitk.TranslationTransform(3, (1, 2, 3)),
        spline(),
    ],
    ids=lambda transform: transform.GetName(),
)
def test_itks_transform_files(transform, suffix):
    sitk.WriteTransform(transform, f"written{suffix.lower()}")
    field = corelib.read_field(Path(f"written{suffix.lower()}").rename(f"it{suffix}"), grid=GRID)
    assert_allclose(field.to_moving(POINTS), through(transform), atol=0.02)


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("AffineTransform_float", ""),
        ("MatrixOffsetTransformBase_double", ""),
        ("Rigid3DTransform_double", ""),
        ("CenteredAffineTransform_double", " 0 0 0"),
    ],
)
def test_kinds_that_ants_and_older_itk_write(kind, more):
    Path("it.txt").write_bytes(
        f"#Insight Transform File V1.0\r\n#Transform 0\r\nTransform: {kind}_3_3\r\n"
        f"Parameters: 0 -1 0 1 0 0 0 0 1{more} 1 2 3\r\nFixedParameters: 0 0 0\r\n".encode()
    )
    expected = POINTS[:, [1, 0, 2]] * (-1, 1, 1) + (1, 2, 3)
    assert_allclose(corelib.read_field("it.txt", grid=GRID).to_moving(POINTS), expected, atol=1e-3)


@pytest.mark.usefixtures("unjudged")
def test_the_two_files_of_ants_are_chained():
    corelib.write_volume(textured(GRID), "image.nrrd")
    warp = to_itk(3 * np.sin(voxel_centres_mm(GRID) / 20), GRID)
    sitk.WriteImage(warp, "out_1Warp.nii.gz")
    sitk.WriteTransform(AFFINE, "out_0GenericAffine.mat")
    command = "import", "out_1Warp.nii.gz", "image.nrrd", "image.nrrd", "--out", "run", "--overwrite"
    assert "--then out_0GenericAffine.mat" in chronoreg(*command)
    assert "--then" not in chronoreg(*command, "--then", "out_0GenericAffine.mat")
    both = sitk.CompositeTransform([AFFINE, sitk.DisplacementFieldTransform(warp)])
    assert_allclose(corelib.read_field("run").to_moving(POINTS), through(both), atol=0.01)
    sitk.WriteTransform(both, "out_Composite.h5")
    assert_allclose(corelib.read_field("out_Composite.h5", grid=GRID).to_moving(POINTS), through(both), atol=0.01)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("flirt.mat", "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "FSL"), ("t.txt", '(Transform "Euler")', "transformix")],
)
def test_what_is_not_itks_is_named(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(corelib.ChronoRegError, match=cause):
        corelib.read_field(name, grid=GRID)


def test_vectors_are_coefficients_of_the_measurement_frames():
    header = (
        "NRRD0005\ntype: float\ndimension: 4\nspace: left-posterior-superior\nsizes: 3 2 2 2\nencoding: ascii\n"
        "space directions: none (1,0,0) (0,1,0) (0,0,1)\nkinds: vector domain domain domain\nspace origin: (0,0,0)\n"
        "measurement frame: (0,1,0) (-1,0,0) (0,0,1)\n\n"
    )
    Path("field.nrrd").write_text(header + "1 2 3\n" * 8)
    assert_allclose(corelib.read_field("field.nrrd").vectors_mm[1, 1, 1], (-2, 1, 3))


def save_rigid(own_frame, steps_by_frame):
    def entry(frame, steps):
        matrices = [item(FrameOfReferenceTransformationMatrix=step.ravel().round(8).tolist()) for step in steps]
        return item(FrameOfReferenceUID=frame, MatrixRegistrationSequence=[item(MatrixSequence=matrices)])

    entries = [entry(*own) for own in steps_by_frame.items()]
    tags = {"Modality": "REG", "FrameOfReferenceUID": own_frame, "RegistrationSequence": entries}
    save(Path("reg.dcm"), {"SOPClassUID": pydicom.uid.SpatialRegistrationStorage, **tags})


@pytest.mark.usefixtures("unjudged")
def test_a_rigid_dicom_registration_serves_any_two_of_its_frames():
    for number in (1, 2, 3, 4):
        scan(Path(str(number)), FrameOfReferenceUID=f"1.{number}")
    turn, shift = affine(rotation(3, 5, 9), (0, 0, 0)), affine(np.eye(3), (4, -3, 2))
    to_first = {"1": np.eye(4), "2": shift @ turn, "3": turn}
    save_rigid("1.1", {"1.2": [turn, shift], "1.1": [np.eye(4)], "1.3": [turn]})
    for fixed, moving in ("12", "21", "23"):
        chronoreg("import", "reg.dcm", fixed, moving, "--out", "run", "--overwrite")
        reached = corelib.read_field("run").to_moving(POINTS)
        assert_allclose(apply_affine(to_first[moving], reached), apply_affine(to_first[fixed], POINTS), atol=1e-3)
    save_rigid("1.1", {"1.2": [shift]})
    assert_allclose(corelib.read_field("reg.dcm", grid=GRID).to_moving(POINTS), POINTS - (4, -3, 2), atol=1e-3)
    assert "another frame of reference" in refused("import", "reg.dcm", "1", "4", "--out", "wrong")


def test_a_truncated_transform_is_not_the_identity():
    sitk.WriteTransform(AFFINE, "it.tfm")
    Path("it.tfm").write_bytes(Path("it.tfm").read_bytes().partition(b"FixedParameters")[0])
    with pytest.raises(corelib.ChronoRegError, match="lacks its parameters"):
        corelib.read_field("it.tfm", grid=GRID)


def test_itk_3_adds_a_spline_to_its_bulk_transform():
    sitk.WriteTransform(spline(), "spline.tfm")
    sitk.WriteTransform(AFFINE, "bulk.tfm")
    first = Path("spline.tfm").read_text().replace("BSplineTransform", "BSplineDeformableTransform")
    Path("it.tfm").write_text(first + "#Transform 1" + Path("bulk.tfm").read_text().partition("#Transform 0")[2])
    expected = np.add(through(AFFINE), through(spline())) - POINTS
    assert_allclose(corelib.read_field("it.tfm", grid=GRID).to_moving(POINTS), expected, atol=0.02)
