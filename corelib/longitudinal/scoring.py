"""One subject's images as a model sees them: their scores, and each pixel's share in a change of score."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles
from corelib.longitudinal import maps
from corelib.longitudinal.covariates import Values, terms_of
from corelib.longitudinal.deformation import Deformations, stored_aligner
from corelib.longitudinal.model import Model, covariates_of, mixes_of, scores_of, viewport_of, weights_of
from corelib.longitudinal.viewport import Viewport, mean_brightness, resized
from corelib.preprocessing.cohort import Source
from corelib.preprocessing.picture import Floats, Picture, as_picture, image_from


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


class Scorer:
    """Images are named by their number. A `motion` takes an image's view to that of the `other`."""

    def __init__(self, model: Model, images: Sequence[Viewed], device: torch.device) -> None:
        self.model, self.images, self.viewport, self._device = model, images, viewport_of(model), device
        self._networks = [one if device.type == "cpu" else copy.deepcopy(one).to(device) for one in model.networks]
        self._flip, self._mixes = model.description["settings"]["flip"], mixes_of(model)
        self._windows = [mix["window"] and tuple(mix["window"]) for mix in self._mixes]
        self._views = {
            window: [replace(self.viewport, window=window).view(one.picture) if window else one.view for one in images]
            for window in self._windows
        }
        self.aligner = model.description.get("deformation") and stored_aligner(model.description["deformation"])

    def scores(self, covariates: Sequence[Values]) -> Doubles:
        """Each network sees each image alone. Only the deformation depends on what it is compared with."""
        says = [mix["weights"]["network"][0] for mix in self._mixes]
        scores = np.mean([say * self._own(k, self._views[self._windows[k]]) for k, say in enumerate(says)], 0)
        if (weights := weights_of(self.model, "brightness")) is not None:
            scores += weights * [mean_brightness(image.picture) for image in self.images]
        if (weights := weights_of(self.model, "covariates")) is not None:
            scores += terms_of(covariates_of(self.model), covariates) @ weights
        if self.deformations:
            scores += (self.deformations.features * weights_of(self.model, "deformation")).sum(1)
        return scores

    @cached_property
    def deformations(self) -> Deformations | None:
        return self.aligner.deformations(self._fine_views) if self.aligner else None

    def shares(self, number: int, other: int, motion: maps.Motion) -> Floats:
        """Of the image's score less the other's, in its view. Covariates have no place."""
        picture, shares = self.images[number].picture, np.zeros(self.viewport.shape, np.float32)
        pairs = self._matched(number, other, motion)
        for network, window, mix in zip(self._networks, self._windows, self._mixes, strict=True):
            say = mix["weights"]["network"][0] / len(self._networks)
            shares += say * maps.evidence([network], *pairs[window], flip=self._flip)
        if (weights := weights_of(self.model, "brightness")) is not None:
            view, span = self.images[number].view, np.ptp(self.viewport.window or self.viewport.own_window(picture))
            difference = (view - motion.matched(view, self.images[other].view)).mean(0)
            shares += weights[0] * span / self.viewport.lengths(picture).prod() * difference
        weights = weights_of(self.model, "deformation")
        if self.aligner and (aligned := self.aligner.aligned(self._fine_views[number], self._fine_views[other])):
            steps = self.aligner.viewport.steps(picture) / self.viewport.steps(picture)
            shares -= resized(aligned.shares(weights)[None], self.viewport.shape, steps)[0] * steps.prod()
        return shares

    def effect(self, number: int, other: int, region: np.ndarray) -> float:
        """How much the networks' score falls when the region is made to look as it does in the other image."""
        motion = maps.rigid_motion(self.images[number].view, self.images[other].view)
        pairs, falls = self._matched(number, other, motion), []
        for k, window in enumerate(self._windows):
            view, partner = pairs[window]
            falls.append(np.subtract(*self._own(k, [view, np.where(region, partner, view)])))
        return float(np.mean(falls))

    def paper_map(self, number: int, other: int) -> Floats:
        views = [[self._tensor(self._views[window][k]) for window in self._windows] for k in (number, other)]
        return maps.paper_map(self._networks, *views)

    @cached_property
    def _fine_views(self) -> list[Floats]:
        return [self.aligner.view(image.picture) for image in self.images] if self.aligner else []

    def _matched(self, number: int, other: int, motion: maps.Motion) -> dict[object, tuple[Floats, Floats]]:
        return {key: (own[number], motion.matched(own[number], own[other])) for key, own in self._views.items()}

    def _own(self, network: int, views: Sequence[Floats]) -> Doubles:
        alone = (self._tensor(view)[None] for view in views)
        return np.concatenate([scores_of(self._networks[network], view, flip=self._flip) for view in alone])

    def _tensor(self, view: Floats) -> torch.Tensor:
        return torch.from_numpy(view).to(self._device)
