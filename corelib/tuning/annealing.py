"""Fast simulated annealing with an adaptive Monte Carlo step (FSA-AMC; Dou et al. 2016), in the unit cube."""

import itertools
import math
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

Position = NDArray[np.float64]
Walk = Generator[Position, float, None]
"""Yields positions to try, and is sent the cost of each."""

STARTS = 20
PAPER_TEMPERATURE = 5.0
_WIDTH = 1 / 4
# The paper leaves the step's factor unbounded, but at zero it freezes the search, and far above one it is random.
_FACTOR_BOUNDS = (0.1, 1.0)
_STEPS_PER_TEMPERATURE = 5


def anneal(starts: list[Position], random: np.random.Generator, temperature: float | None) -> Walk:
    """It never ends. Without a first `temperature`, the spread of the better starting costs serves."""
    costs = []
    for position in starts:
        costs.append((yield position))
    order = np.argsort(costs, kind="stable")
    best, best_cost = starts[order[0]], costs[order[0]]
    gaps = [cost - best_cost for cost in sorted(costs) if best_cost < cost < math.inf] or [1.0]
    first_change = change = gaps[0]
    temperature = temperature or gaps[len(gaps) // 4]

    for stage in itertools.count(1):
        # At the paper's temperature nearly every step is accepted, so each stage sets out from the best.
        current, cost = best, best_cost
        for _ in range(_STEPS_PER_TEMPERATURE):
            factor = np.clip(abs(change) / first_change, *_FACTOR_BOUNDS) if math.isfinite(cost) else 1
            width = _WIDTH * factor / (math.sqrt(stage) if math.isfinite(cost) else 1)
            candidate = reflected(current + width * np.tan(np.pi * (random.random(len(current)) - 0.5)))
            candidate_cost = yield candidate
            change = candidate_cost - cost if candidate_cost != cost else 0
            if change <= 0 or random.random() < math.exp(-change * stage / temperature):
                current, cost = candidate, candidate_cost
            if cost < best_cost:
                best, best_cost = current, cost


def reflected(position: Position) -> Position:
    """Clipping would pile samples on the bounds."""
    return 1 - abs(position % 2 - 1)
