"""How two of a subject's images differ once they are aligned rigidly, whatever their scores say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from corelib.longitudinal import maps
from corelib.longitudinal.scoring import Scorer
from corelib.preprocessing.picture import Floats
from corelib.quality.similarity import correlation

_BACKGROUND = 0.25
_MOST_SPOTS = 3
# A spot reaches down to this part of its peak. Its network's answer is taken over so many more pixels.
_SPOT_LEVEL, _SPOT_MARGIN = 0.4, 2
# A spot stands out at so many times the difference that most of the body stays below, plus a least one.
_STANDS_OUT, _MOST_PERCENT, _LEAST_NOISE = 3.0, 90, 0.015
# It is overlooked where the networks answer with less than this part of their usual answer to as much change.
_OVERLOOKED = 0.25
# Kinds of change differ where their intensities do by this much.
_OTHER_LEVEL = 0.15
# By the number of dimensions. In a coarse 3D view, any two heads share much.
_ALIKE, _LESS_ALIKE = {2: 0.6, 3: 0.75}, 0.12
_LEAST_GAIN = 0.03
# For models that did not record it: about the amount of a usual change, as a part of the view.
_USUAL_AMOUNT = 0.002


@dataclass(frozen=True)
class Spot:
    """A place that changed. `amount` is its difference, summed, over the view's size; `level` its mean intensity."""

    place: tuple[int, ...]
    prominence: float
    amount: float
    level: float
    is_brighter: bool
    effect: float


@dataclass(frozen=True)
class Difference:
    """`likeness` is the lesser correlation of the body's detail and of its intensities. `gain` is a log ratio.

    `effect` is the networks' answer to all the change. The most prominent of `spots` comes first.
    """

    likeness: float
    gain: float
    effect: float
    spots: list[Spot]


def difference_between(scorer: Scorer, number: int, other: int, motion: maps.Motion) -> Difference:
    images = scorer.images[number], scorer.images[other]
    view, partner = images[0].view, motion.matched(images[0].view, images[1].view)
    moved = ndimage.affine_transform(images[1].view.mean(0), motion.matrix, order=1, mode="nearest")
    body = ndimage.binary_fill_holes(np.maximum(view.mean(0), moved) > _BACKGROUND)
    body |= not body.any()
    change, level = ndimage.gaussian_filter(view - partner, (0, *[1] * body.ndim)), (view + partner).mean(0) / 2
    size = np.sqrt(np.mean(change**2, 0))
    found = _regions(size)
    regions = [ndimage.binary_dilation(region, iterations=_SPOT_MARGIN) for region in found]
    whole, *effects = scorer.effects(number, other, motion, [np.ones_like(body), *regions]).tolist()
    rest = size[body & ~np.any(regions, 0)]
    noise = (float(np.percentile(rest, _MOST_PERCENT)) if len(rest) else 0) + _LEAST_NOISE
    spots = [
        Spot(
            place=tuple(map(int, ndimage.maximum_position(size, region))),
            prominence=float(size[region].max() / noise),
            amount=float(size[region].sum() / size.size),
            level=float(np.average(level[region], weights=abs(view - partner).mean(0)[region] ** 2 + 1e-12)),
            is_brighter=bool(change[:, region].sum() > 0),
            effect=effect,
        )
        for region, effect in zip(found, effects, strict=True)
    ]
    (dark, bright), (other_dark, other_bright) = (scorer.viewport.own_window(image.picture) for image in images)
    gain = np.log1p(
        max(abs(bright - other_bright), abs(dark - other_dark)) / min(bright - dark, other_bright - other_dark)
    )
    return Difference(_likeness(view.mean(0), moved), float(gain), whole, spots)


def usual_differences(differences: Sequence[Difference], dimensions: int) -> dict[str, Any]:
    """What model.json keeps of pairs that the networks were not trained on."""
    clear = [one for one in differences if one.spots]
    answer = np.median([abs(one.effect) / one.spots[0].amount for one in clear]) if clear else 0
    levels = [
        spot.level
        for one in clear
        for spot in one.spots
        if spot.prominence > _STANDS_OUT and abs(spot.effect) >= _OVERLOOKED * answer * spot.amount
    ]
    usual = {
        "likeness": min(
            _ALIKE[dimensions], float(np.percentile([one.likeness for one in differences], 5)) - _LESS_ALIKE
        ),
        "gain": max(_LEAST_GAIN, 2 * float(np.percentile([one.gain for one in differences], 95))),
        "answer": float(answer),
        "levels": [min(levels) - _OTHER_LEVEL, max(levels) + _OTHER_LEVEL] if len(levels) > 4 else None,
        "prominence": 0.0,
    }
    missed = [spot.prominence if (spot := overlooked(usual, one)) else 0 for one in differences]
    return usual | {"prominence": max(_STANDS_OUT, float(np.percentile(missed, 90)))}


def assumed_differences(usual_change: float, dimensions: int) -> dict[str, Any]:
    answer = usual_change / _USUAL_AMOUNT
    return {"likeness": _ALIKE[dimensions], "gain": None, "answer": answer, "levels": None, "prominence": _STANDS_OUT}


def overlooked(usual: Mapping[str, Any], difference: Difference) -> Spot | None:
    """A clear change that the networks hardly answer to, or that is of another kind than those they answered to."""
    low, high = usual["levels"] or (-np.inf, np.inf)
    for spot in difference.spots:
        is_missed = abs(spot.effect) < _OVERLOOKED * usual["answer"] * spot.amount or not low <= spot.level <= high
        if is_missed and spot.prominence > usual["prominence"]:
            return spot
    return None


def _regions(size: Floats) -> list[np.ndarray]:
    left, regions = size.copy(), list[np.ndarray]()
    while len(regions) < _MOST_SPOTS and left.max() > 1e-4:
        labels = ndimage.label(left >= _SPOT_LEVEL * left.max())[0]
        regions.append(labels == labels.flat[left.argmax()])
        left[ndimage.binary_dilation(regions[-1], iterations=_SPOT_MARGIN)] = 0
    return regions


def _likeness(view: Floats, moved: Floats) -> float:
    """Inside the outline, which any two heads share. Values are clipped, so that a lesion does not rule."""
    inner = ndimage.binary_erosion(ndimage.binary_fill_holes(np.minimum(view, moved) > _BACKGROUND), iterations=2)
    inner |= inner.mean() < 0.02
    details = [(one - ndimage.gaussian_filter(one, 1.5))[inner] for one in (view, moved)]
    return correlation(*(one.clip(*np.percentile(one, [10, 90])) for one in details))
