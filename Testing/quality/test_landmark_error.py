import numpy as np
import pytest
from scipy import stats

from corelib import ChronoRegError, DisplacementField, Grid, Landmarks
from corelib.geometry.arrays import affine
from corelib.quality.landmark_error import landmark_errors, mean_interval, pair_landmarks

GRID = Grid(shape=(10, 10), spacing_mm=(2, 2))


def test_errors_by_hand_with_a_pair_outside_either_image_left_out():
    fixed, moving = Landmarks([[0, 0], [1, 1], [50, 0], [2, 2]]), Landmarks([[3, 4], [4, 1], [0, 0], [0, -9]])
    pairs = pair_landmarks(fixed, moving, GRID, GRID)
    field = DisplacementField(np.broadcast_to([3, 0], (10, 10, 2)), GRID, initial_matrix=affine(np.eye(2), (0, 4)))
    assert pairs.outside == ("3", "4")
    expected = {"before": 4, "after_init": 4, "mean": 2, "sd": np.sqrt(8), "p95": 3.8, "max": 4}
    assert landmark_errors(field, pairs).summary() == pytest.approx(expected)


def test_equal_labels_pair_by_label_and_others_by_order():
    fixed = Landmarks([[0, 0], [1, 1]], labels="ab")
    assert pair_landmarks(fixed, Landmarks([[5, 5], [6, 6]], labels="ba"), GRID, GRID).moving_mm[0, 0] == 6
    assert pair_landmarks(fixed, Landmarks([[5, 5], [6, 6]], labels="bc"), GRID, GRID).moving_mm[0, 0] == 5


def test_unequal_counts_and_no_pair_inside_are_refused():
    with pytest.raises(ChronoRegError, match="1 fixed landmarks but 2 moving"):
        pair_landmarks(Landmarks([[0, 0]]), Landmarks([[0, 0], [1, 1]]), GRID, GRID)
    with pytest.raises(ChronoRegError, match="No landmark pair"):
        pair_landmarks(Landmarks([[0, 0]]), Landmarks([[99, 0]]), GRID, GRID)


@pytest.mark.parametrize("count", [300, 5000])
def test_the_interval_is_students_for_normal_values(count):
    values = np.random.default_rng(0).normal(3, 1, count)
    assert mean_interval(values) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=0.005)
