"""`minimise`, and what it returns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from corelib.errors import ChronoRegError
from corelib.progress import Progress, silent
from corelib.settings.checking import checked
from corelib.settings.search import SearchSettings
from corelib.settings.space import Space, check_space
from corelib.tuning.proposing import Params, planned_evaluations, proposals

# A search that proposes nothing new for this long has covered what it can reach.
_MOST_REPEATS = 20_000


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One setting and its cost."""

    params: Mapping[str, Any]
    cost: float


@dataclass(frozen=True, kw_only=True)
class Search:
    """Every trial in the order of trying, and the first of those with the least cost."""

    trials: tuple[Trial, ...]
    best: Trial


@checked
def minimise(
    objective: Callable[[Params], float],
    space: Space,
    *,
    search: str = SearchSettings.search,
    evaluations: int = SearchSettings.evaluations,
    seed: int = SearchSettings.seed,
    start: Mapping[str, Any] | None = None,
    temperature: float | None = None,
    progress: Progress | None = None,
) -> Search:
    """Find the setting for which `objective(params)` is least. NaN or an infinite cost rules a setting out.

    No setting is tried twice. `start` is tried first. `temperature` is annealing's first, in the cost's unit;
    by default it follows the spread of the first costs.

    >>> from corelib.tuning import Range
    >>> minimise(lambda params: abs(params["x"] - 12), {"x": Range(0, 40, step=1)}).best
    Trial(params={'x': 12}, cost=0.0)
    """
    settings, report = SearchSettings(search=search, evaluations=evaluations, seed=seed), progress or silent
    check_space(space)
    if start is not None and set(start) != set(space):
        raise ChronoRegError(f"start needs one value for each of {', '.join(space)}, and no others.")
    if temperature is not None and not temperature > 0:
        raise ChronoRegError(f"temperature must be positive, not {temperature!r}.")
    trials: list[Trial] = []
    planned, least = planned_evaluations(space, settings, start), math.inf

    def evaluate(params: Params) -> list[float]:
        nonlocal least
        returned = objective(dict(params))
        try:
            cost = float(returned)
        except (TypeError, ValueError) as error:
            raise ChronoRegError(f"objective must return a number, not {type(returned).__name__}.") from error
        trials.append(Trial(params=params, cost=cost if math.isfinite(cost) else math.inf))
        least = min(least, trials[-1].cost)
        report(len(trials) / planned, f"Trial {len(trials)} of {planned}; best {least:.4g}")
        return [trials[-1].cost]

    run_chains(evaluate, space, settings, start, temperature, chains=1)
    if least == math.inf:
        raise ChronoRegError(f"None of the {len(trials)} settings that were tried had a finite cost.")
    return Search(trials=tuple(trials), best=min(trials, key=lambda trial: trial.cost))


def run_chains(
    evaluate: Callable[[Params], list[float]],
    space: Space,
    settings: SearchSettings,
    start: Mapping[str, Any] | None,
    temperature: float | None,
    *,
    chains: int,
) -> list[set[int]]:
    """Let several searches take turns. `evaluate` gives a new setting's cost for each, and sees none twice.

    Returns, for each chain, the numbers from 0 of the trials that it asked for.
    """
    walks = [proposals(space, settings, start, temperature, chain) for chain in range(chains)]
    proposed = [next(walk) for walk in walks]
    numbers: dict[str, int] = {}
    costs: list[list[float]] = []
    visited: list[set[int]] = [set() for _ in walks]
    planned, repeats = planned_evaluations(space, settings, start), 0
    while repeats < _MOST_REPEATS:
        for chain, walk in enumerate(walks):
            key = _key(proposed[chain])
            repeats = repeats + 1 if key in numbers else 0
            if key not in numbers:
                if len(costs) == planned:
                    return visited
                numbers[key] = len(costs)
                costs.append(evaluate(proposed[chain]))
            visited[chain].add(numbers[key])
            try:
                proposed[chain] = walk.send(costs[numbers[key]][chain])
            except StopIteration:
                repeats = _MOST_REPEATS
    return visited


def _key(params: Params) -> str:
    """A choice may hold values that cannot be hashed."""
    return repr([int(value) if isinstance(value, float) and value.is_integer() else value for value in params.values()])
