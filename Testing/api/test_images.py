"""Paths, other libraries' images and arrays in place of a Volume, and the way back."""

import logging

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import corelib
from corelib import ChronoRegError, DisplacementField, Grid, Volume, as_volume
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from Testing.scenes import CENTRE_MM, awkward_grid, rotation, swirl, textured
from Testing.test_package import python

RAS = np.diag([-1.0, -1, 1, 1])
OBLIQUE = affine(rotation(10, 20, -30) * (1.5, -2, 3), (40, -7, 90))
VOXELS = np.random.default_rng(0).integers(-900, 900, (5, 6, 7)).astype(np.int16)


def assert_same(first, second):
    assert (first.grid, first.array.dtype) == (second.grid, second.array.dtype)
    np.testing.assert_array_equal(first.array, second.array)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 3]), st.sampled_from(["i2", "u1", "i8", "f4", "f8"]))
def test_each_library_finds_a_voxel_where_we_do_and_gives_it_back(seed, ndim, dtype):
    random = np.random.default_rng(seed)
    turn = Rotation.random(random_state=seed) if ndim == 3 else Rotation.from_euler("z", random.uniform(0, 7))
    grid = Grid(
        shape=random.integers(1, 6, ndim),
        spacing_mm=random.uniform(0.3, 5, ndim),
        origin_mm=random.normal(0, 90, ndim),
        direction=turn.as_matrix()[:ndim, :ndim] * random.choice([-1, 1], ndim),
    )
    volume = Volume(random.uniform(0, 200, grid.shape).astype(dtype), grid)
    index = random.integers(0, grid.shape[::-1]).tolist()
    point, value = grid.to_world(index), volume.array[*index[::-1]]
    itk, nifti = volume.to_simpleitk(), volume.to_nibabel()
    assert (itk[index], nifti.dataobj[*index]) == (value, value)
    assert itk.TransformIndexToPhysicalPoint(index) == pytest.approx(point)
    assert (RAS @ nifti.affine @ [*index, *[0] * (3 - ndim), 1])[:ndim] == pytest.approx(point, abs=1e-3)
    assert_same(as_volume(itk), volume)
    assert_same(as_volume(nifti), volume)


def nifti_of(kind):
    image = nibabel.Nifti1Image(VOXELS.copy(), OBLIQUE)
    if kind == "scaled":
        image.header.set_slope_inter(0.5, -1024)
    elif kind == "qform alone":
        image.set_qform(OBLIQUE, 1)
        image.set_sform(None, 0)
    elif kind == "forms disagree":
        image.set_qform(np.eye(4), 1, update_affine=False)
    elif kind in ("meter", "micron"):
        image.header.set_xyzt_units(kind)
    elif kind == "affine changed":
        image.affine[:3, 3] += 25
    others = {
        "no forms": lambda: nibabel.Nifti1Image(VOXELS, None),
        "one time point": lambda: nibabel.Nifti1Image(VOXELS[..., None], OBLIQUE),
        "2D": lambda: nibabel.Nifti1Image(VOXELS[0], np.diag([2.0, -3, 1, 1])),
        "NaN": lambda: nibabel.Nifti1Image(np.where(VOXELS > 0, VOXELS, np.nan), OBLIQUE),
        "NIfTI-2": lambda: nibabel.Nifti2Image(VOXELS, OBLIQUE),
        "sliced": lambda: image.slicer[1:, ::-1, ::2],
        "reoriented": lambda: nibabel.as_closest_canonical(image),
    }
    return others[kind]() if kind in others else image


@pytest.mark.parametrize(
    "kind",
    [
        *("plain", "scaled", "qform alone", "forms disagree", "meter", "micron", "affine changed", "no forms"),
        *("one time point", "2D", "NaN", "NIfTI-2", "sliced", "reoriented"),
    ],
)
def test_a_nibabel_image_is_what_its_file_is_with_the_same_warnings(kind, tmp_path, caplog):
    image = nifti_of(kind)
    header = image.header.binaryblock
    taken, warned = as_volume(image), len(caplog.records)
    assert image.header.binaryblock == header
    image.to_filename(path := tmp_path / "a.nii.gz")
    assert_same(taken, corelib.read_volume(path))
    assert len(caplog.records) == 2 * warned == 2 * (kind in ("forms disagree", "no forms"))
    assert_same(taken, as_volume(nibabel.load(path)))


def test_both_libraries_and_our_reader_agree_on_a_file(tmp_path):
    nifti_of("scaled").to_filename(path := tmp_path / "a.nii")
    ours = as_volume(path)
    np.testing.assert_array_equal(ours.array, VOXELS.T / 2 - 1024)
    assert ours.grid.index_to_world == pytest.approx(RAS @ OBLIQUE, abs=1e-5)
    assert_same(as_volume(sitk.ReadImage(path)), ours)
    assert as_volume(nibabel.MGHImage(VOXELS, OBLIQUE)).grid == ours.grid


