"""Vendors' real files, and ordinary ones that other programs have misread."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import corelib
from corelib.geometry.arrays import apply_affine
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom.doses import dose_in
from corelib.io.phases import find_phases
from Testing.radiotherapy.drawn import contours_in, heights_of, imported, measured
from Testing.radiotherapy.tools import UNCHECKED, chronoreg, headers

pytestmark = pytest.mark.unreported


@pytest.fixture
def ordinary(data):
    return data / "ordinary-files"


def through_the_zero_field(series, structures):
    imported(lambda points: points, series, series)
    chronoreg("apply", "run", structures, "--out", "out.dcm")
    return contours_in("out.dcm")


@pytest.mark.parametrize(("name", "right"), [("overlap", [28.4]), ("off-slice", [17.7] * 2), ("interpolated", [40.8])])
def test_ordinary_contours(ordinary, name, right):
    after = through_the_zero_field(ordinary / f"rtstruct-{name}/ct", ordinary / f"rtstruct-{name}/rs.dcm")
    assert_allclose([measured(contours)[0] for contours in after.values()], right, rtol=0.005)


def test_a_planning_ct_and_its_structures(data, caplog):
    series, structures = data / "dicom/pancreas-planning-ct", data / "dicom/pancreas-planning-rtstruct-mim.dcm"
    after = through_the_zero_field(series, structures)
    bottom = heights_of(series).min() - 1
    for name, contours in contours_in(structures).items():
        within = [own for own in contours if own[0, 2] > bottom]
        assert measured(after[name])[0] == pytest.approx(measured(within)[0], rel=0.001), name
        assert len(within) == len(contours) or f"{name!r} reaches beyond" in caplog.text


def test_a_structure_set_without_its_ct(data):
    before = {name: own for name, own in contours_in(data / "dicom/rtstruct-breast.dcm").items() if own}
    points = np.vstack([contour for own in before.values() for contour in own])
    low, spacing = points.min(axis=0) - (8, 8, 3), np.array([4, 4, 3])
    grid = corelib.Grid(shape=(np.ptp(points, axis=0) // spacing + 6)[::-1].tolist(), spacing_mm=spacing, origin_mm=low)
    corelib.write_volume(corelib.Volume(np.random.default_rng(0).random(grid.shape), grid), "ct.nrrd")
    imported(lambda points: points, "ct.nrrd", "ct.nrrd")
    chronoreg("apply", "run", data / "dicom/rtstruct-breast.dcm", "--out", "out.seg.nrrd")
    header = Path("out.seg.nrrd").read_bytes().partition(b"\n\n")[0].decode()
    assert [name for name in before if f"_Name:={name}\n" not in header] == []


@pytest.mark.parametrize("name", ["rtdose-feet-first.dcm", "rtdose-non-square-pixels.dcm"])
def test_a_doses_hottest_voxel_is_where_its_tags_say(data, name):
    dataset = pydicom.dcmread(data / "dicom" / name, force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    frame, row, column = np.unravel_index(dataset.pixel_array.argmax(), dataset.pixel_array.shape)
    x, y = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
    offsets, (down, across) = np.array(dataset.GridFrameOffsetVector, float), map(float, dataset.PixelSpacing)
    place = np.array(dataset.ImagePositionPatient, float) + column * across * x + row * down * y
    dose = dose_in(dataset)
    index = dose.grid.to_index(place + (offsets[frame] - offsets[0]) * np.cross(x, y)).round().astype(int)
    assert dose.array[*index[::-1]] == pytest.approx(dataset.pixel_array.max() * float(dataset.DoseGridScaling))


@pytest.mark.parametrize(("name", "converter"), [("siemens-mr", "dicom2nifti"), ("siemens-xa30-t1", "dcm2niix")])
def test_enhanced_files_equal_other_converters_readings(data, name, converter):
    ours, theirs = (corelib.read_volume(data / "dicom" / own) for own in (name, f"{name}_{converter}.nii.gz"))
    indices = theirs.grid.to_index(voxel_centres_mm(ours.grid))
    assert abs(indices - indices.round()).max() < 0.01
    assert np.array_equal(ours.array, theirs.array[*indices.round().astype(int).T[::-1]].T)


@pytest.mark.parametrize(
    ("name", "is_uneven"),
    [
        ("ordinary-files/duplicate-slices/ct", False),
        ("ordinary-files/uneven-slices/ct", True),
        ("dicom/ge-head-tilt-uneven", True),
        ("dicom/pancreas-planning-ct", False),
    ],
)
def test_each_slice_lies_at_its_own_position(data, name, is_uneven, caplog):
    volume = corelib.read_volume(data / name)
    for one in headers(data / name):
        pixels = one.pixel_array * float(one.RescaleSlope) + float(one.RescaleIntercept)
        x, y, z = volume.grid.to_index(np.array(one.ImagePositionPatient, float))
        assert_allclose((x, y), 0, atol=0.01)
        # No even step meets all of the head's slices.
        assert abs(volume.array[round(z)] - pixels).mean() <= 0.003 * np.ptp(pixels) * ("head" in name)
    assert ("uneven" in caplog.text) == is_uneven
    assert is_uneven or len(volume.array) == len({str(one.ImagePositionPatient) for one in headers(data / name)})


@pytest.mark.usefixtures("unjudged")
def test_amplitude_bins_are_in_the_order_of_a_breath(ordinary):
    phases = find_phases(ordinary / "phases-amplitude-prefix")
    assert [phase.name for phase in phases] == ["00in", "50in", "100in", "50ex"]
    chronoreg("phases", ordinary / "phases-amplitude-prefix", "--reference", "00in", *UNCHECKED, "--out", "run")
    first = phases[0].load()[0]
    inside = ndimage.binary_erosion(first.array > first.array.min() + 200, iterations=4)
    moves = [np.median(corelib.read_field(f"run/{phase.name}").vectors_mm[inside], axis=0) for phase in phases]
    assert_allclose(np.linalg.norm(moves, axis=1), (0, 3.5, 6, 2), atol=0.2)


@pytest.mark.usefixtures("unjudged")
def test_a_rigid_registration_is_its_matrixs_inverse(ordinary):
    folder = ordinary / "reg-rigid"
    chronoreg("import", folder / "reg.dcm", folder / "fixed", folder / "moving", "--out", "run")
    step = pydicom.dcmread(folder / "reg.dcm").RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence[0]
    matrix, field = np.array(step.FrameOfReferenceTransformationMatrix, float).reshape(4, 4), corelib.read_field("run")
    points = voxel_centres_mm(field.grid)
    assert_allclose(apply_affine(matrix, points + field.vectors_mm), points, atol=1e-3)


def test_ordinary_tables(ordinary):
    first = corelib.read_landmarks(ordinary / "outputpoints.txt").points_mm[0]
    assert first.tolist() == [7.472865, 10.018548, -25.483615]
    assert len(corelib.read_landmarks(ordinary / "carriage-return.fcsv")) == 2
    assert corelib.read_landmarks(ordinary / "units-row.csv", coordinates="lps").points_mm[0].tolist() == [40, 10, 20]
    assert len({visit.subject for visit in corelib.read_visits(ordinary / "windows-1252.csv")}) == 2
