"""How two of a subject's images differ once they are aligned, whatever their scores say."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from corelib.longitudinal.maps import rigid_motion
from corelib.longitudinal.viewport import Viewport
from corelib.preprocessing.picture import Floats, Picture
from corelib.quality.similarity import correlation

# A kind of change is one that does or does not reach above tissue's intensity, at one of these depths in the body.
_BANDS = ("dark", "bright")
_DEPTHS = {"outline": (-1, 0.025), "rim": (0.025, 0.1), "core": (0.1, np.inf)}
KINDS = [f"{band} {depth}" for band in _BANDS for depth in _DEPTHS]

_SIDES, _MOST_ENLARGED = {2: 80, 3: 48}, 2.5
_BACKGROUND = 0.25
# Tissue's intensity is this percentile of the body's. What is so many times that begins to be, and is, above it.
_TISSUE_PERCENT, _ABOVE_TISSUE = 75, (1.1, 1.22)
# In pixels: a spot, and its surroundings. Change the other way there comes from a misfit, and counts against it.
_SPOT_BLUR, _AROUND_BLUR, _AGAINST = 1.4, 4.0, 3.0
# Smaller differences are noise. A spot is measured against the rest of the body's, plus a least one.
_SLIGHT, _REST_PERCENT, _LEAST_REST = 0.06, 90, 0.025
# The window, as a part of the side, is too wide for a lesion to be warped away.
_WARPS, _WINDOW, _DAMPING, _MISFIT = 3, 0.075, 3e-4, 0.02


@dataclass(frozen=True)
class Spot:
    """`prominence` is how many times more it changed than most of the body."""

    place: tuple[int, ...]
    prominence: float
    is_brighter: bool


@dataclass(frozen=True)
class Difference:
    """`likeness` is the correlation of the body's detail, and `overlap` that of the views. `gain` is a log ratio.

    `spots` has the most prominent of each of `KINDS`. `change` is the image less the other, in the image's view.
    """

    likeness: float
    overlap: float
    gain: float
    spots: dict[str, Spot]
    change: Floats


@dataclass(frozen=True)
class Inspected:
    """An image's view, and the intensities that are 0 and 1 in it."""

    view: Floats
    window: tuple[float, float]


def inspection_viewport(viewport: Viewport) -> Viewport:
    """It covers the network's view at one size for most models, and scales each image by its own intensities."""
    factor = min(_SIDES[len(viewport.shape)] / _side(viewport.shape), _MOST_ENLARGED)
    shape = tuple(max(round(side * factor), 4) for side in viewport.shape)
    return Viewport(
        shape, viewport.channels, viewport.usual_length * factor, viewport.pixel_mm and viewport.pixel_mm / factor
    )


def inspected(viewport: Viewport, picture: Picture) -> Inspected:
    return Inspected(*viewport.view_and_window(picture))


def difference_between(image: Inspected, other: Inspected) -> Difference:
    view, motion = image.view, rigid_motion(image.view, other.view)
    moved = ndimage.affine_transform(other.view.mean(0), motion.matrix, order=1, mode="nearest")
    partner = _eased(view, motion.matched(view, other.view))
    (dark, bright), (other_dark, other_bright) = image.window, other.window
    gain = max(abs(bright - other_bright), abs(dark - other_dark)) / min(bright - dark, other_bright - other_dark)
    likeness = _likeness(view.mean(0), moved)
    return Difference(likeness, motion.correlation, math.log1p(gain), _spots(view, partner), (view - partner).mean(0))


def _side(shape: tuple[int, ...]) -> float:
    return math.prod(shape) ** (1 / len(shape))


