"""From the signs to a radius, with the weights that `python -m Testing.benchmarks.calibrating` has fitted.

A small network mixes the signs' vectors into a guess at the error itself. The squared radius is a multiple of that
guess's squared length, plus a few power laws of the signs, which extrapolate more soberly than a network.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from corelib.kernels import Kernels, Stack
from corelib.kernels.bands import Band
from corelib.registration.uncertainty.signs import Signs

WEIGHTS_FILE = Path(__file__).with_name("calibration.json")
LEAST_GUESS = 0.01
# Unseen tissue may strain by this much, however little the rest has moved. It begins so many units from an anchor.
_UNSEEN_STRAIN, _ANCHOR_REACH = 0.2, 2.0
# In voxels. The signs of so many fit a CPU's cache, or fill a GPU.
_CHUNKS = {"cpu": 16_000, "cuda": 2**21}


class Network:
    """For one pair, whose `overall` signs go into the biases. A layer is a filter across its inputs."""

    def __init__(self, kernels: Kernels, weights: Mapping[str, np.ndarray], overall: Sequence[float]) -> None:
        self._kernels, self._layers = kernels, dict[str, tuple[Band, Stack]]()
        for name, constants in (("hidden", overall), ("laws", overall), ("shares", ())):
            matrix, of_constants = np.split(weights[name], [weights[name].shape[1] - len(constants)], axis=1)
            band = Band(np.zeros(len(matrix), np.int32), np.ascontiguousarray(matrix, np.float32), matrix.shape[1])
            self._layers[name] = band, kernels.upload((of_constants @ constants + weights[f"{name} bias"])[:, None])
        self._powers = kernels.upload(weights["laws of the guess"][:, None])
        self._scale, self._guess = weights["scale"].item(), weights["guess"].item()

    def predicted(self, local: Stack, vectors: Sequence[Stack]) -> Stack:
        """In the signs' unit. Each voxel is a column."""
        xp = self._kernels.xp
        shares = self._layer("shares", xp.tanh(self._layer("hidden", local)))
        guess = shares[0] * vectors[0]
        for number in range(1, len(vectors)):
            guess += shares[number] * vectors[number]
        squared = (guess * guess).sum(axis=0) + LEAST_GUESS**2
        laws = self._layer("laws", local) + self._powers * xp.log(squared)
        return self._scale * xp.sqrt(self._guess * squared + xp.exp(xp.minimum(laws, 40)).sum(axis=0))

    def _layer(self, name: str, inputs: Stack) -> Stack:
        band, bias = self._layers[name]
        outputs = self._kernels.filter(inputs.reshape(1, len(inputs), 1, -1), z=band).reshape(band.size, -1)
        outputs += bias
        return outputs


def radius_mm(kernels: Kernels, signs: Signs) -> Stack:
    """On the signs' grid."""
    xp, chunk = kernels.xp, _CHUNKS[kernels.device]
    local, vectors = ([own.reshape(len(own), -1) for own in kind.values()] for kind in (signs.local, signs.vectors))
    network = Network(kernels, _weights((*signs.vectors, *signs.local, *signs.overall)), [*signs.overall.values()])
    radius = kernels.empty(signs.adrift_mm.size)
    for first in range(0, len(radius), chunk):
        part = slice(first, first + chunk)
        inputs = xp.concatenate([own[:, part] for own in local])
        radius[part] = network.predicted(inputs, [own[:, part] for own in vectors])
    unseen_mm = _UNSEEN_STRAIN * xp.maximum(signs.adrift_mm - _ANCHOR_REACH * signs.unit_mm, 0)
    radius = xp.maximum(signs.unit_mm * radius.reshape(unseen_mm.shape), unseen_mm)
    return xp.minimum(radius, float(signs.grid.extent_mm.max()))


@cache
def _weights(names: tuple[str, ...]) -> dict[str, np.ndarray]:
    stored = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    if tuple(stored.pop("signs")) != names:
        raise RuntimeError("The signs have changed since the radius was calibrated.")
    return {name: np.array(values, np.float32) for name, values in stored.items()}
