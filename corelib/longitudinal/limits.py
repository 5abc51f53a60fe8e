"""How much a subject's images usually differ in a model's cohort, which sets when a comparison warns."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from corelib.longitudinal.differences import KINDS, Difference, difference_between, inspected, inspection_viewport
from corelib.longitudinal.viewport import Viewport
from corelib.preprocessing.cohort import CohortRow
from corelib.preprocessing.picture import as_picture
from corelib.progress import Progress
from corelib.training.process_group import ProcessGroup

MOST_PAIRS = 200
_FEWEST_PAIRS = 8
# The share of ordinary pairs that may pass each limit. Most of it goes to where a lesion is told best.
_CHANCES = {kind: 0.012 if kind.endswith("core") else 0.003 for kind in KINDS}
_TAIL = 0.2
_LEAST_PROMINENCE, _LEAST_GAIN = 2.5, 0.03
# By the number of dimensions. In a coarse 3D view, any two heads share much.
_ALIKE, _LESS_ALIKE = {2: 0.5, 3: 0.75}, 0.1
_ASSUMED_PROMINENCE, _ASSUMED_GAIN = {"outline": np.inf, "rim": 6.5, "core": 4.5}, 0.08


def limits_of(
    rows: Sequence[CohortRow], viewport: Viewport, most_pairs: int, processes: ProcessGroup, progress: Progress
) -> dict[str, Any] | None:
    """For model.json, or None with too few pairs. No network takes part, so those that it was trained on serve too."""
    subjects, viewport = _drawn_pairs(rows, most_pairs), inspection_viewport(viewport)
    if sum(map(len, subjects)) < _FEWEST_PAIRS:
        return None

    def measured(pairs: list[tuple[int, int]]) -> list[Difference]:
        images = {row: inspected(viewport, as_picture(rows[row].image)) for row in set(itertools.chain(*pairs))}
        return [difference_between(images[later], images[earlier]) for earlier, later in pairs]

    found = list(itertools.chain(*processes.map(measured, subjects, progress, "Measuring the usual differences")))
    return {
        "likeness": min(
            _ALIKE[len(viewport.shape)], float(np.percentile([one.likeness for one in found], 2)) - _LESS_ALIKE
        ),
        "gain": max(_LEAST_GAIN, 2 * float(np.percentile([one.gain for one in found], 95))),
        "prominence": {
            kind: max(_LEAST_PROMINENCE, rarely_passed([one.spots[kind].prominence for one in found], chance))
            for kind, chance in _CHANCES.items()
        },
    }


def assumed_limits(dimensions: int) -> dict[str, Any]:
    """For a model that has none. It is not known what change it has seen, so they only tell what stands out."""
    prominence = {kind: _ASSUMED_PROMINENCE[kind.split()[1]] for kind in KINDS}
    return {"likeness": _ALIKE[dimensions], "gain": _ASSUMED_GAIN, "prominence": prominence}


def rarely_passed(values: Sequence[float], chance: float) -> float:
    """What one more such value passes with this chance, if their tail is exponential. Fewer values give more room."""
    count = max(round(_TAIL * len(values)), 2)
    start, *tail = sorted(values)[-count - 1 :]
    in_tail = (count + 1) / (len(values) + 1)
    return float(start + (sum(tail) - count * start) * ((in_tail / chance) ** (1 / count) - 1))


def _drawn_pairs(rows: Sequence[CohortRow], most: int) -> list[list[tuple[int, int]]]:
    """By subject. Each gives one pair before any gives a second."""
    visits, random = defaultdict(list), np.random.default_rng(0)
    for number, row in enumerate(rows):
        visits[row.subject].append(number)
    turns = [
        (turn + random.random(), subject, (earlier, later))
        for subject, own in enumerate(visits.values())
        for turn, (earlier, later) in enumerate(
            random.permutation(list(itertools.combinations(own, 2)))[:most].tolist()
        )
    ]
    drawn = defaultdict(list)
    for _, subject, pair in sorted(turns)[:most]:
        drawn[subject].append(pair)
    return list(drawn.values())