def test_a_volume_shares_no_memory_with_the_images_that_it_came_from_or_went_to():
    itk, nifti = sitk.GetImageFromArray(VOXELS), nibabel.Nifti1Image(VOXELS.T.copy(), RAS)
    volumes = as_volume(itk), as_volume(nifti)
    itk[0, 0, 0] = nifti.dataobj[0, 0, 0] = volumes[0].to_nibabel().dataobj[0, 0, 0] = 5000
    assert [volume.array[0, 0, 0] for volume in volumes] == [VOXELS[0, 0, 0]] * 2


def test_what_is_not_one_grey_image_is_refused_by_the_name_of_its_argument(awkward, tmp_path):
    nibabel.Nifti1Image(VOXELS, OBLIQUE).to_filename(cut := tmp_path / "cut.nii")
    cut.write_bytes(cut.read_bytes()[:-50])
    for image, cause in [
        (sitk.Image([4, 4, 4], sitk.sitkVectorFloat32, 3), "several values per voxel"),
        (sitk.Image([4, 4, 4, 2], sitk.sitkInt16), r"4 dimensions.*image\[:, :, :, 0\]"),
        (sitk.Image([4, 4, 4], sitk.sitkComplexFloat32), "real numbers"),
        (nibabel.Nifti1Image(np.ones((4, 4, 4, 2)), RAS), "4 dimensions.*slicer"),
        (nibabel.Nifti1Image(np.ones((4, 4, 4, 1, 3)), RAS), "5 dimensions"),
        (nibabel.AnalyzeImage(VOXELS, RAS), "orientation is unknown"),
        (nibabel.load(cut), "truncated"),
    ]:
        with pytest.raises(ChronoRegError, match=f"^moving_mask: .*{cause}"):
            corelib.register(awkward, awkward, moving_mask=image)


def test_an_rtdose_is_in_gy_by_its_path_and_refused_where_simpleitk_left_it_unscaled(data):
    import pydicom

    dataset = pydicom.dcmread(path := data / "dicom/rtdose-feet-first.dcm", force=True)
    in_gy = dataset.pixel_array.max() * float(dataset.DoseGridScaling)
    assert as_volume(path).array.max() == pytest.approx(in_gy)
    unscaled = sitk.GetImageFromArray(dataset.pixel_array)
    unscaled.SetMetaData("3004|000e", str(dataset.DoseGridScaling))
    with pytest.raises(ChronoRegError, match="read_dose"):
        as_volume(unscaled)


def test_an_array_or_tensor_takes_its_spacing_as_x_y_z():
    torch = pytest.importorskip("torch")
    wanted = Volume(VOXELS.astype(np.float32), Grid(shape=(5, 6, 7), spacing_mm=(1, 2, 3), origin_mm=(4, 5, 6)))
    tensor = torch.tensor(wanted.array, requires_grad=True)
    for array in (wanted.array, tensor, tensor[None, None]):
        assert_same(as_volume(array, spacing_mm=(1, 2, 3), origin_mm=(4, 5, 6)), wanted)
    assert_same(Volume(tensor, wanted.to_simpleitk()), wanted)
    assert as_volume(tensor[0].bfloat16(), spacing_mm=2).grid == Grid(shape=(6, 7), spacing_mm=(2, 2))
    for image, options, cause in [
        (tensor, {}, "no voxel size.*spacing_mm="),
        (tensor, {"spacing_mm": (1, 2)}, "shape"),
        (tensor.expand(2, -1, -1, -1), {"spacing_mm": 1}, "Give one image"),
        (wanted.to_nibabel(), {"spacing_mm": 1}, "has its own"),
    ]:
        with pytest.raises(ChronoRegError, match=cause):
            as_volume(image, **options)
    # nibabel's arrays are x, y, z, which a cube would not betray.
    with pytest.raises(ChronoRegError, match="grid must be"):
        Volume(wanted.array, wanted.to_nibabel())


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("has_start", [False, True])
def test_simpleitk_resamples_and_maps_points_through_a_field_as_we_do(ndim, has_start):
    flat = centred_grid(CENTRE_MM[:2], np.array([80, 90.0]), np.array([1.7, 2.1]), rotation(0, 0, 25)[:2, :2] * (1, -1))
    grid = awkward_grid() if ndim == 3 else flat
    turn, centre = rotation(0, 0, 6)[:ndim, :ndim], CENTRE_MM[:ndim]
    start = affine(turn, centre + 3 - turn @ centre) if has_start else np.eye(ndim + 1)
    points = voxel_centres_mm(grid)
    field = DisplacementField(apply_affine(start, swirl(points)) - points, grid, initial_matrix=start)
    moving = textured(centred_grid(centre, np.full(ndim, 180.0), np.full(ndim, 4.0), np.eye(ndim)))
    transform, warped = field.to_simpleitk_transform(), field.warp(moving.to_simpleitk())
    theirs = sitk.Resample(moving.to_simpleitk(), warped.to_simpleitk(), transform)
    np.testing.assert_allclose(sitk.GetArrayFromImage(theirs), warped.array, atol=0.02)
    probes = np.array([centre + 1, centre + 500])
    np.testing.assert_allclose([*map(transform.TransformPoint, probes.tolist())], field.to_moving(probes), atol=1e-3)
    for given_back in (field.to_simpleitk(), sitk.DisplacementFieldTransform(field.to_simpleitk())):
        unmoved = corelib.compose(given_back, sitk.Transform(ndim, sitk.sitkIdentity))
        np.testing.assert_allclose(unmoved.vectors_mm, field.vectors_mm, atol=1e-4)
    assert field.inverse(moving.to_nibabel()).grid == moving.grid


