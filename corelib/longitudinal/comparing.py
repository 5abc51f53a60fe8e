"""Scoring one subject's images with a model, and mapping where they changed."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from corelib.errors import ChronoRegError
from corelib.geometry import Volume
from corelib.longitudinal import maps
from corelib.longitudinal.concerns import concerns
from corelib.longitudinal.covariates import Values, for_each_visit, unusual_values
from corelib.longitudinal.model import Model, covariates_of, viewport_of
from corelib.longitudinal.scoring import Scorer, Viewed, viewed
from corelib.preprocessing.cohort import Source
from corelib.preprocessing.picture import Floats
from corelib.progress import Progress, portion, silent
from corelib.settings.checking import checked
from corelib.settings.comparison import ComparisonUse
from corelib.training.devices import needing_memory, select_device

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
    covariates: Mapping[str, Any] | None = None,
    map: str = ComparisonUse.map,
    device: str = ComparisonUse.device,
    progress: Progress | None = None,
) -> Comparison:
    """`images` are one subject's: paths, images, arrays, or functions that load them. They need not be aligned.

    A model with `covariates` needs one value of each, or one for each image, as in {"age": [71, 73], "sex": "F"}.

        comparison = corelib.longitudinal.compare(model, ["first.nii.gz", "second.nii.gz"])
    """
    settings = ComparisonUse(map=map, device=device)
    if len(images) < 2:
        raise ChronoRegError("Comparing needs a list of at least two images.")
    names = [f"Image {number + 1}" for number in range(len(images))]
    return compare_pictures(
        model, viewed(viewport_of(model), images, names), covariates or {}, settings, progress or silent
    )


def compare_pictures(
    model: Model,
    images: Sequence[Viewed],
    covariates: Values,
    settings: ComparisonUse,
    progress: Progress,
    *,
    warn: bool = True,
) -> Comparison:
    viewport, device = viewport_of(model), select_device(settings.device)
    visits = for_each_visit(covariates_of(model), covariates, len(images))
    needed = _BYTES_PER_PIXEL * math.prod(viewport.shape)
    with torch.no_grad(), needing_memory(device, needed, "This comparison", "Choose the device cpu."):
        scorer = Scorer(model, images, device)
        raw = scorer.scores(visits)
        scores = (raw - raw[0]).tolist()
        if not np.isfinite(scores).all():
            raise ChronoRegError("The model's scores are not numbers. Its weights are damaged: copy the folder again.")
        if settings.map == "paper":
            found = [scorer.paper_map(*pair) for pair in _partners(range(len(images)))]
        else:
            found = _evidence_maps(scorer, scores, portion(progress, 0.05, 0.95))
        for concern in [*concerns(scorer), *unusual_values(covariates_of(model), visits)] if warn else ():
            _log.warning("%s", concern)
    volumes = [viewport.returned(values, image.picture) for values, image in zip(found, images, strict=True)]
    if settings.map == "evidence":
        volumes = _on_one_scale(volumes, np.ptp(scores), model.description["usual_change"])
    return Comparison(scores=scores, maps=volumes, device=device.type)


def _partners(items: Sequence[Item]) -> Iterator[tuple[Item, int]]:
    """Each with the number of the image that it is compared with."""
    return ((item, 0 if number else -1) for number, item in enumerate(items))


def _evidence_maps(scorer: Scorer, scores: Sequence[float], progress: Progress) -> list[Floats]:
    found, images = [], scorer.images
    for number, (image, other) in enumerate(_partners(images)):
        progress(number / len(images), f"Image {number + 1} of {len(images)}")
        motion = maps.rigid_motion(image.view, images[other].view)
        partner, shares = motion.matched(image.view, images[other].view), scorer.shares(number, other, motion)
        found.append(maps.outlined(shares * np.float32(np.sign(scores[number] - scores[other])), image.view, partner))
    return found


def _on_one_scale(volumes: Sequence[Volume], change: float, usual_change: float) -> list[Volume]:
    """Only a change as large as the model's usual one reaches 1: noise must not light up as a lesion does."""
    peak = max(float(volume.array.max()) for volume in volumes)
    factor = min(change / usual_change if usual_change else 1, 1) / peak if peak else 0
    return [Volume((volume.array * np.float32(factor)).clip(0, 1), volume.grid) for volume in volumes]
