import os
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

from corelib import ChronoRegError, Grid, Volume, read_volume, write_volume
from corelib.io.images.itk_images import grid_of
from Testing.conftest import needs
from Testing.scenes import rotation, stored_otherwise, textured

GRID = Grid(shape=(7, 10, 12), spacing_mm=(0.7, 1.1, 2.5), origin_mm=(-5, 40, -300), direction=rotation(10, 20, -15))
VOLUME = Volume(textured(GRID).array.astype(np.int16), GRID)


@pytest.fixture
def series(tmp_path):
    write_volume(VOLUME, tmp_path / "ct", dicom_modality="CT")
    return tmp_path / "ct"


def edit(path, **tags):
    dataset = pydicom.dcmread(path)
    dataset.update(tags)
    dataset.save_as(path)


def read_with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_reads_as(folder, expected=VOLUME, **options):
    volume = read_volume(folder, **options)
    assert volume.grid == expected.grid
    assert np.array_equal(volume.array, expected.array)


def test_simpleitk_reads_our_series(series):
    image = read_with_itk(series)
    assert grid_of(image) == GRID
    assert np.array_equal(sitk.GetArrayFromImage(image), VOLUME.array)


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_our_slices_are_valid_dicom(tmp_path, modality):
    needs(shutil.which("dciodvfy"), "Validation needs dciodvfy, from dicom3tools.")
    write_volume(VOLUME, tmp_path / "out", dicom_modality=modality)
    verdict = subprocess.run(["dciodvfy", tmp_path / "out/0001.dcm"], capture_output=True, text=True).stderr
    assert f"{modality}Image" in verdict
    assert "Error" not in verdict


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_left_handed_floats_come_back_in_the_same_places(tmp_path, awkward, modality):
    write_volume(awkward, tmp_path / "out", dicom_modality=modality)
    read = stored_otherwise(read_volume(tmp_path / "out"), (0, 1, 2), (0, 0, 1))
    assert read.grid == awkward.grid
    assert_allclose(read.array, awkward.array, atol=np.ptp(awkward.array) / 60000)


def test_writing_never_replaces_a_folder_with_files(series):
    with pytest.raises(ChronoRegError, match="cannot be written"):
        write_volume(textured(GRID), series, dicom_modality="CT")
    assert_reads_as(series)


def test_names_numbers_thickness_and_other_files_are_ignored(series):
    shutil.copy(series / "0001.dcm", series / "dose.dcm")
    edit(series / "dose.dcm", SOPClassUID=pydicom.uid.RTDoseStorage, SeriesInstanceUID="1.2.3")
    for number, file in zip((4, 1, 6, 0, 3, 5, 2), sorted(series.glob("0*")), strict=True):
        edit(file, InstanceNumber=number, SliceThickness=9, SpacingBetweenSlices=9)
        file.rename(series / f"IM{number}")
    (series / "README").write_text("A note.")
    (series / "._IM1").write_bytes(bytes(20))
    assert_reads_as(series.parent)


def test_each_slice_has_its_own_rescale(series):
    edit(series / "0004.dcm", RescaleSlope=0.5, RescaleIntercept=10)
    expected = VOLUME.array.astype(float)
    expected[3] = expected[3] / 2 + 10
    assert_reads_as(series, Volume(expected, GRID))


def test_a_tilted_gantry_puts_every_slice_where_its_header_says(series):
    positions = [GRID.to_world([0, 0.8 * index, index]).round(4) for index in range(7)]
    for file, position in zip(sorted(series.iterdir()), positions, strict=True):
        edit(file, ImagePositionPatient=position.tolist())
    assert_allclose(read_volume(series).grid.to_world([(0, 0, index) for index in range(7)]), positions, atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "0004.dcm").unlink(), r"slice is missing.*0003.dcm and 0005.dcm are 5.00 mm"),
        (
            lambda folder: edit(shutil.copy(folder / "0004.dcm", folder / "b.dcm"), PixelData=bytes(240)),
            "same position",
        ),
        (lambda folder: edit(folder / "0002.dcm", NumberOfFrames=2), "0002.dcm is damaged"),
        (lambda folder: edit(folder / "0002.dcm", PixelSpacing=[2, 2]), "differ in PixelSpacing"),
        (lambda folder: edit(folder / "0002.dcm", ImagePositionPatient=None), "no ImagePositionPatient"),
        (lambda folder: edit(folder / "0002.dcm", NumberOfFrames=2, PixelData=bytes(480)), "multi-frame"),
    ],
)
def test_a_series_that_is_not_one_even_stack_is_refused(series, spoil, cause):
    spoil(series)
    with pytest.raises(ChronoRegError, match=cause):
        read_volume(series)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_an_end_slice_cut_at_any_length_is_refused(series, suffix, compressed):
    for file in sorted(series.iterdir()):
        if compressed:
            dataset = pydicom.dcmread(file)
            dataset.compress(pydicom.uid.RLELossless)
            dataset.save_as(file)
        last = file.rename(file.with_suffix(suffix))
    assert_reads_as(series)
    for file in sorted(series.iterdir())[:-3]:
        file.unlink()
    for length in [*range(last.stat().st_size - 11, 0, -7), 0]:
        os.truncate(last, length)
        with pytest.raises(ChronoRegError, match=r"0007.*damaged"):
            read_volume(series)


def test_several_series_are_listed_and_one_can_be_chosen(series):
    other = Volume(-VOLUME.array, GRID)
    write_volume(other, series / "second", dicom_modality="CT")
    for file in (series / "second").iterdir():
        edit(file, SeriesNumber=12, SeriesDescription="Arterial")
    with pytest.raises(ChronoRegError, match=r"(?s)2 series.*--fixed-series.*number 12, 'Arterial', 7 slices"):
        read_volume(series)
    assert_reads_as(series, other, series="12")
    assert_reads_as(series, series=pydicom.dcmread(series / "0001.dcm").SeriesInstanceUID)


def test_a_clinical_series_agrees_with_simpleitk(data):
    image = read_with_itk(data / "lung/chest-ct-dicom")
    assert_reads_as(data / "lung/chest-ct-dicom", Volume(sitk.GetArrayFromImage(image), grid_of(image)))


def test_a_4dct_with_wrong_thickness_and_a_malformed_private_tag(data):
    assert read_volume(data / "lung/popi-4dct/50").grid.spacing_mm[2] == pytest.approx(6)
    with pytest.raises(ChronoRegError, match="10 series"):
        read_volume(data / "lung/popi-4dct")


def test_a_lock_file_is_harmless_but_a_zeroed_or_unscaled_slice_is_not(series):
    for file in list(series.iterdir()):
        file.rename(file.with_suffix(""))
    (series / "LOCKFILE").touch()
    assert_reads_as(series)
    dataset = pydicom.dcmread(series / "0007")
    del dataset.RescaleIntercept
    dataset.save_as(series / "0007")
    with pytest.raises(ChronoRegError, match="RescaleIntercept"):
        read_volume(series)
    (series / "0007").write_bytes(bytes(2000))
    with pytest.raises(ChronoRegError, match="0007 is damaged"):
        read_volume(series)
