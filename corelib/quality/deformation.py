"""What the Jacobian says of a field."""

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import Volume
from corelib.results.measures import JacobianSummary


def jacobian_summary(
    jacobian: Volume, sliding: NDArray[np.bool_], inside: NDArray[np.bool_] | None = None
) -> JacobianSummary:
    """`sliding` marks the folded voxels that are counted apart."""
    values = jacobian.array if inside is None else jacobian.array[inside.reshape(jacobian.grid.shape)]
    apart = int(np.count_nonzero(sliding if inside is None else sliding & inside.reshape(sliding.shape)))
    return {
        "min": float(values.min()),
        "max": float(values.max()),
        "mean": float(values.mean(dtype=np.float64)),
        "folded_voxels": int(np.count_nonzero(values <= 0)) - apart,
        "sliding_folded_voxels": apart,
        "voxels": values.size,
    }