def _eased(view: Floats, partner: Floats) -> Floats:
    """`partner` after a very smooth warp, by Lucas and Kanade's method. It takes out a scanner's distortion."""
    wanted, grey = view.mean(0), partner.mean(0)
    places, count, moved = np.indices(grey.shape, np.float32), grey.ndim, grey
    for _ in range(_WARPS):
        terms = [*np.gradient((wanted + moved) / 2), wanted - moved]
        trust = 1 / (1 + ndimage.gaussian_filter(terms[-1] ** 2, 1) / _MISFIT)
        sums = np.empty((*grey.shape, count + 1, count + 1), np.float32)
        for a, b in itertools.combinations_with_replacement(range(count + 1), 2):
            sums[..., a, b] = sums[..., b, a] = ndimage.gaussian_filter(
                terms[a] * terms[b] * trust, _WINDOW * _side(grey.shape)
            )
        steps = np.linalg.solve(sums[..., :-1, :-1] + _DAMPING * np.eye(count), sums[..., :-1, -1:])
        places += np.moveaxis(steps[..., 0], -1, 0)
        moved = ndimage.map_coordinates(grey, places, order=1, mode="nearest")
    return np.stack([ndimage.map_coordinates(channel, places, order=3, mode="nearest") for channel in partner])


def _spots(view: Floats, partner: Floats) -> dict[str, Spot]:
    # Blurred first, so that a dark lesion is not taken for the outside where a narrow cleft leads to it.
    shared = ndimage.gaussian_filter((np.minimum(view, partner).max(0) > _BACKGROUND).astype(np.float32), 2)
    body = np.pad(ndimage.binary_fill_holes(shared > 0.4), 1)
    depth = ndimage.distance_transform_edt(body)[(slice(1, -1),) * shared.ndim] / _side(shared.shape)
    inside = depth > _DEPTHS["outline"][1]

    def blurred(values: Floats, width: float) -> Floats:
        return ndimage.gaussian_filter(values, width, axes=range(-depth.ndim, 0))

    spots = {}
    for band, change in zip(_BANDS, _parted(view, partner, depth > 0), strict=True):
        change = blurred(change, 0.5)
        # Darker, then brighter, in any channel. What happens at the outline must not spill into the body.
        ways = (np.stack([-change.min(0), change.max(0)]) - _SLIGHT).clip(0)
        inner, outer = (blurred(ways * part, _SPOT_BLUR) for part in (inside, ~inside))
        rest = _LEAST_REST + (np.percentile(inner.max(0)[inside], _REST_PERCENT) if inside.any() else 0)
        prominence = (np.where(inside, inner, outer) - _AGAINST * blurred(ways[::-1], _AROUND_BLUR)).clip(0) / rest
        for name, (least, most) in _DEPTHS.items():
            own = prominence * ((least < depth) & (depth <= most))
            way, *place = map(int, np.unravel_index(own.argmax(), own.shape))
            spots[f"{band} {name}"] = Spot(tuple(place), float(own.max()), bool(way))
    return spots


def _parted(view: Floats, partner: Floats, body: np.ndarray) -> tuple[Floats, Floats]:
    """The change below tissue's intensity, and the rest. A bright lesion that grows into fluid is all of the rest."""
    tissue = np.percentile(np.minimum(view, partner).max(0)[body], _TISSUE_PERCENT) if body.any() else 1.0
    highest = ndimage.maximum_filter(np.maximum(view, partner), 3, axes=range(1, view.ndim))
    below = np.interp(highest, max(tissue, _BACKGROUND) * np.array(_ABOVE_TISSUE), (1, 0)).astype(np.float32)
    dark = below * (np.minimum(view, tissue) - np.minimum(partner, tissue))
    return dark, view - partner - dark


def _likeness(view: Floats, moved: Floats) -> float:
    """Inside the outline, which any two heads share. Values are clipped, so that a lesion does not rule."""
    inner = ndimage.binary_erosion(ndimage.binary_fill_holes(np.minimum(view, moved) > _BACKGROUND), iterations=2)
    inner |= inner.mean() < 0.02
    details = [(one - ndimage.gaussian_filter(one, 1.5))[inner] for one in (view, moved)]
    return correlation(*(one.clip(*np.percentile(one, [10, 90])) for one in details))
