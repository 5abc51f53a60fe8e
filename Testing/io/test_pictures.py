"""Photographs, stacks, arrays and radiographs."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

import corelib

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 255, (12, 20, 3), np.uint8)
GREY = COLOUR[..., 0]


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.bmp"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR])
def test_pictures_come_back_exactly(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert np.array_equal(corelib.read_image(tmp_path / name), pixels)


def test_sixteen_bits_floats_palettes_and_stacks(tmp_path):
    for name, pixels in (("a.png", GREY.astype(np.uint16) * 200), ("a.tiff", GREY.astype(np.float32) / 7)):
        Image.fromarray(pixels).save(tmp_path / name)
        assert np.array_equal(corelib.read_image(tmp_path / name), pixels)
    (palette := Image.fromarray(COLOUR).quantize(8)).save(tmp_path / "palette.png")
    assert np.array_equal(
        corelib.read_image(tmp_path / "palette.png"), np.reshape(palette.getpalette(), (-1, 3))[palette]
    )
    first, *others = (Image.fromarray(GREY // k) for k in range(1, 6))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=[*others, first.resize((5, 3))])
    assert np.array_equal(corelib.read_image(tmp_path / "stack.tif"), [GREY // k for k in range(1, 6)])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_colour_keeps_its_low_byte(tmp_path, name):
    pixels = COLOUR.astype(np.uint16) * 13
    sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=True), tmp_path / name)
    assert np.array_equal(corelib.read_image(tmp_path / name), pixels)


def test_a_microscopes_stack_has_its_voxel_size_and_channels_are_no_slices(tmp_path):
    def read(description):
        first, *others = [Image.fromarray(GREY)] * 4
        first.save(tmp_path / "a.tif", save_all=True, append_images=others, description=description, resolution=2)
        return corelib.read_image(tmp_path / "a.tif")

    for text in (
        "channels=1\nunit=micron\nspacing=3",
        'SizeC="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5" PhysicalSizeZ="3"',
    ):
        assert read(text).grid.spacing_mm == pytest.approx([5e-4, 5e-4, 3e-3])
    with pytest.raises(corelib.ChronoRegError, match="mixes them with slices"):
        read('SizeC="2" SizeZ="2"')


def test_a_photograph_is_turned_as_viewers_show_it(tmp_path):
    ramp, exif = np.tile(np.arange(0, 240, 10, np.uint8), (16, 1)), Image.Exif()
    exif[274] = 6
    Image.fromarray(ramp).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert abs(corelib.read_image(tmp_path / "a.jpg") - np.rot90(ramp, -1).astype(int)).max() <= 2


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.npy"])
def test_a_truncated_file_is_refused(tmp_path, name):
    path, pixels = tmp_path / name, np.tile(COLOUR, (8, 8, 1)) ^ RANDOM.integers(0, 9, (96, 160, 3), np.uint8)
    np.save(path, pixels) if name == "a.npy" else Image.fromarray(pixels).save(path)
    assert corelib.read_image(path).shape == pixels.shape
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(corelib.ChronoRegError, match=f"{name}: The file is damaged"):
        corelib.read_image(path)


def test_pickles_and_unknown_formats_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    (tmp_path / "a.txt").write_text("notes")
    for name, message in (("a.npy", "not an array of numbers"), ("a.txt", "PNG, JPEG")):
        with pytest.raises(corelib.ChronoRegError, match=message):
            corelib.read_image(tmp_path / name)


def test_dicom_with_and_without_a_place(tmp_path):
    volume = corelib.Volume(GREY[None], corelib.Grid(shape=(1, 12, 20), spacing_mm=(2, 3, 1), origin_mm=(5, 6, 7)))
    corelib.write_volume(volume, tmp_path / "series", dicom_modality="CT")
    assert corelib.read_image(tmp_path / "series").grid == volume.grid
    dataset = pydicom.dcmread(path := tmp_path / "series/0001.dcm")
    del dataset.ImagePositionPatient, dataset.ImageOrientationPatient
    dataset.save_as(path)
    flat = corelib.read_image(path)
    assert (flat.grid.spacing_mm.tolist(), np.array_equal(flat.array, GREY)) == ([2, 3], True)
    del dataset.RescaleSlope, dataset.RescaleIntercept
    dataset.update({"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0})
    dataset.update({"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0})
    dataset.PixelData = COLOUR.tobytes()
    dataset.save_as(path)
    assert np.array_equal(corelib.read_image(path), COLOUR)
