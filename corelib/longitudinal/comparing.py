"""Scoring one subject's images with a model, and mapping where they changed."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.longitudinal import maps
from corelib.longitudinal.model import Model, scores_of, viewport_of
from corelib.longitudinal.networks import PaIRNet
from corelib.longitudinal.viewport import LEAST_SEEN, Viewport
from corelib.preprocessing.cohort import Source
from corelib.preprocessing.picture import Floats, Picture, as_picture, image_from
from corelib.progress import Progress, portion, silent
from corelib.settings.checking import checked
from corelib.settings.comparison import ComparisonUse
from corelib.training.devices import needing_memory, select_device

_UNUSUAL_LENGTH_RATIO = 1.5
_UNLIKE_CONTENT = 0.5
_BYTES_PER_PIXEL = 1500

Item = TypeVar("Item")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison:
    """A score and a map for each image. Scores are relative to the first; positive is later or larger.

    A map runs from 0 to 1 on its image's grid. It shows the change since the first image, and for the first image,
    the change up to the last.
    """

    scores: list[float]
    maps: list[Volume]
    device: str

    def __repr__(self) -> str:
        return f"Comparison(scores={np.round(self.scores, 4).tolist()})"


@checked
def compare(
    model: Model,
    images: Sequence[Source],
    *,
    map: str = ComparisonUse.map,
    device: str = ComparisonUse.device,
    progress: Progress | None = None,
) -> Comparison:
    """`images` are one subject's: paths, images, arrays, or functions that load them. They need not be aligned.

    comparison = corelib.longitudinal.compare(model, ["first.nii.gz", "second.nii.gz"])
    """
    settings = ComparisonUse(map=map, device=device)
    if len(images) < 2:
        raise ChronoRegError("Comparing needs a list of at least two images.")
    names = [f"Image {number + 1}" for number in range(len(images))]
    return compare_pictures(model, viewed(viewport_of(model), images, names), settings, progress or silent)


@dataclass(frozen=True)
class Viewed:
    name: str
    picture: Picture
    view: Floats


def viewed(viewport: Viewport, images: Sequence[Source], names: Sequence[str]) -> list[Viewed]:
    found = []
    for source, name in zip(images, names, strict=True):
        image = image_from(source, name)
        try:
            found.append(Viewed(name, picture := as_picture(image), viewport.view(picture)))
        except ChronoRegError as error:
            raise error.about(name) from error
    return found


def compare_pictures(
    model: Model, images: Sequence[Viewed], settings: ComparisonUse, progress: Progress, *, warn: bool = True
) -> Comparison:
    viewport, device, flip = viewport_of(model), select_device(settings.device), model.description["settings"]["flip"]
    networks = [network if device.type == "cpu" else copy.deepcopy(network).to(device) for network in model.networks]
    views = [torch.from_numpy(image.view).to(device) for image in images]
    needed = _BYTES_PER_PIXEL * math.prod(viewport.shape)
    with torch.no_grad(), needing_memory(device, needed, "This comparison", "Choose the device cpu."):
        # Each alone, so that a score does not depend on what it is compared with.
        raw = [np.mean([scores_of(network, view[None], flip=flip) for network in networks]) for view in views]
        scores = [float(score - raw[0]) for score in raw]
        if not np.isfinite(scores).all():
            raise ChronoRegError("The model's scores are not numbers. Its weights are damaged: copy the folder again.")
        motions = [maps.rigid_motion(image.view, images[other].view) for image, other in _partners(images)]
        if settings.map == "paper":
            found = [maps.paper_map(networks, view, views[other]) for view, other in _partners(views)]
        else:
            found = _evidence_maps(networks, images, motions, scores, flip, portion(progress, 0.05, 0.95))
    volumes = [viewport.returned(values, image.picture) for values, image in zip(found, images, strict=True)]
    if settings.map == "evidence":
        volumes = _on_one_scale(volumes, np.ptp(scores), model.description["usual_change"])
    for concern in [*model.description["doubts"], *_concerns(viewport, images, motions)] if warn else ():
        _log.warning("%s", concern)
    return Comparison(scores=scores, maps=volumes, device=device.type)


def _partners(items: Sequence[Item]) -> Iterator[tuple[Item, int]]:
    """Each with the number of the image that it is compared with."""
    return ((item, 0 if number else -1) for number, item in enumerate(items))


def _evidence_maps(
    networks: Sequence[PaIRNet],
    images: Sequence[Viewed],
    motions: Sequence[maps.Motion],
    scores: Sequence[float],
    flip: bool,
    progress: Progress,
) -> list[Floats]:
    found = []
    for number, (image, other) in enumerate(_partners(images)):
        progress(number / len(images), f"Image {number + 1} of {len(images)}")
        partner = motions[number].matched(image.view, images[other].view)
        shares = maps.evidence(networks, image.view, partner, flip=flip)
        found.append(maps.outlined(shares * np.float32(np.sign(scores[number] - scores[other])), image.view, partner))
    return found


def _on_one_scale(volumes: Sequence[Volume], change: float, usual_change: float) -> list[Volume]:
    """Only a change as large as the model's usual one reaches 1: noise must not light up as a lesion does."""
    peak = max(float(volume.array.max()) for volume in volumes)
    factor = min(change / usual_change if usual_change else 1, 1) / peak if peak else 0
    return [Volume((volume.array * np.float32(factor)).clip(0, 1), volume.grid) for volume in volumes]


def _concerns(viewport: Viewport, images: Sequence[Viewed], motions: Sequence[maps.Motion]) -> Iterator[str]:
    """What a network would take for change."""
    first = images[0]
    for image, motion in zip(images, motions, strict=True):
        name, picture, ratio = image.name, image.picture, viewport.length_ratio(image.picture)
        if viewport.pixel_mm and not picture.has_scale:
            yield f"{name} has no pixel size, so it is taken to be as long as the model's images."
        elif viewport.pixel_mm and not 1 / _UNUSUAL_LENGTH_RATIO < ratio < _UNUSUAL_LENGTH_RATIO:
            yield f"{name} is {ratio:.2g} times as long as the model's images. Check its pixel size and what it covers."
        elif viewport.share_seen(picture) < LEAST_SEEN:
            yield f"{name} is larger than the model's images, and only its middle is used."
        if len(picture.channels) < viewport.channels:
            yield f"{name} is grey, but the model's images are in colour."
        if image is first:
            continue
        if motion.correlation < _UNLIKE_CONTENT:
            yield f"{name} looks unlike the first image, even when aligned. Check that both show the same subject."
        if unlike := viewport.differences(picture, first.picture):
            yield f"{name} differs from the first image in {' and '.join(unlike)}, which may pass for change."
