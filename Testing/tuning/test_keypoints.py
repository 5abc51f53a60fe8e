"""Keypoints, judged by known motion."""

import numpy as np
import pytest

import corelib
from corelib.anatomy.body import find_body
from corelib.geometry.grid import voxel_centres_mm
from corelib.progress import silent
from corelib.registration.pair import ImagePair
from corelib.registration.tuning.keypoints import keypoint_targets
from corelib.registration.tuning.tuning import TuningProblem
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings
from Testing.scenes import textured


def keypoints(fixed, moving, mask=None, lung=None, **settings):
    problem = TuningProblem(RegistrationSettings(**settings), TuningSettings(), ImagePair(fixed, moving, mask, None))
    return keypoint_targets(problem.cases([lung], silent)[0], silent)


def share_in(mask, points_mm):
    return np.mean(mask.array[tuple(np.rint(mask.grid.to_index(points_mm)).astype(int).T[::-1])] > 0)


def test_keypoints_are_right_on_both_sides_of_a_sliding_surface():
    def slid(points):
        return points + np.where(points[..., :1] > 65, [0, 7, 0], 0)

    grid = corelib.Grid(shape=(20, 56, 66), spacing_mm=(2, 2, 2))
    found = keypoints(textured(grid, slid), textured(grid), init="none")
    beyond = found.fixed_mm[:, 0] > 65
    assert min(beyond.sum(), (~beyond).sum()) > 40
    errors_mm = found.errors_mm(slid(found.fixed_mm))
    assert np.median(errors_mm) < grid.spacing_mm.min() / 4
    # None is nearer to the other side's motion than to its own.
    assert errors_mm.max() < 7 / 2


def test_keypoints_leave_the_lungs_unless_there_is_a_mask(phantom):
    images, lungs = (phantom.exhale, phantom.inhale), phantom.exhale_lungs
    assert 0.2 < share_in(lungs, keypoints(*images).fixed_mm) < 0.8
    assert share_in(lungs, keypoints(*images, lungs).fixed_mm) == 1


@pytest.mark.parametrize(("air", "tissue"), [(-1000, 40), (0, 60)])
def test_the_body_holds_its_lungs_but_not_the_couch(air, tissue):
    grid = corelib.Grid(shape=(10, 80, 80), spacing_mm=(3, 3, 3))
    x, y, _ = np.moveaxis(voxel_centres_mm(grid) - grid.centre_mm, -1, 0)
    radius = np.hypot(x, y)
    image = np.where((radius > 50) & (radius < 80) | (abs(y - 100) < 3), tissue, air).astype(np.float32)
    body = find_body(image, grid)
    assert body[radius < 76].all()
    assert not body[radius > 80].any()
