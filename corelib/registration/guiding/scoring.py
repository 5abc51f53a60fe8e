"""What has pulled a field cannot score it."""

import logging
from dataclasses import replace

import numpy as np

from corelib.quality.landmark_error import LandmarkPairs
from corelib.registration.pair import ImagePair
from corelib.results.measures import Guiding

_SAME_POINT_MM = 1.0

_log = logging.getLogger(__name__)


def joined(first: Guiding | None, second: Guiding | None) -> Guiding | None:
    if not (first and second):
        return first or second
    return Guiding(
        fixed_mm=first["fixed_mm"] + second["fixed_mm"],
        moving_mm=first["moving_mm"] + second["moving_mm"],
        structures=first["structures"] + second["structures"],
        rigid=first["rigid"] + second["rigid"],
    )


def without_guiding(pair: ImagePair, guiding: Guiding | None) -> ImagePair:
    if not guiding:
        return pair
    pulled = {name.strip().casefold() for name in guiding["structures"]}
    names = [next(one.name for one in sides if one) for sides in pair.structures]
    if seen := [name for name in names if name.strip().casefold() in pulled]:
        _log.warning("These structures also guide, so they do not count in the checks: %s.", ", ".join(seen))
    structures = [sides for sides, name in zip(pair.structures, names, strict=True) if name not in seen]
    return replace(pair, landmarks=pair.landmarks and without_guides(pair.landmarks, guiding), structures=structures)


def without_guides(scoring: LandmarkPairs, guiding: Guiding) -> LandmarkPairs | None:
    """The pairs with neither point on a guiding one. None if that leaves none."""
    kept = np.ones(len(scoring.labels), bool)
    for points, guides in ((scoring.fixed_mm, guiding["fixed_mm"]), (scoring.moving_mm, guiding["moving_mm"])):
        for guide in guides:
            kept &= np.linalg.norm(points - guide, axis=1) > _SAME_POINT_MM
    if not kept.all():
        _log.warning("%d of %d landmark pairs also guide, so they do not count in the error.", sum(~kept), len(kept))
    labels = tuple(label for label, counts in zip(scoring.labels, kept, strict=True) if counts)
    left = replace(scoring, labels=labels, fixed_mm=scoring.fixed_mm[kept], moving_mm=scoring.moving_mm[kept])
    return left if labels else None
