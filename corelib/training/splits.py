"""Parting a cohort by subject into training, validation and test."""

from collections.abc import Iterator, Sequence

import numpy as np

from corelib.geometry.cohort import CohortRow

SPLITS = ("train", "val", "test")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "validate": "val", "testing": "test"}
_HELD_OUT_SHARE = 0.1
_FEWEST_HELD_OUT = 2
_FEWEST_LEFT = 4


def split_problems(rows: Sequence[CohortRow]) -> Iterator[tuple[int, str]]:
    """Each with the number of its row."""
    first: dict[str, CohortRow] = {}
    any_given = any(map(_given, rows))
    for number, row in enumerate(rows):
        if not str(row.subject).strip():
            yield number, "It names no subject."
        elif any_given and _given(row) not in SPLITS:
            yield number, f"Its split is {row.split or ''!r}, but must be train, val or test."
        elif _given(earlier := first.setdefault(row.subject, row)) != _given(row):
            yield number, f"The subject is in two splits, {_given(earlier)} and {_given(row)}. Keep it in one."


def assign_splits(rows: Sequence[CohortRow], seed: int) -> list[str]:
    """Those given stay. Without a validation split, one is drawn; without any, a test split too."""
    splits = {row.subject: _given(row) or "train" for row in rows}
    wanted = ["val"] if any(map(_given, rows)) else ["val", "test"]
    pool = sorted((subject for subject, split in splits.items() if split == "train"), key=str)
    np.random.default_rng(seed).shuffle(pool)
    count = max(round(_HELD_OUT_SHARE * len(pool)), _FEWEST_HELD_OUT)
    for split in wanted:
        if split not in splits.values() and len(pool) >= count + _FEWEST_LEFT:
            splits |= {pool.pop(): split for _ in range(count)}
    return [splits[row.subject] for row in rows]


def _given(row: CohortRow) -> str:
    name = str(row.split or "").strip().lower()
    return _SPELLINGS.get(name, name)
