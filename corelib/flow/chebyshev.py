"""Chebyshev acceleration of Jacobi sweeps.

It converges about as fast as over-relaxed Gauss-Seidel, yet updates every node at once. So it vectorises,
gives the same result on every device, and does not depend on the order in which voxels are stored.
"""

import numpy as np

from corelib.geometry.arrays import Doubles


def chebyshev_steps(sweeps: int) -> Doubles:
    """The gain and momentum of each sweep, for `Kernels.relax`.

    Jacobi's eigenvalues lie in (-1, 1). These steps damp all up to `slowest` about tenfold, or more, and
    amplify none of the rest.
    """
    slowest = max(1 - (3.5 / sweeps) ** 2, 0.5)
    gain, radius = 2 / (3 - slowest), (1 + slowest) / (3 - slowest)
    weights = [1.0, 1 / (1 - radius**2 / 2)]
    while len(weights) < sweeps:
        weights.append(1 / (1 - radius**2 * weights[-1] / 4))
    return np.array([(gain * weight, weight - 1) for weight in weights[:sweeps]])
