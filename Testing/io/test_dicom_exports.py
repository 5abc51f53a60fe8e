"""Series as scanners and archives export them."""

import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose

from corelib import ChronoRegError, Volume, read_volume, write_volume
from corelib.io.dicom.objects import decimals, item, save
from Testing.conftest import needs
from Testing.io.test_dicom import GRID, VOLUME, assert_reads_as, edit, series  # noqa: F401

pytestmark = pytest.mark.usefixtures("series")


@pytest.fixture
def files(tmp_path):
    return sorted((tmp_path / "ct").iterdir())


@pytest.mark.parametrize(
    "tags", [{"SpacingBetweenSlices": 0}, {"BitsStored": None}, {"PhotometricInterpretation": "MONOCHROME1"}]
)
def test_tags_that_change_no_value(files, tags):
    for file in files:
        edit(file, **tags)
    assert_reads_as(files[0].parent)


@pytest.mark.parametrize("option", ["--jpeg", "--jpegls", "--j2k", "--rle"])
def test_compressed_slices(files, option):
    needs(shutil.which("gdcmconv"), "It needs gdcmconv, from libgdcm-tools.")
    for file in files:
        subprocess.run(["gdcmconv", option, file, file], check=True)
        edit(file, SpacingBetweenSlices=0, PhotometricInterpretation="MONOCHROME1")
    assert pydicom.dcmread(files[0]).file_meta.TransferSyntaxUID.is_compressed
    assert_reads_as(files[0].parent)


def test_ges_private_syntax_has_big_endian_pixels(files):
    for file in files:
        dataset = pydicom.dcmread(file)
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        del dataset.SOPInstanceUID
        save(file, {element.keyword: element.value for element in dataset}, implicit=True)
        file.write_bytes(file.read_bytes().replace(b"1.2.840.10008.1.2\0", b"1.2.840.113619.5.2"))
    assert_reads_as(files[0].parent)


def test_slices_that_were_exported_twice_are_read_once(files):
    shutil.copy(files[0], files[0].with_name("copy.dcm"))
    edit(shutil.copy(files[3], files[0].with_name("again.dcm")), SOPInstanceUID="1.2.3", InstanceNumber=99)
    assert_reads_as(files[0].parent)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
        {"ImageOrientationPatient": [""] * 6},
        {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, "ImagePositionPatient": [0, 0, 0]},
        {"Rows": 5, "Columns": 5, "ImagePositionPatient": None, "ImageOrientationPatient": None},
        {"ImageType": ["DERIVED", "SECONDARY"], "PixelData": bytes(240)},
    ],
)
def test_a_stray_image_is_left_out_and_named(files, tags, caplog):
    for file in files:
        edit(file, ImageType=["ORIGINAL", "PRIMARY", "AXIAL"])
    edit(shutil.copy(files[2], files[0].with_name("0000.dcm")), SOPInstanceUID="1.2.3", **tags)
    assert_reads_as(files[0].parent)
    assert "0000.dcm" in caplog.text


@pytest.mark.parametrize("places", [(0, 1, 2, 3, 5, 7, 9), (0, 2, 4, 5, 6, 8, 10), (0, 1, 2, 3, 4.5, 6, 7.5)])
def test_uneven_slices_lie_at_their_own_positions(files, places, caplog):
    for file, place in zip(files, places, strict=True):
        edit(file, ImagePositionPatient=decimals(GRID.to_world([0, 0, place])))
    volume = read_volume(files[0].parent)
    found = volume.grid.to_index(GRID.to_world([(0, 0, place) for place in places]))
    assert_allclose(found, found.round(), atol=1e-3)
    assert np.array_equal(volume.array[found[:, 2].round().astype(int)], VOLUME.array)
    assert "uneven" in caplog.text


@pytest.mark.parametrize("kept", [-40, 200])
def test_a_damaged_series_costs_only_itself(files, tmp_path, kept, caplog):
    write_volume(Volume(VOLUME.array + 1, GRID), tmp_path / "other", dicom_modality="CT")
    uids = [pydicom.dcmread(file).SeriesInstanceUID for file in (files[0], tmp_path / "other/0001.dcm")]
    cut = tmp_path / "other/0007.dcm"
    cut.write_bytes(cut.read_bytes()[:kept])
    assert_reads_as(tmp_path, series=uids[0])
    assert "0007.dcm is damaged" in caplog.text
    with pytest.raises(ChronoRegError, match=r"0007\.dcm is damaged"):
        read_volume(tmp_path, series=uids[1])


def test_an_enhanced_image_with_shuffled_frames_and_their_own_scaling(files, tmp_path):
    order, first = [3, 0, 6, 1, 5, 2, 4], pydicom.dcmread(files[0])
    slices = [pydicom.dcmread(files[index]) for index in order]
    first.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=index)],
        )
        for index, one in zip(order, slices, strict=True)
    ]
    first.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.pop("ImageOrientationPatient").value)],
            PixelMeasuresSequence=[item(PixelSpacing=first.pop("PixelSpacing").value)],
        )
    ]
    del first.ImagePositionPatient
    first.update({"SOPClassUID": pydicom.uid.EnhancedCTImageStorage, "NumberOfFrames": 7})
    first.PixelData = VOLUME.array[order].tobytes()
    first.save_as(tmp_path / "enhanced.dcm")
    assert_reads_as(tmp_path / "enhanced.dcm", Volume(VOLUME.array + np.arange(7)[:, None, None], GRID))


@pytest.mark.parametrize("fault", [{"quatern_b": 2.0}, {"quatern_c": np.nan}, {"qoffset_x": np.inf}])
def test_a_valid_sform_outweighs_an_invalid_qform(tmp_path, fault, caplog):
    write_volume(VOLUME, path := tmp_path / "image.nii")
    content = path.read_bytes()
    header = nibabel.Nifti1Header(content[:348])
    for key, value in fault.items():
        header[key] = value
    path.write_bytes(header.binaryblock + content[348:])
    assert_reads_as(path)
    assert "qform is not valid" in caplog.text
