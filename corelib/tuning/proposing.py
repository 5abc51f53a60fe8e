"""The settings that each kind of search tries, in order."""

import itertools
import math
from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from corelib.settings.search import USUAL_EVALUATIONS, SearchSettings
from corelib.settings.space import Choice, Space
from corelib.tuning import annealing, parzen

Params = dict[str, Any]
Proposals = Generator[Params, float, None]
"""Yields settings to try, and is sent the cost of each. A setting may come up again."""


def planned_evaluations(space: Space, settings: SearchSettings, start: Mapping[str, Any] | None) -> int:
    """Fewer than were asked for, where the space or its grid holds no more."""
    if settings.search == "grid":
        space = _grid(space, settings, start)
    usual = math.inf if settings.search == "grid" else USUAL_EVALUATIONS
    return int(min(settings.evaluations or usual, _size(space, start)))


def _size(space: Space, start: Mapping[str, Any] | None) -> float:
    apart = start is not None and any(
        axis.at(axis.position(start[name])) != start[name] for name, axis in space.items()
    )
    return math.prod(axis.count or math.inf for axis in space.values()) + apart


def starting_count(settings: SearchSettings) -> int:
    """How many settings an adaptive search samples blindly. A short one keeps half of its trials for adapting."""
    usual = parzen.STARTS if settings.search == "tpe" else annealing.STARTS
    return min(usual, max((settings.evaluations or USUAL_EVALUATIONS) // 2, 2))


def proposals(
    space: Space, settings: SearchSettings, start: Mapping[str, Any] | None, temperature: float | None, chain: int = 0
) -> Proposals:
    """`start` comes first. Chains share their blind samples, and then go their own ways."""
    first = [] if start is None else [{name: start[name] for name in space}]
    random = np.random.default_rng(settings.seed)

    def at(position: np.ndarray) -> Params:
        return {name: values.at(float(place)) for (name, values), place in zip(space.items(), position, strict=True)}

    if not settings.is_adaptive:
        samples = (at(random.random(len(space))) for _ in itertools.count())
        if settings.search == "grid":
            axes = (axis.values for axis in _grid(space, settings, start).values())
            samples = (dict(zip(space, combination, strict=True)) for combination in itertools.product(*axes))
        # Not `yield from`, which would pass the costs on.
        for params in itertools.chain(first, samples):  # noqa: UP028
            yield params
        return
    starts = [np.array([values.position(params[name]) for name, values in space.items()]) for params in first]
    starts += list(random.random((starting_count(settings) - len(first), len(space))))
    own = np.random.default_rng([settings.seed, chain + 1])
    if settings.search == "tpe":
        walk = parzen.estimate(starts, own, lambda position: repr(at(position)))
    else:
        walk = annealing.anneal(starts, own, temperature)
    position = next(walk)
    cost = yield first[0] if first else at(position)
    with suppress(StopIteration):
        while True:
            cost = yield at(walk.send(cost))
    # An unlisted start hides the listed setting nearest to it.
    yield at(position)


def _grid(space: Space, settings: SearchSettings, start: Mapping[str, Any] | None) -> Space:
    """Every value or, where too few evaluations are allowed, the middles of equal parts of each axis."""
    counts, grid = {name: len(axis.values) for name, axis in space.items()}, dict(space)
    while 0 < settings.evaluations < _size(grid, start) and max(counts.values()) > 1:
        # The first parameter matters most, so it is thinned last.
        name = max(reversed(counts), key=counts.__getitem__)
        counts[name] -= 1
        grid[name] = Choice(space[name].at((part + 0.5) / counts[name]) for part in range(counts[name]))
    return grid
