"""What the pictures show, read from their pixels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import corelib
from corelib.quality.landmark_error import LandmarkErrors
from corelib.registration.qa.measuring import Previews
from corelib.reports.canvas import round_values
from corelib.reports.landmark_chart import landmark_chart
from corelib.reports.planes import planes_through, sample
from corelib.reports.registration_pictures import field_picture, jacobian_picture

GRID = corelib.Grid(shape=(1, 100, 100), spacing_mm=(1, 1, 1))
PLANES = planes_through(GRID, GRID.centre_mm)


@pytest.mark.parametrize("order", [0, 1])
def test_slices_are_scipys(awkward, order):
    for plane in planes_through(awkward.grid, awkward.grid.centre_mm):
        points = plane.points_mm + (7.01, -3.02, 5.03)
        indices = np.moveaxis(awkward.grid.to_index(points), -1, 0)[::-1]
        expected = ndimage.map_coordinates(awkward.array, indices, order=order, mode="nearest")
        assert_allclose(sample(awkward.array, awkward.grid, points, order=order), expected, atol=0.02)


@pytest.mark.parametrize(("shift_mm", "axis"), [((4, 0, 0), 1), ((0, 4, 0), 0)])
def test_an_arrow_is_to_scale_and_has_its_head_at_the_far_end(shift_mm, axis):
    moved = PLANES[0].points_mm.copy()
    moved[147, 147] += 5 * np.array(shift_mm)
    pixels = np.array(field_picture(PLANES, [moved], np.eye(4)))[35:445, 295:705]
    marks = ndimage.label(pixels.min(axis=-1) > 110, np.ones((3, 3)))[0]
    ink = np.argwhere(marks == np.bincount(marks[marks > 0]).argmax())
    along = ink[:, axis]
    # 100 mm are 420 pixels.
    assert (along.min() + 5, np.ptp(along)) == pytest.approx((147.5 * 1.4, 20 * 4.2), abs=5)
    assert np.ptp(ink[along > along.max() - 7, 1 - axis]) > np.ptp(ink[along < along.min() + 7, 1 - axis])


def test_shrinking_is_blue_growth_red_and_one_folded_voxel_is_seen():
    values = np.where(np.indices(GRID.shape)[2] < 50, 0.6, 1.7)
    values[0, 80, 25] = -0.1
    anatomy = np.zeros(GRID.shape, np.float32)
    previews = Previews(GRID, anatomy, anatomy, anatomy, anatomy == 0, corelib.Volume(anatomy, GRID))
    pixels = np.array(jacobian_picture(PLANES, corelib.Volume(values, GRID), previews))
    assert [pixels[100, column].argmax() for column in (350, 650)] == [2, 0]
    assert_allclose(np.argwhere((pixels == (0, 255, 0)).all(axis=-1)).mean(axis=0), (30 + 338, 290 + 107), atol=2)


def test_a_landmark_is_drawn_at_its_errors():
    errors = LandmarkErrors(None, *np.array([[9, 9], [10, 2.5], [0.5, 2]]))
    is_blue = (abs(np.array(landmark_chart(errors, with_start=True))[:, 630:] - np.array([31, 119, 180])) < 9).all(-1)
    centres = ndimage.center_of_mass(is_blue, ndimage.label(is_blue)[0], [1, 2])
    assert_allclose(centres, [(12 + 235 * (1 - y / 2.1), 450 * x / 10.5) for x, y in ((2.5, 2), (10, 0.5))], atol=1.5)


def test_ticks_are_round_and_within_the_range():
    assert round_values(-7, 23) == [-5, 0, 5, 10, 15, 20]
    assert round_values(0, 0.105) == pytest.approx([0, 0.02, 0.04, 0.06, 0.08, 0.1])
