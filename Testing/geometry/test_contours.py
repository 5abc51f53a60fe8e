import numpy as np
import pytest
from matplotlib.path import Path

from corelib.geometry.contours import filled, traced


def star(random, radii):
    angles = np.sort(random.uniform(0, 2 * np.pi, 25))
    return (20, 17) + random.uniform(*radii, (25, 1)) * np.transpose([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize("seed", range(5))
def test_coverage_is_that_of_many_points_tested_by_matplotlib(seed):
    random = np.random.default_rng(seed)
    contours = [star(random, (12, 24)), star(random, (3, 7))[:: (-1) ** seed]]
    points = (np.indices((350, 400))[::-1].reshape(2, -1).T + 0.5) / 10 - 0.5
    outer, hole = (Path(contour).contains_points(points) for contour in contours)
    found = filled(contours, (35, 40))
    assert abs(found - (outer ^ hole).reshape(35, 10, 40, 10).mean(axis=(1, 3))).max() < 0.2
    assert found.sum() == pytest.approx((outer ^ hole).sum() / 100, rel=0.005)


def test_traced_contours_enclose_the_centres_of_any_mask():
    mask = np.random.default_rng(0).random((20, 30)) > 0.5
    centres = np.indices(mask.shape)[::-1].reshape(2, -1).T
    enclosing = sum(Path(line).contains_points(centres).astype(int) for line in traced(mask.astype(np.float32)))
    assert np.array_equal(enclosing % 2, mask.ravel())
