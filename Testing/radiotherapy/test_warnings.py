"""A wrong result says so, wherever it is used."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.preprocessing.intensities import intensity_window
from Testing.radiotherapy.drawn import imported
from Testing.radiotherapy.tools import UNCHECKED, ball, chronoreg, record, save_series

pytestmark = pytest.mark.unreported


def test_a_poor_match_fails_a_check_and_is_repeated_by_apply(study):
    output = imported(lambda points: points + (60, 50, 40), study.exhale, study.inhale, judged=True)
    assert ("match poorly" in output, "failed: none" in output) == (True, False)
    assert record(Path("run"))["quality"]["checks"]["match"]["status"] == "failed"
    assert "match poorly" in chronoreg("apply", "run", study.dose, "--out", "dose.nrrd")


def test_accumulate_repeats_a_phases_poor_match(phantom, study):
    shutil.copytree(study.ct, "ct")
    shutil.rmtree("ct/b")
    upended = corelib.Volume(np.roll(phantom.exhale.array[::-1], 25, axis=2), phantom.exhale.grid)
    save_series(upended, Path("ct/b"), SeriesDescription="Thorax 2.0 B30f 60.0%")
    assert "match poorly" in chronoreg("phases", "ct", "--reference", "30", *UNCHECKED, "--out", "study")
    assert "match poorly" in chronoreg("accumulate", "study", study.dose, "--out", "run")
    assert any("match poorly" in warning for warning in record(Path("run"))["warnings"])


def test_masks_that_do_not_meet_fail_a_check(phantom, study):
    grid = phantom.exhale.grid
    for name, x in (("left", 70), ("right", -70)):
        corelib.write_volume(corelib.Volume(ball(grid, (x, 0, 0), 40).astype(np.uint8), grid), f"{name}.nrrd")
    masks = "--fixed-mask", "left.nrrd", "--moving-mask", "right.nrrd"
    chronoreg("register", study.exhale, study.inhale, *masks, "--init", "none", *UNCHECKED, "--out", "run")
    assert record(Path("run"))["quality"]["checks"]["mask_overlap"]["status"] == "failed"


def padded(volume):
    outside = np.linalg.norm(voxel_centres_mm(volume.grid)[..., :2] / (170, 130), axis=-1) > 1
    return np.where(outside, 63536, volume.array + 1024).astype(np.uint16)


def with_metal(volume):
    return np.where(ball(volume.grid, (0, 95, -90), 42), 30000, volume.array).astype(np.int16)


@pytest.mark.parametrize("spoil", [padded, with_metal])
def test_padding_and_metal_do_not_set_the_window(phantom, spoil):
    def error(fixed, moving):
        moved = corelib.register(fixed, moving).field.to_moving(phantom.exhale_points.points_mm)
        return np.linalg.norm(moved - phantom.inhale_points.points_mm, axis=1).mean()

    clean = phantom.exhale, phantom.inhale
    assert error(*(corelib.Volume(spoil(scan), scan.grid) for scan in clean)) < error(*clean) + 0.08


@pytest.mark.parametrize(("air", "padding", "offset"), [(-1000, -2000, 0), (-1000, 62512, 1024), (None, None, 0)])
def test_blurred_metal_beside_padding_or_without_air(air, padding, offset):
    grid = corelib.Grid(shape=(60, 80, 80), spacing_mm=(1, 1, 1), origin_mm=(-40, -40, 0))
    radii, noise = np.hypot(*voxel_centres_mm(grid).T[:2]).T, np.random.default_rng(0).normal(size=grid.shape)
    voxels = 40 + 5000 * ndimage.gaussian_filter(noise, 4) + ndimage.gaussian_filter(20000.0 * (radii < 7), 1)
    voxels = voxels if air is None else np.select([radii > 40, radii > 30], [padding, air], voxels)
    window = intensity_window(corelib.Volume(voxels + offset, grid), "fixed")
    assert (-1010 < window.low - offset < 0, 200 < window.high - offset < 3000) == (True, True)
