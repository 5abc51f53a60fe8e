"""The curriculum's schedules. `fraction` is how much of the run is done, from 0 to 1."""

import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

PROBING_ENDS = 0.2
_ANNEALING_ENDS = 0.6
_BLUR_ENDS = 0.6
_FIRST_SIGMA = 1.0
_FIRST_IDLE_SHARE = 0.2
_FEWEST_RECENT = 10
# Each tolerance holds below its epoch, in the paper's run of 500.
_PAPER_EPOCHS = (3, 5, 30, 100, 200, 300, 400, 500)
_PAPER_TOLERANCES = (0.24, 0.26, 0.28, 0.30, 0.31, 0.32, 0.34, 0.38)


def blur_sigma(fraction: float) -> float:
    """Equation 10, in voxels."""
    return _FIRST_SIGMA * max(1 - fraction / _BLUR_ENDS, 0)


def weight_exponent(fraction: float) -> float:
    """Equations 8 and 9: a voxel's weight is in proportion to its first weight to this power."""
    if fraction < PROBING_ENDS:
        return 0.0
    return max(1 - (fraction - PROBING_ENDS) / (_ANNEALING_ENDS - PROBING_ENDS), 0)


def first_weights(difficulty: NDArray[np.float32]) -> NDArray[np.float32]:
    """Equation 7, with a mean of 1. The hardest voxel has rank 1, and ties share their average rank."""
    ranks = stats.rankdata(-difficulty).reshape(difficulty.shape)
    return (ranks / ranks.mean()).astype(np.float32)


def paper_tolerance(fraction: float) -> float:
    return _PAPER_TOLERANCES[bisect.bisect(_PAPER_EPOCHS[:-1], round(fraction * _PAPER_EPOCHS[-1], 6))]


def calibrated_tolerance(fraction: float, recent: Sequence[float]) -> float | None:
    """The similarity that a shrinking share of recent pairs reached, or None once that is less than one pair."""
    idle_share = _FIRST_IDLE_SHARE * (1 - fraction)
    if len(recent) < _FEWEST_RECENT or idle_share * len(recent) < 1:
        return None
    return float(np.quantile(recent, 1 - idle_share))
