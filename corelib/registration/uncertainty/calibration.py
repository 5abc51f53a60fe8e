"""From the signs to a radius, with the weights that `python -m Testing.benchmarks.calibrating` has fitted.

A small network mixes the signs' vectors into a guess at the error itself. The squared radius is a multiple of that
guess's squared length, plus a few power laws of the signs, which extrapolate more soberly than a network.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from corelib.kernels import Kernels, Stack
from corelib.registration.uncertainty.signs import Signs

WEIGHTS_FILE = Path(__file__).with_name("calibration.json")
LEAST_GUESS = 0.01
# Unseen tissue may strain by this much, however little the rest has moved. It begins so many units from an anchor.
_UNSEEN_STRAIN, _ANCHOR_REACH = 0.2, 2.0
# In voxels. The signs of so many fit a CPU's cache, or fill a GPU.
_CHUNKS = {"cpu": 2**13, "cuda": 2**21}


def radius_mm(kernels: Kernels, signs: Signs) -> Stack:
    """On the signs' grid."""
    xp, chunk = kernels.xp, _CHUNKS[kernels.device]
    local, vectors = ([own.reshape(len(own), -1) for own in kind.values()] for kind in (signs.local, signs.vectors))
    stored = _weights((*signs.vectors, *signs.local, *signs.overall))
    weights = {name: kernels.upload(own) for name, own in for_pair(stored, [*signs.overall.values()]).items()}
    radius = kernels.empty(signs.adrift_mm.size)
    for first in range(0, len(radius), chunk):
        part = slice(first, first + chunk)
        radius[part] = predicted(
            xp, weights, xp.concatenate([own[:, part] for own in local]), [v[:, part] for v in vectors]
        )
    unseen_mm = _UNSEEN_STRAIN * xp.maximum(signs.adrift_mm - _ANCHOR_REACH * signs.unit_mm, 0)
    radius = xp.maximum(signs.unit_mm * radius.reshape(unseen_mm.shape), unseen_mm)
    return xp.minimum(radius, float(signs.grid.extent_mm.max()))


def for_pair(weights: Mapping[str, np.ndarray], overall: Sequence[float]) -> dict[str, np.ndarray]:
    """With the signs that describe the whole pair taken into the biases."""
    found = dict(weights)
    for name in ("hidden", "laws"):
        found[name], of_overall = np.split(weights[name], [-len(overall)], axis=1)
        found[f"{name} bias"] = of_overall @ np.array(overall, np.float32) + weights[f"{name} bias"]
    return found


def predicted(xp: ModuleType, weights: Mapping[str, Stack], local: Stack, vectors: Sequence[Stack]) -> Stack:
    """In the signs' unit, with the weights `for_pair`. Each voxel is a column."""

    def layer(name: str, inputs: Stack) -> Stack:
        outputs = weights[name] @ inputs
        outputs += weights[f"{name} bias"][:, None]
        return outputs

    shares = layer("shares", xp.tanh(layer("hidden", local)))
    guess = shares[0] * vectors[0]
    for number in range(1, len(vectors)):
        guess += shares[number] * vectors[number]
    squared = (guess * guess).sum(axis=0) + LEAST_GUESS**2
    laws = layer("laws", local) + weights["laws of the guess"][:, None] * xp.log(squared)
    return weights["scale"] * xp.sqrt(weights["guess"] * squared + xp.exp(xp.minimum(laws, 40)).sum(axis=0))


@cache
def _weights(names: tuple[str, ...]) -> dict[str, np.ndarray]:
    stored = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    if tuple(stored.pop("signs")) != names:
        raise RuntimeError("The signs have changed since the radius was calibrated.")
    return {name: np.array(values, np.float32) for name, values in stored.items()}
