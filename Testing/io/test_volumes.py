import gzip
import os
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import corelib
from corelib import ChronoRegError, Grid, Volume, read_volume, write_volume
from corelib.geometry.grid import grid_record
from corelib.io.images.itk_images import grid_of, to_itk
from Testing.scenes import rotation, textured

SUFFIXES = [".nrrd", ".mha", ".nii", ".nii.gz"]
FLAT = Grid(shape=(9, 14), spacing_mm=(0.7, 1.9), origin_mm=(4, -6), direction=rotation(0, 0, 25)[:2, :2])


@pytest.fixture(params=["3D", "2D"])
def volume(request, awkward):
    return awkward if request.param == "3D" else textured(FLAT)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_simpleitk_reads_what_we_write(tmp_path, volume, suffix):
    write_volume(volume, tmp_path / f"ä b{suffix}")
    # On Windows, SimpleITK by itself opens only plain names.
    image = sitk.ReadImage(str((tmp_path / f"ä b{suffix}").rename(tmp_path / f"a{suffix}")))
    assert grid_of(image) == volume.grid
    assert np.array_equal(sitk.GetArrayFromImage(image), volume.array)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".nhdr", ".mhd", ".hdr"])
def test_we_read_what_simpleitk_writes(tmp_path, volume, suffix, compress):
    sitk.WriteImage(to_itk(volume.array, volume.grid), str(tmp_path / f"x{suffix}"), compress)
    read = read_volume(tmp_path / f"x{suffix}")
    assert read.grid == volume.grid
    assert np.array_equal(read.array, volume.array)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".NRRD", ".MHA", ".NII.GZ"])
@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "i8", "f8", "?"])
def test_types_and_capitals_survive(tmp_path, suffix, dtype):
    volume = Volume((np.arange(126).reshape(9, 14) % 5).astype(dtype), FLAT)
    write_volume(volume, tmp_path / f"x{suffix}")
    read = read_volume(tmp_path / f"x{suffix}")
    assert read.array.dtype == volume.array.dtype
    assert np.array_equal(read.array, volume.array)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nan_and_shear_survive(tmp_path, suffix, caplog):
    grid = Grid(shape=(3, 4, 5), spacing_mm=(1, 2, 3), direction=[[1, 0, 0], [0, 1, 0.6], [0, 0, 0.8]])
    write_volume(Volume(np.full(grid.shape, np.nan), grid), tmp_path / f"x{suffix}")
    read = read_volume(tmp_path / f"x{suffix}")
    assert np.isnan(read.array).all()
    assert read.grid == grid
    assert "sheared" in caplog.text


@pytest.mark.parametrize("kept", [0, 0.0005, 0.5, 0.99999])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".nhdr", ".mhd"])
def test_a_truncated_file_is_refused(tmp_path, awkward, suffix, compress, kept):
    sitk.WriteImage(to_itk(awkward.array, awkward.grid), str(tmp_path / f"x{suffix}"), compress)
    data = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    os.truncate(data, int(kept * data.stat().st_size))
    with pytest.raises(ChronoRegError, match=rf"x\{suffix}: The file is damaged"):
        read_volume(tmp_path / f"x{suffix}")


@pytest.mark.parametrize("place", [0.02, 0.5, 0.98])
@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii.gz"])
def test_one_wrong_byte_in_compressed_data_is_noticed(tmp_path, awkward, suffix, place):
    path = tmp_path / f"x{suffix}"
    sitk.WriteImage(to_itk(awkward.array, awkward.grid), str(path), True)
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(ChronoRegError, match="damaged"):
        read_volume(path)


def test_a_missing_data_file_is_named(tmp_path, awkward):
    sitk.WriteImage(to_itk(awkward.array, awkward.grid), str(tmp_path / "x.mhd"))
    (tmp_path / "x.raw").unlink()
    with pytest.raises(ChronoRegError, match=r"x\.raw, is missing"):
        read_volume(tmp_path / "x.mhd")


def test_gzip_in_several_members_is_read_and_a_neighbouring_nii_is_not(tmp_path, awkward):
    write_volume(awkward, tmp_path / "x.nii")
    content = (tmp_path / "x.nii").read_bytes()
    (tmp_path / "x.nii.gz").write_bytes(gzip.compress(content[:9000]) + gzip.compress(content[9000:]))
    write_volume(Volume(-awkward.array, awkward.grid), tmp_path / "x.nii")
    assert np.array_equal(read_volume(tmp_path / "x.nii.gz").array, awkward.array)


def test_nifti_scaling_units_and_a_single_time_point(tmp_path):
    image = nibabel.Nifti1Image(np.ones((4, 5, 6, 1), np.int16), np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_slope_inter(2, -1024)
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "x.nii")
    volume = read_volume(tmp_path / "x.nii")
    assert (volume.array == -1022).all()
    assert_allclose(volume.grid.to_world([1, 1, 1]), [-1, -2, 3], atol=1e-6)


def test_the_sform_wins_over_the_qform_with_a_warning(tmp_path, caplog):
    image = nibabel.Nifti1Image(np.ones((4, 5, 6), np.int16), np.eye(4))
    image.set_qform(nibabel.affines.from_matvec(np.eye(3), (20, 0, 0)), "scanner")
    image.set_sform(np.eye(4), "aligned")
    image.to_filename(tmp_path / "x.nii")
    assert_allclose(read_volume(tmp_path / "x.nii").grid.origin_mm, 0)
    assert "disagree by up to 20.0 mm" in caplog.text


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("is_vector", [False, True])
def test_time_series_and_vectors_are_refused(tmp_path, suffix, is_vector):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((4, 4, 4, 3), np.float32), is_vector), str(tmp_path / f"x{suffix}"))
    with pytest.raises(ChronoRegError, match=r"Save one .* image per file"):
        read_volume(tmp_path / f"x{suffix}")


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "x.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2000 2000 2000\nencoding: raw\n\n")
    with pytest.raises(ChronoRegError, match=r"limit of 2\^30"):
        read_volume(tmp_path / "x.nrrd")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux allows such a name.")
