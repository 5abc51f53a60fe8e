import numpy as np
import pytest

from corelib import ChronoRegError, Grid, Volume
from corelib.alignment import find_start
from corelib.geometry.arrays import affine, apply_affine
from corelib.preprocessing.intensities import prepared
from Testing.scenes import CENTRE_MM, interior_points, mean_distance, moved, rotation, textured


def start_for(fixed, moving, init):
    return find_start(prepared(fixed, None, "fixed", raw=False), prepared(moving, None, "moving", raw=False), init)


def error_mm(start, truth, grid):
    points = interior_points(grid)
    return mean_distance(apply_affine(start.matrix, points), apply_affine(truth, points))


def test_auto_keeps_positions_that_agree(phantom):
    start = start_for(phantom.exhale, phantom.inhale, "auto")
    assert start.method == "none"
    assert np.array_equal(start.matrix, np.eye(4))


@pytest.mark.parametrize(("degrees", "method"), [((0, 0, 0), "translation"), ((12, -8, 15), "rigid")])
def test_auto_finds_an_image_that_lies_far_away(awkward, degrees, method):
    truth = affine(rotation(*degrees), (400, -30, 900))
    start = start_for(awkward, moved(awkward, truth[:3, :3], truth[:3, 3]), "auto")
    assert start.method == method
    assert error_mm(start, truth, awkward.grid) < 0.3


def test_auto_finds_a_part_that_is_not_central(phantom):
    whole = phantom.inhale
    part = Volume(
        whole.array[4:24, :, 40:], Grid(shape=whole.array[4:24, :, 40:].shape, spacing_mm=whole.grid.spacing_mm)
    )
    truth = affine(np.eye(3), whole.grid.to_world([40, 0, 4]))
    assert error_mm(start_for(part, whole, "auto"), truth, part.grid) < 1


def test_affine_recovers_scale_and_shear_and_rigid_stays_rigid(awkward):
    linear = np.array([[1.08, 0.04, 0], [-0.02, 0.94, 0.05], [0.03, 0, 1.05]])
    truth = affine(linear, CENTRE_MM - linear @ CENTRE_MM + (3, -2, 1))
    fixed = textured(awkward.grid, lambda points: apply_affine(truth, points))
    assert error_mm(start_for(fixed, awkward, "affine"), truth, fixed.grid) < 0.2
    turn = start_for(fixed, awkward, "rigid").matrix[:3, :3]
    np.testing.assert_allclose(turn @ turn.T, np.eye(3), atol=1e-6)


def test_centre_matches_the_centres(awkward):
    start = start_for(awkward, moved(awkward, shift_mm=(5, 6, 700)), "centre")
    np.testing.assert_allclose(start.matrix, affine(np.eye(3), (5, 6, 700)), atol=1e-9)


def test_images_that_do_not_overlap_are_refused_without_a_start(awkward):
    with pytest.raises(ChronoRegError, match=r"do not overlap.*500 mm apart.*auto"):
        start_for(awkward, moved(awkward, shift_mm=(0, 0, 500)), "none")


def test_auto_brings_a_neighbouring_slice_into_the_plane():
    image = textured(Grid(shape=(1, 80, 80), spacing_mm=(1, 1, 1)))
    start = start_for(image, moved(image, shift_mm=(0, 0, 3)), "auto")
    np.testing.assert_allclose(start.matrix, affine(np.eye(3), (0, 0, 3)), atol=0.01)
