"""Votes that are weighted by how well each atlas's patches match the image's.

Each atlas votes as it lies, and shifted by a voxel along each axis. What still differs is taken out by regression: if
the brighter atlases are those that say white matter, and the image is brighter than their mean, it is more likely white
matter than their mean says.
"""

from collections.abc import Iterator

import numpy as np

from corelib.atlases.boxes import Box, Boxed, relative, shape_of, shifted
from corelib.atlases.propagating import FULL, Propagated
from corelib.atlases.target import Floats, Target
from corelib.atlases.voting import Tally
from corelib.progress import Progress

# Gaussian widths, in mean voxels.
_PATCH, _WEIGHT_BLUR, _SLOPE_BLUR, _VOTE_BLUR = 1.2, 2.0, 1.0, 0.6
_POWER, _LEAST_DIFFERENCE = 10, 0.1
# Noise in the differences flattens the slope.
_SLOPE_GAIN, _SLOPE_DAMPING = 1.5, 0.02
_TINY = np.float32(1e-30)


def weighted_shares(tally: Tally, target: Target, progress: Progress) -> tuple[dict[str, Boxed], list[float]]:
    """Also each atlas's weight, summed where the plain vote is split."""
    atlases, region, disputed = tally.atlases, tally.region, tally.disputed()
    total = np.full(shape_of(region), _TINY)
    for number, atlas in enumerate(atlases):
        progress(0.3 * number / len(atlases), "Weighing the atlases")
        for _, _, weight in _candidates(atlas, target, region):
            total += weight
    # Of the weights w, differences d and shares s: w, wd, wdd, ws and wds.
    sums, weights = {key: np.zeros((5, *shape_of(box)), np.float32) for key, box in tally.boxes.items()}, []
    for number, atlas in enumerate(atlases):
        progress(0.3 + 0.7 * number / len(atlases), "Fusing the labels")
        shares, moments = (
            {key: own for key, own in atlas.shares() if key in sums},
            np.zeros((3, *total.shape), np.float32),
        )
        for shift, difference, weight in _candidates(atlas, target, region):
            weight = target.blurred(weight / total, _WEIGHT_BLUR) * (weight > 0)
            moments += (own := np.array([weight, weight * difference, weight * difference**2]))
            for key, share in shares.items():
                box = tally.boxes[key]
                sums[key][3:] += own[:2, *relative(box, region)] * share.within(shifted(box, shift))
        for key in shares:
            sums[key][:3] += moments[:, *relative(tally.boxes[key], region)]
        weights.append(float(moments[0][disputed].sum(dtype=float)))
    return {key: Boxed(box, _intercept(sums.pop(key), target)) for key, box in tally.boxes.items()}, weights


def _candidates(atlas: Propagated, target: Target, region: Box) -> Iterator[tuple[list[int], Floats, Floats]]:
    """For each shift, how the atlas differs from the image, and its weight. Both are 0 where either is unknown."""
    # Thick slices are not shifted.
    steps, image = np.round(target.scales).astype(int), target.contrast[region]
    padded = np.pad(atlas.contrast(region), steps[:, None], constant_values=np.nan)
    for shift in np.unique([np.zeros(3, int), *np.diag(steps), *-np.diag(steps)], axis=0):
        difference = padded[shifted(relative(region, region), steps + shift)] - image
        difference[is_unknown := np.isnan(difference)] = 0
        costs = np.sqrt(difference**2 + np.float32(_LEAST_DIFFERENCE**2))
        # Where it ends, an atlas counts as unlike, and gives way to those that go on.
        costs[is_unknown] = 1
        yield shift.tolist(), difference, ~is_unknown * target.blurred(costs, _PATCH) ** np.float32(-_POWER)


def _intercept(sums: Floats, target: Target) -> Floats:
    """Of the line that gives a voxel's share by the difference. Its slope is shared with the neighbours."""
    difference, square, share, product = sums[1:] / (sums[0] + _TINY)
    covariance = target.blurred(product - difference * share, _SLOPE_BLUR)
    variance = target.blurred(square - difference**2, _SLOPE_BLUR)
    shares = (share - _SLOPE_GAIN * difference * covariance / (variance + _SLOPE_DAMPING)) / FULL
    return target.blurred(shares.clip(0, 1), _VOTE_BLUR) * (sums[0] > 0)
