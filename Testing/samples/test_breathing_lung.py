import numpy as np

from corelib.samples import breathing_pair
from Testing.scenes import mean_distance


def test_images_landmarks_and_motion_tell_one_story(phantom):
    points = phantom.exhale_points.points_mm
    assert mean_distance(points, phantom.inhale_points.points_mm) > 5
    assert mean_distance(phantom.motion.to_moving(points), phantom.inhale_points.points_mm) < 0.05
    before, after = (
        abs(image.array - phantom.exhale.array)[8:].mean()
        for image in (phantom.inhale, phantom.motion.warp(phantom.inhale))
    )
    assert after < 0.6 * before
    assert phantom.motion.jacobian().array[phantom.exhale_lungs.array > 0].mean() > 1.05


def test_the_seed_decides_everything():
    first, again, other = (breathing_pair(spacing_mm=(9, 9, 9), seed=seed).exhale.array for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
