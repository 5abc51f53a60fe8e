"""From the signs to a radius, with the weights that `python -m Testing.benchmarks.calibrating` has fitted.

A small network mixes the signs' vectors into a guess at the error itself. The squared radius is a multiple of that
guess's squared length, plus a few power laws of the signs, which extrapolate more soberly than a network.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from corelib.registration.uncertainty.signs import Signs

WEIGHTS_FILE = Path(__file__).with_name("calibration.json")
LEAST_GUESS = 0.01
# Unseen tissue may strain by this much, however little the rest has moved. It begins so many units from an anchor.
_UNSEEN_STRAIN, _ANCHOR_REACH = 0.2, 2.0
_CHUNK = 2**13


def radius_mm(signs: Signs) -> np.ndarray:
    """A stack on the signs' grid."""
    local, vectors = (
        [own.ravel() for own in signs.local.values()],
        [own.reshape(3, -1) for own in signs.vectors.values()],
    )
    weights, overall = (
        _weights((*signs.vectors, *signs.local, *signs.overall)),
        np.array([*signs.overall.values()], np.float32),
    )
    radius = np.empty(signs.adrift_mm.size, np.float32)
    for first in range(0, len(radius), _CHUNK):
        part = slice(first, first + _CHUNK)
        radius[part] = predicted(
            weights, np.array([own[part] for own in local]), overall, [v[:, part] for v in vectors]
        )
    unseen_mm = _UNSEEN_STRAIN * np.maximum(signs.adrift_mm - _ANCHOR_REACH * signs.unit_mm, 0)
    radius = np.maximum(signs.unit_mm * radius.reshape(unseen_mm.shape), unseen_mm)
    return np.minimum(radius, float(signs.grid.extent_mm.max()))


def predicted(
    weights: Mapping[str, np.ndarray], local: np.ndarray, overall: np.ndarray, vectors: list[np.ndarray]
) -> np.ndarray:
    """In the signs' unit. Each voxel is a column."""

    def layer(name: str) -> np.ndarray:
        of_local, of_overall = np.split(weights[name], [len(local)], axis=1)
        return of_local @ local + (of_overall @ overall + weights[f"{name} bias"])[:, None]

    shares = weights["shares"] @ np.tanh(layer("hidden")) + weights["shares bias"][:, None]
    guess = sum(share * vector for share, vector in zip(shares, vectors, strict=True))
    squared = np.square(guess).sum(axis=0) + LEAST_GUESS**2
    laws = layer("laws") + weights["laws of the guess"][:, None] * np.log(squared)
    return weights["scale"] * np.sqrt(weights["guess"] * squared + np.exp(np.minimum(laws, 40)).sum(axis=0))


@cache
def _weights(names: tuple[str, ...]) -> dict[str, np.ndarray]:
    stored = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    if tuple(stored.pop("signs")) != names:
        raise RuntimeError("The signs have changed since the radius was calibrated.")
    return {name: np.array(values, np.float32) for name, values in stored.items()}
