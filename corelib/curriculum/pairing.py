"""Which scans are registered to which. A pair is the numbers of its fixed and its moving scan."""

import logging

import numpy as np

from corelib.curriculum.store import Store
from corelib.curriculum.survey import ATLAS

Pairs = list[tuple[int, int]]

_MOST_VALIDATION_PAIRS = 32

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
    """Each image with the next. Those with labels come first."""
    numbers = store.numbers("val")
    if not numbers:
        _log.warning("The cohort is too small to hold any scans out, so the validation figures are optimistic.")
        numbers = store.numbers("train")
    return _with_next(store, sorted(numbers, key=lambda number: not store.members[number].facts.labels))[
        :_MOST_VALIDATION_PAIRS
    ]


def evaluation_pairs(store: Store) -> Pairs:
    """Consecutive rows of the test split, so that no scan is in two pairs. An odd last one takes the first."""
    return _with_next(store, store.numbers("test"))[:: 1 if store.numbers(ATLAS) else 2]


def _with_next(store: Store, numbers: list[int]) -> Pairs:
    if atlas := store.numbers(ATLAS):
        return [(number, atlas[0]) for number in numbers]
    partners = numbers[1:] + numbers[:1] if len(numbers) > 1 else store.numbers("train")
    return list(zip(numbers, partners, strict=False))
