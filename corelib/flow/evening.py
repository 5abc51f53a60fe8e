"""Evening out the mottle that noise leaves in the Jacobian. Only volume is moved, so shear stays as it is."""

import math

import numpy as np

from corelib.flow.folding import jacobian_on
from corelib.flow.layer import Layer
from corelib.geometry.regridding import blurring_bands, filtered, long_axes, slope_bands
from corelib.kernels import ADD, SUBTRACT

# Of the Jacobian's logarithm. Where it varies by much more than this, the variation is taken to be real.
_MOTTLE = 0.095
# Multiples of the blur. Changes slower than the first are kept; the mottle is measured over the second.
_TREND, _NEIGHBOURHOOD = 1.1, 4.0
_LEAST_JACOBIAN = 0.3


def evened(layer: Layer, sigma_mm: float) -> Layer:
    """The fine detail of the Jacobian diffuses, as under a Gaussian blur of `sigma_mm`."""
    kernels, nodes, xp = layer.kernels, layer.nodes, layer.kernels.xp
    vectors, spacing, gate = layer.vectors.copy(), nodes.spacing_mm, None
    steps = math.ceil((sigma_mm / spacing[long_axes(nodes)].min(initial=np.inf)) ** 2)
    trend, around = (blurring_bands(nodes, nodes, reach * sigma_mm) for reach in (_TREND, _NEIGHBOURHOOD))
    for _ in range(steps):
        detail = xp.log(xp.maximum(jacobian_on(kernels, vectors, nodes), _LEAST_JACOBIAN))
        detail = filtered(kernels, detail, trend, then=(SUBTRACT, detail))
        if gate is None:
            excess = filtered(kernels, detail * detail, around) / np.float32(_MOTTLE**2)
            excess *= excess
            gate = np.float32(sigma_mm**2 / 2 / steps) / (1 + excess * excess)
        potential = gate * detail
        for axis in np.flatnonzero(long_axes(nodes)).tolist():
            component = vectors[axis : axis + 1]
            filtered(
                kernels, potential, slope_bands(nodes, axis, one_sided=False), then=(ADD, component), out=component
            )
    return layer.holding(vectors)
