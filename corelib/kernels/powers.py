"""The n-th power of an iteration as a short Chebyshev series.

x^n is the mean of T_k(x), where k is how far a random walk of n steps has strayed. It seldom strays beyond a few
times sqrt(n), so a series of that degree gives what n sweeps of a linear iteration give, if the iteration's
eigenvalues are real and within [-1, 1].
"""

import numpy as np
import scipy
from numpy.typing import NDArray

# The degree, in multiples of sqrt(n). They agree with plain sweeps to float32's rounding, to 0.1 % and to 2 %.
EXACT_REACH = 4.6
CLOSE_REACH = 3.3
ROUGH_REACH = 2.3


def power_series(power: int, reach: float) -> NDArray[np.float64]:
    """The coefficients of T_0, T_1, ... The series has the value and the slope of x^power at x = 1."""
    orders = np.arange(power % 2, min(power, max(reach * np.sqrt(power), 4)) + 1e-9, 2)
    log_chances = -scipy.special.gammaln((power + orders) / 2 + 1) - scipy.special.gammaln((power - orders) / 2 + 1)
    chances = np.exp(log_chances - log_chances.max()) * np.where(orders > 0, 2, 1)
    chances /= chances.sum()
    # Smooth motion has eigenvalues near 1, so what the cut tail gave there is made up by the least change.
    moments = np.stack([np.ones_like(orders), orders**2 / max(power, 1)])
    chances += np.linalg.lstsq(moments, [1, min(power, 1)] - moments @ chances)[0]
    series = np.zeros(int(orders[-1]) + 1)
    series[power % 2 :: 2] = chances
    return series
