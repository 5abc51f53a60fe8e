"""Reasons not to trust a comparison's scores."""

from collections.abc import Iterator

import numpy as np

from corelib.longitudinal.differences import Difference, Spot, difference_between, inspected, inspection_viewport
from corelib.longitudinal.familiarity import strangeness
from corelib.longitudinal.limits import assumed_limits
from corelib.longitudinal.model import is_calibrated
from corelib.longitudinal.scoring import Scorer, Viewed
from corelib.longitudinal.viewport import LEAST_SEEN, Viewport

_UNUSUAL_LENGTH_RATIO = 1.5
_UNLIKE_CONTENT = 0.5
# For models without limits: about the amount of a usual change, as a part of the view. A spot is overlooked where the
# networks answer with less than this part of their usual answer to as much, within this part of the view's side.
_USUAL_AMOUNT, _OVERLOOKED, _REACH = 0.002, 0.4, 0.15


def concerns(scorer: Scorer) -> Iterator[str]:
    description, viewport = scorer.model.description, inspection_viewport(scorer.viewport)
    first = inspected(viewport, scorer.images[0].picture)
    yield from description["doubts"]
    if scorer.aligner and not scorer.aligner.answers_as(description["deformation"]):
        yield "This ChronoReg registers differently from the one that trained the model, which alters its scores."
    if scorer.deformations and scorer.deformations.failed:
        yield "Some of the images could not be registered to each other, so the scores lack part of their deformation."
    for number, image in enumerate(scorer.images):
        yield from _of_geometry(scorer.viewport, image)
        if (looks := description.get("looks")) and strangeness(looks, image.view) > 1:
            yield (
                f"{image.name} is unlike the images that the model was trained on, so its score may mean nothing. "
                "Check its contrast, body part and orientation."
            )
        if number:
            yield from _of_pair(scorer, number, difference_between(inspected(viewport, image.picture), first))


def _of_geometry(viewport: Viewport, image: Viewed) -> Iterator[str]:
    name, picture, ratio = image.name, image.picture, viewport.length_ratio(image.picture)
    if viewport.pixel_mm and not picture.has_scale:
        yield f"{name} has no pixel size, so it is taken to be as long as the model's images."
    elif viewport.pixel_mm and not 1 / _UNUSUAL_LENGTH_RATIO < ratio < _UNUSUAL_LENGTH_RATIO:
        yield f"{name} is {ratio:.2g} times as long as the model's images. Check its pixel size and what it covers."
    elif viewport.share_seen(picture) < LEAST_SEEN:
        yield f"{name} is larger than the model's images, and only its middle is used."
    if len(picture.channels) < viewport.channels:
        yield f"{name} is grey, but the model's images are in colour."


def _of_pair(scorer: Scorer, number: int, difference: Difference) -> Iterator[str]:
    """What a network would take for change, and change that it has not learned."""
    own_limits, image = scorer.model.description.get("limits"), scorer.images[number]
    limits = own_limits or assumed_limits(difference.change.ndim)
    if unlike := scorer.viewport.differences(image.picture, scorer.images[0].picture):
        yield f"{image.name} differs from the first image in {' and '.join(unlike)}, which may pass for change."
    if difference.overlap < _UNLIKE_CONTENT or difference.likeness < limits["likeness"]:
        yield (
            f"{image.name} looks unlike the first image, even when aligned. It may show another person, or have "
            "another contrast. If so, its score means nothing."
        )
        return
    if is_calibrated(scorer.model) and difference.gain > limits["gain"]:
        yield (
            f"The intensities of {image.name} differ from the first image's by {np.expm1(difference.gain):.0%} "
            "throughout. This model takes them to be calibrated, so that passes for change."
        )
    excess = {spot: spot.prominence / limits["prominence"][kind] for kind, spot in difference.spots.items()}
    for spot in sorted((spot for spot in excess if excess[spot] > 1), key=excess.__getitem__, reverse=True):
        if own_limits or _is_overlooked(scorer, number, difference, spot):
            yield (
                f"{image.name} is {'brighter' if spot.is_brighter else 'darker'} than the first image near "
                f"{_place(inspection_viewport(scorer.viewport), image, spot)}. The model has not learned such change, "
                "so its score and map do not reflect it truly. Look at the images, or measure it with chronoreg track."
            )
            return


def _is_overlooked(scorer: Scorer, number: int, difference: Difference, spot: Spot) -> bool:
    def near(shape: tuple[int, ...]) -> np.ndarray:
        offsets = (np.indices(shape).T + 0.5) / shape - (np.array(spot.place) + 0.5) / difference.change.shape
        return np.linalg.norm(offsets, axis=-1).T < _REACH

    amount = abs(np.mean(difference.change * near(difference.change.shape)))
    usual_answer = scorer.model.description["usual_change"] / _USUAL_AMOUNT
    return abs(scorer.effect(number, 0, near(scorer.viewport.shape))) < _OVERLOOKED * usual_answer * amount


def _place(viewport: Viewport, image: Viewed, spot: Spot) -> str:
    offsets = np.indices(viewport.shape, np.float32).T - np.array(spot.place, np.float32)
    nearness = viewport.returned(1 / (1 + np.square(offsets).sum(-1).T), image.picture)
    index = np.array(np.unravel_index(nearness.array.argmax(), nearness.array.shape)[::-1])
    voxel = f"{'pixel' if len(index) == 2 else 'voxel'} ({', '.join(map(str, index))})"
    if not image.picture.has_scale:
        return voxel
    return f"{voxel}, at ({', '.join(f'{value:.0f}' for value in nearness.grid.to_world(index[None])[0])}) mm LPS"
