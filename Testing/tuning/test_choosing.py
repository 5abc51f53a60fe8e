import numpy as np
from numpy.testing import assert_array_equal

from corelib.registration.tuning import choosing

EVERY = np.full(20, True)


def test_cross_fitting_is_leaving_one_out():
    errors, excess = np.random.default_rng(0).random((30, 20)), np.arange(30) % 3
    allowed = errors[excess == 0]
    expected = [3 * np.delete(allowed, point, 1).mean(1).argmin() for point in range(20)]
    assert_array_equal(choosing.cross_fitted(errors, excess, [(EVERY, set(range(30)))]), expected)


def test_where_no_setting_is_better_only_the_seen_error_shows_a_gain():
    tables = np.random.default_rng(0).normal(2, 0.5, (300, 100, 20))
    held_out = [
        errors[choosing.cross_fitted(errors, np.zeros(100), [(EVERY, set(range(100)))]), range(20)] for errors in tables
    ]
    assert tables.mean(axis=2).min(axis=1).mean() < 1.75
    assert abs(np.mean(held_out) - 2) < 0.04


def test_a_trial_that_was_proposed_with_a_points_help_cannot_score_it():
    errors, (first, second) = np.array([[3.0], [2], [1]]).repeat(20, 1), choosing.halves(20, 0)
    choices = choosing.cross_fitted(errors, np.zeros(3), [(first, {0, 1}), (second, {0, 2})])
    assert_array_equal(choices, np.where(first, 1, 2))


def test_a_folding_or_diverged_setting_does_not_win():
    errors = np.array([[3.0], [1], [2], [np.inf]]).repeat(20, 1)
    assert choosing.winner(errors, np.array([0, 1, 0, 0])) == 2
    assert choosing.winner(errors, np.array([4, 9, 5, 0])) == 0


def test_caution_keeps_the_untuned_setting_unless_it_is_clearly_beaten():
    doubtful, slight, clear = 1.8 + np.resize([-1, 1], 20), np.full(20, 1.99), np.full(20, 1.8)
    winners = [
        choosing.winner(np.array([EVERY * 2, row]), np.zeros(2), choosing.Caution())
        for row in (doubtful, slight, clear)
    ]
    assert winners == [0, 0, 1]


def test_a_gain_within_the_keypoints_own_error_does_not_count():
    errors = np.array([[2.0], [1.8]]).repeat(20, 1)
    assert [choosing.winner(errors, np.zeros(2), choosing.Caution(least)) for least in (0.1, 0.3)] == [1, 0]


def test_a_gain_in_the_chest_wall_does_not_pay_for_a_loss_in_the_lungs():
    errors, lungs = np.array([[1, 4], [1.1, 1], [1, 2]]).repeat(20, 1), np.arange(40) < 20
    assert choosing.winner(errors, np.zeros(3), choosing.Caution()) == 1
    assert choosing.winner(errors, np.zeros(3), choosing.Caution(groups=[lungs, ~lungs])) == 2
