"""A subject's visits, registered to each other, as a few numbers for each visit.

Stored models depend on all of this. `Aligner` holds the registration's parameters, and notices a change in the rest.
"""

import hashlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.longitudinal.viewport import Viewport, viewport_from
from corelib.preprocessing.picture import Floats, Picture
from corelib.progress import silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.settings.flow import SAME_CONTRAST, FeatureParameters, parameter_values
from corelib.settings.registration import RegistrationSettings

SIDES = {2: 192, 3: 56}
_PARAMETERS = FeatureParameters(data_term=SAME_CONTRAST, sliding_rounds=0, jacobian_blur=0)
# Of more visits than one above this, each is registered to only so many.
_ANCHORS = 4
# Zones overlap. They peak at these intensities under a wide blur, and at these heights above that under a narrow one.
_INTENSITIES, _HEIGHTS = (0.3, 0.65, 1.0, 1.35), np.array([-1, -0.4, 0, 0.4, 1])
_HEIGHT_FOR_BLURS = {(0, 1): 0.07, (1, 3): 0.165, (1, 12): 0.38}
_MEASURES = 3
FEATURES = _MEASURES * len(_HEIGHT_FOR_BLURS) * len(_INTENSITIES) * len(_HEIGHTS)
# A pair's features level off beyond these, so that one bad scan does not rule the weights.
_LARGE_FEATURES = np.repeat([0.45, 0.25, 0.075], FEATURES // _MEASURES)
_BACKGROUND = 0.25
_LARGE_GROWTH = 0.15
_LARGE_DIFFERENCE = 0.1
_LEAST_MISMATCH = 0.02
_LEAST_ZONE = 0.01
_PROBE_SIDE, _PROBE_TOLERANCE = 48, 0.05


@dataclass(frozen=True)
class Aligned:
    """Two views on the first one's pixels. `growth` is local volume, the other's over the first's."""

    first: Floats
    other: Floats
    growth: Floats

    def features(self) -> Doubles:
        """Each zone's mean growth, and its mean change in intensity with and without the gain."""
        _, zones, values = self._parts()
        return (values @ zones.T).ravel() / _LARGE_FEATURES

    def shares(self, weights: Doubles) -> Floats:
        """Each pixel's part of `weights @ features()`."""
        body, zones, values = self._parts()
        shares = np.zeros(body.shape, np.float32)
        shares[body] = ((weights / _LARGE_FEATURES).reshape(_MEASURES, -1) @ zones * values).sum(0)
        return shares

    def _parts(self) -> tuple[np.ndarray, Floats, Floats]:
        first, other, growth = self.first, self.other, np.log(self.growth.clip(0.1, 10))
        body = ndimage.binary_fill_holes(np.minimum(first, other) > _BACKGROUND)
        body |= not body.any()
        # Where the images still differ much, as at the edge of a skull strip, the registration says little.
        mismatch = ndimage.gaussian_filter(ndimage.gaussian_filter(other - first, 0.6) ** 2, 4)[body]
        trust = 1 / (1 + (mismatch / (2 * max(np.median(mismatch), _LEAST_MISMATCH**2))) ** 2)
        level, mean = (first + other) / 2, trust / trust.sum()
        zones = np.concatenate([_zones(level, body, *scale) for scale in _HEIGHT_FOR_BLURS.items()]) * trust
        first, other, growth, plain = first[body], other[body], growth[body], (other - first)[body]
        zones /= zones.sum(1, keepdims=True) + _LEAST_ZONE * len(trust)
        # A scanner's scale and gain drift, so these count only by what differs between zones.
        first, other, growth = (values - mean @ values for values in (first, other, growth))
        spreads = [np.sqrt(mean @ values**2) + _LEAST_MISMATCH for values in (first, other)]
        difference = (other / spreads[1] - first / spreads[0]) * np.mean(spreads)
        return body, zones, np.stack([np.tanh(growth / _LARGE_GROWTH), np.tanh(difference / _LARGE_DIFFERENCE), plain])


def _zones(level: Floats, body: np.ndarray, blurs: Sequence[float], height: float) -> Floats:
    """They tell a narrow dark cleft, such as a sulcus, from a wide dark space, and both from their banks."""
    sharp, blurred = (ndimage.gaussian_filter(level, blur)[body] for blur in blurs)
    zones = _hats(sharp - blurred, height * _HEIGHTS)[:, None] * _hats(blurred, _INTENSITIES)
    return zones.reshape(-1, len(blurred))


def _hats(values: np.ndarray, peaks: Sequence[float] | Doubles) -> Floats:
    return np.array([np.interp(values, peaks, heights) for heights in np.eye(len(peaks))], np.float32)


@dataclass(frozen=True)
class Deformations:
    """A row for each visit. They are relative to the subject's mean, so only their differences mean anything.

    `failed` counts the pairs that could not be registered.
    """

    features: Doubles
    failed: int


@dataclass(frozen=True)
class Aligner:
    """It registers on the CPU, so that a score does not depend on the device."""

    viewport: Viewport
    parameters: Mapping[str, Any]

    def record(self) -> dict[str, Any]:
        return {"frame": asdict(self.viewport), "parameters": dict(self.parameters), "probe": self._probe().tolist()}

    def answers_as(self, record: Mapping[str, Any]) -> bool:
        """Whether a drawn pair still gives the features that it gave when `record` was made."""
        return bool(
            np.linalg.norm(self._probe() - record["probe"]) <= _PROBE_TOLERANCE * np.linalg.norm(record["probe"])
        )

    def view(self, picture: Picture) -> Floats:
        return self.viewport.view(picture)[0]

    def aligned(self, first: Floats, other: Floats) -> Aligned | None:
        grid = Grid(shape=first.shape, spacing_mm=np.ones(first.ndim))
        method = method_of(RegistrationSettings(init="rigid", device="cpu", params=self.parameters))
        with suppress(ChronoRegError), quietly():
            field = method.register(ImagePair(Volume(first, grid), moving := Volume(other, grid)), silent).field
            return Aligned(first, field.warp(moving, labels=False).array, field.jacobian().array)
        return None

    def deformations(self, views: Sequence[Floats]) -> Deformations:
        """Each pair is registered both ways, and the visits get the values whose differences fit the pairs best.

        The visits are sorted by their content, so the order in which they come changes no bit.
        """
        digests = [hashlib.sha256(view.tobytes()).hexdigest() for view in views]
        _, firsts, places = np.unique(digests, return_index=True, return_inverse=True)
        links, changes, failed = [np.zeros(len(firsts))], [np.zeros(FEATURES)], 0
        for a, b in _linked(len(firsts)):
            there, back = (self.aligned(views[firsts[x]], views[firsts[y]]) for x, y in ((a, b), (b, a)))
            if there and back:
                links.append(np.subtract(*np.eye(len(firsts))[[b, a]]))
                changes.append(np.tanh((there.features() - back.features()) / 2))
            else:
                failed += 1
        return Deformations((np.linalg.pinv(links) @ changes)[places], failed)

    def _probe(self) -> Doubles:
        y, x = np.indices([_PROBE_SIDE] * 2, np.float32) / _PROBE_SIDE - 0.5
        body = (12 - 28 * np.hypot(y, x)).clip(0, 1) * (1 + 0.2 * np.sin(31 * y) * np.cos(23 * x))
        first, other = (body * (0.5 + 30 * (np.hypot(y - 0.05, x) - radius)).clip(0.3, 1) for radius in (0.14, 0.16))
        aligned = self.aligned(first, other)
        return aligned.features() if aligned else np.zeros(FEATURES)


@contextmanager
def quietly() -> Iterator[None]:
    """A registration's remarks are about its own options and images, which are not the user's here."""
    levels = {(logger := logging.getLogger(f"corelib.{name}")): logger.level for name in ("registration", "tracking")}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def new_aligner(viewport: Viewport) -> Aligner:
    return Aligner(viewport, parameter_values(_PARAMETERS))


def stored_aligner(record: Mapping[str, Any]) -> Aligner:
    """A parameter that is newer than the record must be given the value that turns it off, as `overridden` does."""
    return Aligner(viewport_from(record["frame"]), record["parameters"])


def registrations(visits: int) -> int:
    return 2 * len(list(_linked(visits)))


def _linked(visits: int) -> Iterator[tuple[int, int]]:
    return (pair for pair in itertools.combinations(range(visits), 2) if pair[0] < _ANCHORS)
