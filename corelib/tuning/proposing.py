"""The settings that each kind of search tries, in order."""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from corelib.settings.search import USUAL_EVALUATIONS, SearchSettings
from corelib.settings.space import Space
from corelib.tuning.annealing import STARTS, anneal

Params = dict[str, Any]
Proposals = Generator[Params, float, None]
"""Yields settings to try, and is sent the cost of each. A setting may come up again."""


def planned_evaluations(space: Space, settings: SearchSettings, start: Mapping[str, Any] | None) -> int:
    """Fewer than were asked for, where the space holds no more."""
    size = math.prod(values.count or math.inf for values in space.values())
    on_lattice = start is None or all(
        values.at(values.position(start[name])) == start[name] for name, values in space.items()
    )
    whole = settings.search == "grid" and math.isfinite(size)
    return int(min(settings.evaluations or (math.inf if whole else USUAL_EVALUATIONS), size + (not on_lattice)))


def starting_count(settings: SearchSettings) -> int:
    """How many settings annealing samples blindly. Short searches keep half of their trials for annealing."""
    return min(STARTS, max((settings.evaluations or USUAL_EVALUATIONS) // 2, 2))


def proposals(
    space: Space, settings: SearchSettings, start: Mapping[str, Any] | None, temperature: float | None, chain: int = 0
) -> Proposals:
    """`start` comes first. Chains share their blind samples, and then go their own ways."""
    first = [] if start is None else [{name: start[name] for name in space}]
    random = np.random.default_rng(settings.seed)

    def at(position: np.ndarray) -> Params:
        return {name: values.at(float(place)) for (name, values), place in zip(space.items(), position, strict=True)}

    if settings.search != "fsa-amc":
        samples = (at(random.random(len(space))) for _ in itertools.count())
        grid = settings.search == "grid"
        # Not `yield from`, which would pass the costs on.
        for params in itertools.chain(first, _grid(space, settings, start) if grid else samples):  # noqa: UP028
            yield params
        return
    starts = [np.array([values.position(params[name]) for name, values in space.items()]) for params in first]
    starts += list(random.random((starting_count(settings) - len(first), len(space))))
    walk = anneal(starts, np.random.default_rng([settings.seed, chain + 1]), temperature)
    position = next(walk)
    cost = yield first[0] if first else at(position)
    while True:
        cost = yield at(walk.send(cost))


def _grid(space: Space, settings: SearchSettings, start: Mapping[str, Any] | None) -> Iterator[Params]:
    """Every combination or, where too few evaluations are allowed, an evenly thinned grid."""
    axes = [values.values for values in space.values()]
    counts, allowed = [len(axis) for axis in axes], planned_evaluations(space, settings, start)
    whole = planned_evaluations(space, SearchSettings(search="grid"), start)
    while allowed < whole and math.prod(counts) > max(allowed - (start is not None), 1):
        counts[counts.index(max(counts))] -= 1
    thinned = [
        [axis[round(index)] for index in (np.linspace(0, len(axis) - 1, count) if count > 1 else [len(axis) // 2])]
        for axis, count in zip(axes, counts, strict=True)
    ]
    return (dict(zip(space, combination, strict=True)) for combination in itertools.product(*thinned))