def test_every_form_of_the_images_gives_the_same_registration_and_assessment(tmp_path):
    grid = centred_grid(CENTRE_MM, np.full(3, 80.0), np.array([4, 4, 5.0]), np.diag([1.0, -1, 1]))
    fixed, moving = textured(grid, swirl), textured(grid)
    mask = Volume(np.linalg.norm(voxel_centres_mm(grid) - CENTRE_MM, axis=-1) < 30, grid)

    def saved(volume):
        corelib.write_volume(volume.to_nibabel(), path := tmp_path / f"{id(volume)}.nrrd")
        return str(path)

    found = []
    for form in (lambda volume: volume, saved, Volume.to_simpleitk, Volume.to_nibabel):
        result = corelib.register(form(fixed), form(moving), fixed_mask=form(mask), init="none", preset="fast")
        labels = {"fixed_structures": form(mask), "moving_structures": form(mask)}
        judged = corelib.assess(form(fixed), form(moving), result, **labels, consistency=False, uncertainty=False)
        found.append((result.field.warp(form(moving)).array.tobytes(), judged.quality["checks"]["dice"]["after"]))
    assert found == [found[0]] * 4
    assert 0.7 < found[0][1] < 1


def test_a_start_may_be_a_simpleitk_transform_its_file_or_a_rigid_result(awkward, tmp_path):
    sitk.WriteTransform(shift := sitk.TranslationTransform(3, (1, -2, 1.5)), path := tmp_path / "start.tfm")
    field = corelib.read_field(path, grid=awkward.to_nibabel())
    field = DisplacementField(field.vectors_mm, awkward, initial_matrix=affine(np.eye(3), (1, -2, 1.5)))
    rigid = corelib.Registration(field=field, params={}, init="none", device="cpu", seconds=0, transform="rigid")
    for start in (shift, path, rigid):
        matrix = corelib.register(awkward, awkward, init=start, preset="fast").field.initial_matrix
        assert matrix[:3, 3] == pytest.approx((1, -2, 1.5), abs=1e-4)


def test_cohort_rows_and_comparisons_take_paths_and_foreign_images(trained_tumours, tmp_path, caplog):
    import torch

    from corelib import longitudinal
    from corelib.preprocessing.cohort import loaded

    caplog.set_level(logging.ERROR)
    images = [as_volume(row.image()) for row in corelib.read_visits(trained_tumours.parent / "cohort.csv")[:2]]
    corelib.write_volume(images[0], path := tmp_path / "a.nrrd")
    for form in (path, images[0].to_simpleitk(), images[0].to_nibabel, lambda: str(path)):
        assert_same(loaded(corelib.CohortRow(subject="a", image=form).image), images[0])
    model = longitudinal.load(trained_tumours)

    def scores(*given):
        return longitudinal.compare(model, given, map="paper", device="cpu").scores

    assert scores(path, images[1].to_nibabel()) == pytest.approx(scores(*images), abs=1e-5)
    assert scores(*(torch.tensor(one.array) for one in images)) == scores(*(one.array for one in images))


@pytest.mark.parametrize(("method", "absent"), [("to_nibabel", "SimpleITK"), ("to_simpleitk", "nibabel")])
def test_one_librarys_images_need_no_other(method, absent):
    code = f"""
import corelib, numpy as np
volume = corelib.as_volume(np.ones((4, 4, 4)), spacing_mm=2)
print(corelib.as_volume(volume.{method}()).grid == volume.grid)
"""
    assert python(code, blocked=(absent, "pydicom", "torch")).stdout == "True\n"
