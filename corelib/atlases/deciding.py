"""From shares of the votes to masks."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from corelib.atlases.boxes import Box, Boxed, relative, shape_of

_ROUNDS, _STEP, _MOST_BONUS = 4, 0.6, 0.07


def decided(
    shares: Mapping[str, Boxed], overlaps: Collection[frozenset[str]], region: Box, *, keeps_volumes: bool
) -> dict[str, Boxed]:
    """Structures that an atlas draws as overlapping lie in different layers, and do not compete.

    The largest share rounds off what is small or thin. With `keeps_volumes`, each structure gets a small bonus that
    brings its voxels nearer to the sum of its shares.
    """
    layers: list[list[str]] = []
    for key in sorted(shares, key=lambda key: -shares[key].values.sum(dtype=float)):
        free = (layer for layer in layers if not any(frozenset((key, other)) in overlaps for other in layer))
        if (layer := next(free, None)) is None:
            layers.append(layer := [])
        layer.append(key)
    masks: dict[str, Boxed] = {}
    for layer in layers:
        rivals, bonuses = [shares[key] for key in layer], np.zeros(len(layer))
        wanted = np.array([own.values.sum(dtype=float) for own in rivals])
        rims = np.array([4 * (own.values * (1 - own.values)).sum(dtype=float) + 1 for own in rivals])
        for _ in range(_ROUNDS * keeps_volumes):
            sizes = [np.count_nonzero(own) for own in _winners(rivals, bonuses, region)]
            bonuses = (bonuses + _STEP * (wanted - sizes) / rims).clip(-_MOST_BONUS, _MOST_BONUS)
        masks |= {
            key: Boxed(shares[key].box, own) for key, own in zip(layer, _winners(rivals, bonuses, region), strict=True)
        }
    return masks


def _winners(rivals: Sequence[Boxed], bonuses: NDArray[np.floating], region: Box) -> list[NDArray[np.bool_]]:
    """The background has what they leave. The largest comes first."""
    best, chosen = np.ones(shape_of(region), np.float32), np.full(shape_of(region), -1, np.int16)
    boxes = [relative(own.box, region) for own in rivals]
    for own, box in zip(rivals, boxes, strict=True):
        best[box] -= own.values
    for number, (own, box) in enumerate(zip(rivals, boxes, strict=True)):
        scores = own.values + np.float32(bonuses[number])
        # A tie goes to the smaller: atlases that lack it give its place to what lies round it.
        wins = (scores > best[box] - 1e-3) & (own.values > 0)
        best[box][wins], chosen[box][wins] = scores[wins], number
    return [chosen[box] == number for number, box in enumerate(boxes)]
