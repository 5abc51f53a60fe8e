"""The part of a breath that each phase stands for."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from corelib.geometry.arrays import Doubles

_log = logging.getLogger(__name__)


def usual_weights(names: Sequence[str]) -> Doubles:
    """From the names, which are in the order of the cycle. Each bin reaches halfway to its neighbours."""
    parts = [found for name in names if (found := re.fullmatch(r"(\d+(?:\.\d+)?)(in|ex|)", name))]
    percents, equal = np.array([float(part[1]) for part in parts]), np.full(len(names), 1 / len(names))
    if len(parts) < len(names) or percents.max() > 100:
        return equal
    if all(part[2] for part in parts):
        _log.warning(
            "The phases are amplitude bins, whose durations are not stored. Those of a usual breath, which rests at "
            "0 %, are assumed for the mid-position and the average. Give the patient's own with --time-weights."
        )
        ways = np.where([part[2] == "in" for part in parts], percents, 200 - percents) / 100
        order = np.argsort(ways, kind="stable")
        return np.diff(_time_at(_edges(ways[order], 2)))[np.argsort(order)]
    # Even steps, up to rounding, may as well be a count, or a part of the cycle.
    steps = np.diff(percents)
    if steps.min() <= 0 or steps.sum() < 50 or (np.ptp(steps) <= 1 and steps.sum() < 100):
        return equal
    return np.diff(_edges(percents, 100)) / 100


def _edges(places: Doubles, period: float) -> Doubles:
    ring = np.r_[places[-1] - period, places, places[0] + period]
    return (ring[1:] + ring[:-1]) / 2


def _time_at(ways: Doubles) -> Doubles:
    """In cycles, for a depth of sin^4. The way runs from 0 to 1 while breathing in, and on to 2 while breathing out."""
    cycles = np.round(ways / 2)
    signed = ways - 2 * cycles
    return cycles + np.sign(signed) * np.arcsin(abs(signed) ** 0.25) / np.pi
