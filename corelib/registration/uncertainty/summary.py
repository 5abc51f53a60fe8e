"""What a radius comes to over the tissue."""

import numpy as np

from corelib.registration.methods import Solution
from corelib.registration.qa.measuring import Measurements
from corelib.registration.uncertainty.estimating import Uncertainty
from corelib.results.uncertainty import UncertaintySummary


def summarised(uncertainty: Uncertainty, solution: Solution, measured: Measurements) -> UncertaintySummary:
    if uncertainty.radius is None:
        return UncertaintySummary(basis=uncertainty.basis)
    median, p95 = np.percentile(uncertainty.radius.array.ravel()[::97], (50, 95)).tolist()
    return UncertaintySummary(basis=uncertainty.basis, median_mm=median, p95_mm=p95)
