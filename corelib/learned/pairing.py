"""Which scans are registered to which. A pair is the numbers of its fixed and its moving scan."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from corelib.learned.inspection import ATLAS
from corelib.learned.store import Store

Pairs = list[tuple[int, int]]
Item = TypeVar("Item")

_MOST_VALIDATION_PAIRS = 32
_AFFORDABLE_VOXELS, _FEWEST_AFFORDABLE = 2**20, 3

_log = logging.getLogger(__name__)


def training_pairs(store: Store, fixed_numbers: list[int], random: np.random.Generator) -> Pairs:
    """Each image in a random order, with the atlas or with another subject's image."""
    partners = store.numbers(ATLAS) or store.numbers("train")
    subjects = [member.row.subject for member in store.members]
    several = len({subjects[number] for number in partners}) > 1
    pairs = []
    for fixed in random.permutation(fixed_numbers).tolist():
        moving = fixed
        while moving == fixed or (several and subjects[moving] == subjects[fixed]):
            moving = partners[random.integers(len(partners))]
        pairs.append((fixed, moving))
    return pairs


def validation_pairs(store: Store) -> Pairs:
    """Each image with the next subject's. Those with labels come first."""
    numbers = store.numbers("val")
    if not numbers:
        _log.warning("The cohort is too small to hold any scans out, so the validation figures are optimistic.")
        numbers = store.numbers("train")
    labelled_first = sorted(_in_turns(store, numbers), key=lambda number: not store.members[number].facts.labels)
    return _with_next(store, labelled_first[:_MOST_VALIDATION_PAIRS], "validation")


def affordable(store: Store, items: list[Item]) -> list[Item]:
    """The first few scans or pairs, for what is slow to measure. The larger the scans, the fewer."""
    return items[: max(_AFFORDABLE_VOXELS // math.prod(store.usual_shape), _FEWEST_AFFORDABLE)]


def evaluation_pairs(store: Store) -> Pairs:
    """Consecutive rows of the test split, so that no scan is in two pairs. An odd last one takes the first."""
    return _with_next(store, _in_turns(store, store.numbers("test")), "test")[:: 1 if store.numbers(ATLAS) else 2]


def _in_turns(store: Store, numbers: list[int]) -> list[int]:
    """Each subject's first scan, then each one's second, and so on."""
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(numbers, key=lambda number: next(counters[store.members[number].row.subject]))


def _with_next(store: Store, numbers: list[int], role: str) -> Pairs:
    if atlas := store.numbers(ATLAS):
        return [(number, atlas[0]) for number in numbers]
    subjects, pairs = [member.row.subject for member in store.members], []
    spare = store.numbers("train")
    if len({subjects[number] for number in numbers}) == 1 and numbers[0] not in spare:
        _log.warning("The %s split has one subject, who is paired with a training image. That is optimistic.", role)
    for place, fixed in enumerate(numbers):
        others = [*numbers[place + 1 :], *numbers[:place], *spare]
        # Two scans of one patient would flatter a network that is to register between patients.
        pairs.append((fixed, next((other for other in others if subjects[other] != subjects[fixed]), others[0])))
    return pairs