def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    path = tmp_path / os.fsdecode(b"\xe4.nrrd")
    path.touch()
    with pytest.raises(ChronoRegError, match="UTF-8"):
        read_volume(path)


def test_unknown_formats_and_missing_files(tmp_path, awkward):
    (tmp_path / "notes.doc").write_text("hello")
    for name, cause in (("notes.doc", "format is unknown"), ("none.nrrd", "no such file"), (".", "no DICOM images")):
        with pytest.raises(ChronoRegError, match=cause):
            read_volume(tmp_path / name)
    with pytest.raises(ChronoRegError, match="End the name"):
        write_volume(awkward, tmp_path / "notes.doc")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["hello"]


def test_dirlab_files_are_known_by_name_and_others_need_a_grid(tmp_path):
    voxels = (np.arange(94 * 256 * 256) % 3001).astype("<i2").reshape(94, 256, 256)
    voxels.tofile(tmp_path / "case1_T00_s.img")
    volume = read_volume(tmp_path / "case1_T00_s.img")
    assert np.array_equal(volume.array, voxels)
    assert_allclose(volume.grid.spacing_mm, (0.97, 0.97, 2.5))
    for name, cause in (("mine.img", "--raw-size"), ("case10_T00.img", "512 x 512 x 120")):
        write_volume(volume, tmp_path / name)
        with pytest.raises(ChronoRegError, match=cause):
            read_volume(tmp_path / name)
        assert np.array_equal(read_volume(tmp_path / name, raw_grid=volume.grid).array, voxels)


@pytest.mark.parametrize(
    "name",
    [
        "brain/ixi-unaligned/IXI385.nii.gz",
        "brain/hippocampus/images/hippocampus_190.nii.gz",
        "longitudinal/ms-flair/patient03/study2_FLAIR.nii.gz",
        "longitudinal/oasis2/images/OAS2_0045_MR2_axl.nii.gz",
    ],
)
def test_real_nifti_files_agree_with_simpleitk(data, name):
    ours, theirs = read_volume(data / name), sitk.ReadImage(str(data / name))
    assert ours.grid == grid_of(theirs)
    assert np.array_equal(ours.array, sitk.GetArrayFromImage(theirs))


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("x.mha", b"DimSize = 47", b"DimSize = 46", "header describes"),
        ("x.mha", b"MET_FLOAT", b"MET_SHORT", "header describes"),
        ("x.nrrd", b"encoding:", b'space units: "cm" "cm" "cm"\nencoding:', "in cm"),
        ("x.nii", np.float32(352).tobytes(), np.float32(0).tobytes(), "damaged"),
        ("x.nii", np.float32(352).tobytes(), np.float32("nan").tobytes(), "damaged"),
        ("x.nii", np.int16([3, 47]).tobytes(), np.int16([3, -47]).tobytes(), "damaged"),
    ],
)
def test_a_header_that_misdescribes_its_voxels_is_refused(tmp_path, awkward, name, old, new, cause):
    write_volume(awkward, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new, 1))
    with pytest.raises(ChronoRegError, match=cause):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5)])
def test_simpleitk_reads_our_nrrd_and_we_its_compressed_one(tmp_path, awkward, dtype, shape):
    grid = (
        Grid(shape=shape, spacing_mm=(0.1, 1 / 3))
        if len(shape) == 2
        else Grid(**grid_record(awkward.grid) | {"shape": shape})
    )
    voxels = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    write_volume(Volume(voxels, grid), path := tmp_path / "x.nrrd")
    image = sitk.ReadImage(str(path))
    sitk.WriteImage(image, str(path), True)
    for found, its_grid in ((sitk.GetArrayFromImage(image), grid_of(image)), vars(read_volume(path)).values()):
        assert (found.dtype, found.tolist(), its_grid) == (voxels.dtype, voxels.tolist(), grid)


def test_compressed_big_endian_nrrd(tmp_path):
    header = b"NRRD0004\ntype: short\ndimension: 2\nsizes: 2 2\nspacings: 1 1\nendian: big\nencoding: gzip\n\n"
    (tmp_path / "x.nrrd").write_bytes(header + gzip.compress(np.array([1, 2, 3, -1000], ">i2").tobytes()))
    assert read_volume(tmp_path / "x.nrrd").array.tolist() == [[1, 2], [3, -1000]]


@pytest.mark.parametrize("folder", ["José", "患者 Ж"])
@pytest.mark.parametrize("name", ["é.nrrd", "é.mha", "é.nii.gz", "dicom", "field é.h5", "field é.nrrd", "field é.mha"])
def test_any_letters_in_a_path(tmp_path, awkward, folder, name):
    path, volume = tmp_path / folder / name, Volume(awkward.array.round(), awkward.grid)
    if name.startswith("field"):
        field = corelib.DisplacementField(np.stack([volume.array] * 3, -1), volume.grid)
        corelib.write_field(field, path)
        assert np.array_equal(corelib.read_field(path).vectors_mm, field.vectors_mm)
    else:
        write_volume(volume, path, dicom_modality="CT" if name == "dicom" else None)
        assert read_volume(path).array.sum(dtype=float) == volume.array.sum(dtype=float)
    assert [own.name for own in path.parent.iterdir()] == [name]
