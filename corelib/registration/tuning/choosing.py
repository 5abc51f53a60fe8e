"""Which trial wins, and how well such a choice does on landmarks that had no part in it.

`errors` has a row for each trial, the untuned one first, and a column for each point. `excess` is how many
more voxels each trial folds than it may.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from corelib.geometry.arrays import Doubles

FEWEST_TO_HOLD_OUT = 10
# Keypoints are not the truth, and the best of many trials flatters itself. So a gain must be clear, and worth having.
_LEAST_STANDARD_ERRORS = 3.0
_LEAST_GAIN_SHARE = 0.01


@dataclass(frozen=True)
class Caution:
    """What a setting must gain over the untuned one, and the `groups` of points in none of which it may lose."""

    least_gain_mm: float = 0.0
    groups: Sequence[NDArray[np.bool_]] = ()


def halves(count: int, seed: int) -> list[NDArray[np.bool_]]:
    first = np.random.default_rng(seed).permutation(count) % 2 == 0
    return [first, ~first]


def penalised(error_mm: float, excess: int, untuned_mm: float) -> float:
    """The penalty grows with the folding, so that annealing finds its way out."""
    return error_mm + (untuned_mm * (1 + float(np.log10(excess))) if excess else 0)


def winner(errors: Doubles, excess: Doubles, caution: Caution | None = None) -> int:
    """With `caution`, the untuned setting stays unless it is clearly beaten."""
    allowed = _least_folding(errors, excess, np.arange(len(errors)))
    if caution is None or allowed[0] != 0:
        return int(allowed[errors[allowed].mean(axis=1).argmin()])
    for group in caution.groups:
        means = errors[allowed][:, group].mean(axis=1)
        allowed = allowed[means <= means[0]]
    best = int(allowed[errors[allowed].mean(axis=1).argmin()])
    gains = errors[0] - errors[best]
    doubt = _LEAST_STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    return best if gains.mean() > max(doubt, _LEAST_GAIN_SHARE * errors[0].mean(), caution.least_gain_mm) else 0


def cross_fitted(errors: Doubles, excess: Doubles, blind: list[tuple[NDArray[np.bool_], set[int]]]) -> NDArray[np.intp]:
    """For each point, the trial that all the other points would choose.

    `blind` pairs sets of points with the trials that were proposed without a look at them. Only those may be chosen.
    """
    choices = np.empty(errors.shape[1], np.intp)
    for points, trials in blind:
        allowed = _least_folding(errors, excess, np.array(sorted(trials)))
        rows = errors[allowed]
        choices[points] = allowed[(rows.sum(axis=1, keepdims=True) - rows[:, points]).round(6).argmin(axis=0)]
    return choices


def _least_folding(errors: Doubles, excess: Doubles, trials: NDArray[np.intp]) -> NDArray[np.intp]:
    trials = trials[np.isfinite(errors[trials, 0])]
    return trials[excess[trials] == excess[trials].min()]
