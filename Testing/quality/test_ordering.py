"""The figures of an evaluation, against plain second implementations."""

import itertools

import numpy as np
import pytest
from scipy import stats

from corelib.quality.ordering import doubts, evaluate_order


def cohort(seed, count=30, noise=1.0):
    random = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(count), random.integers(2, 6, count)).astype(str)
    truth = random.integers(0, 6, len(subjects)).astype(float)
    return subjects, truth, (truth + random.normal(0, noise, len(truth))).round(), random.normal(size=len(truth))


def evaluated(subjects, truth, scores, brightness, **rivals):
    return evaluate_order(list(subjects), list(subjects), truth, scores, {"brightness": brightness, **rivals})


@pytest.mark.parametrize("seed", range(3))
def test_the_figures(seed):
    subjects, truth, scores, brightness = cohort(seed)
    found = evaluated(subjects, truth, scores, brightness, measure=-truth)
    rows = itertools.product(range(len(truth)), repeat=2)
    pairs = [(a, b) for a, b in rows if subjects[a] == subjects[b] and (truth[a] > truth[b] or a == b)]
    pairs = [(a, b) for a, b in pairs if np.ptp(truth[subjects == subjects[a]])]
    x, y = np.transpose([(scores[a] - scores[b], truth[a] - truth[b]) for a, b in pairs])
    assert found["r_paper"]["value"] == pytest.approx(stats.pearsonr(x, y)[0])
    x, y = x[y > 0], y[y > 0]
    assert (found["pairs"], found["r"]["value"]) == (len(x), pytest.approx(stats.pearsonr(x, y)[0]))
    assert found["accuracy"]["value"] == pytest.approx((x > 0).mean() + (x == 0).mean() / 2)
    assert found["auc"]["value"] == pytest.approx(stats.mannwhitneyu(x, -x)[0] / len(x) ** 2)
    measure = found["rivals"]["measure"]
    assert (measure["rises"], measure["advantage"]["value"]) == (False, pytest.approx(found["accuracy"]["value"] - 1))


def test_intervals_resample_subjects_not_pairs():
    subjects, truth = np.repeat(np.arange(20), 10).astype(str), np.tile(np.arange(10.0), 20)
    low, high = evaluated(subjects, truth, truth * np.repeat([1, -1], 100), truth)["accuracy"]["interval"]
    assert (low, high) == pytest.approx(stats.binom.ppf([0.025, 0.975], 20, 0.5) / 20, abs=0.051)


@pytest.mark.parametrize("sign", [1, -1])
def test_six_subjects_that_agree_give_no_certainty(sign):
    subjects, truth = np.repeat(np.arange(6), 4).astype(str), np.tile(np.arange(4.0), 6)
    found = evaluated(subjects, truth, sign * truth, truth)
    assert found["accuracy"]["interval"] == pytest.approx(stats.binomtest(6 * (sign > 0), 6).proportion_ci())
    assert found["rivals"]["brightness"]["accuracy"]["interval"] == pytest.approx([0.541, 1], abs=1e-3)
    assert [figure["interval"] for figure in (found["auc"], found["rivals"]["brightness"]["advantage"])] == [None, None]


def test_it_warns_of_chance_brightness_and_too_few_subjects():
    subjects, truth, scores, random = cohort(0)
    assert list(doubts(evaluated(subjects, truth, scores, random))) == []
    assert "no better than chance" in next(doubts(evaluated(subjects, truth, -scores, random)))
    assert "no better than mean brightness" in next(doubts(evaluated(subjects, truth, scores, -scores)))
    assert "too few" in next(doubts(evaluated(*cohort(0, count=3, noise=0))))
    assert "never tested" in next(doubts(evaluated(subjects, 0 * truth, scores, random)))
    assert sum(evaluated(*cohort(seed, 12, 1e6))["beats_chance"] for seed in range(20)) <= 3
