import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib import Volume
from corelib.geometry.grid import voxel_centres_mm
from corelib.preprocessing.cone_beam import within_field_of_view
from corelib.preprocessing.field_of_view import field_of_view
from corelib.preprocessing.intensities import prepared
from Testing.cbct import simulated_cbct
from Testing.scenes import stored_otherwise


def coarse_cbct(phantom, **options):
    return simulated_cbct(phantom.inhale, spacing_mm=(2, 2, 3), **options)


def assert_is_all_but_the_rim(found, inside):
    assert not (found & ~inside).any()
    assert found[ndimage.binary_erosion(inside, np.ones((3, 9, 9)), border_value=1)].all()


@pytest.mark.parametrize("fill", [-1000, -1024, -3024, 0])
def test_the_wall_and_the_cone_ends_are_found_whatever_fills_the_rest(phantom, fill):
    cbct = coarse_cbct(phantom, fill=fill)
    assert cbct.inside[1].sum() < 0.5 * cbct.inside[30].sum()
    assert_is_all_but_the_rim(field_of_view(cbct.volume), cbct.inside)


def test_clipped_air_within_the_field_of_view_is_kept(phantom):
    cbct = coarse_cbct(phantom, isocentre_mm=(0, -40, 0))
    air = (cbct.volume.array < -700) & (np.arange(130) < 65)[:, None]
    clipped = Volume(np.where(air, -1000, cbct.volume.array), cbct.volume.grid)
    assert (clipped.array[30, 5:25] == -1000).all()
    assert_is_all_but_the_rim(field_of_view(clipped)[8:-8], cbct.inside[8:-8])


def test_a_cropped_cbct_may_be_stored_along_any_axis(phantom):
    cbct = coarse_cbct(phantom)
    grid = corelib.Grid(shape=(60, 110, 120), spacing_mm=(2, 2, 3))
    volume, inside = (
        stored_otherwise(Volume(array[:, 20:, :120], grid), (2, 0, 1), (True, False, True))
        for array in (cbct.volume.array, cbct.inside)
    )
    found = field_of_view(volume)
    assert not (found & (inside.array == 0)).any()
    assert found.sum() > 0.85 * inside.array.sum()


def test_an_outline_in_a_constant_background_is_no_field_of_view(phantom):
    ct = phantom.inhale
    ball = np.linalg.norm(voxel_centres_mm(ct.grid), axis=-1) < 100
    assert field_of_view(ct) is None
    assert field_of_view(Volume(np.maximum(ct.array, -900), ct.grid)) is None
    assert field_of_view(Volume(np.where(ball, ct.array, -1000), ct.grid)) is None
    assert field_of_view(Volume(np.zeros(ct.grid.shape), ct.grid)) is None


def test_the_real_cbct_keeps_its_air_and_loses_its_empty_ends(data):
    cbct = corelib.read_volume(data / "multimodal/pancreas/cbct02.nii.gz")
    found, tissue = field_of_view(cbct), cbct.array > -900
    assert not found[[0, 1, -2, -1]].any()
    assert (found & tissue).sum() > 0.88 * tissue.sum()
    # Behind the patient the wall cuts tissue; in front, it lies in air.
    assert tissue[4:-4, 150:][found[4:-4, 150:]].mean() > 0.995
    assert (cbct.array[32, :30][found[32, :30]] == -1000).sum() > 500


@pytest.mark.parametrize(
    "name",
    [
        "lung/followup-pair/baseline.mha",
        "lung/followup-pair/followup.mha",
        "lung/breathing-pair/exhale.nrrd",
        "multimodal/brain/fixed_t1w.nii.gz",
        "multimodal/brain/moving_t2w.nrrd",
        "multimodal/pancreas/planning_ct.nii.gz",
    ],
)
def test_other_real_scans_have_none(data, name):
    assert field_of_view(corelib.read_volume(data / name)) is None


@pytest.mark.parametrize(("diameter_mm", "is_cone_beam"), [(250, True), (300, False)])
def test_a_plain_cylinder_is_a_cbcts_only_if_it_is_narrow(diameter_mm, is_cone_beam):
    grid = corelib.Grid(shape=(12, 160, 160), spacing_mm=(2, 2, 3))
    radii = np.linalg.norm((voxel_centres_mm(grid) - grid.centre_mm)[..., :2], axis=-1)
    volume = Volume(np.where(radii < diameter_mm / 2, radii, -1024), grid)
    image = within_field_of_view(prepared(volume, None, "fixed", raw=False), volume)
    assert field_of_view(volume) is not None
    assert (image.is_cone_beam, image.known is not None) == (is_cone_beam, is_cone_beam)
