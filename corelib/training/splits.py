"""Parting a cohort by subject into training, validation and test."""

from collections.abc import Iterator, Sequence

import numpy as np

from corelib.preprocessing.cohort import CohortRow

SPLITS = ("train", "val", "test")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "validate": "val", "testing": "test"}
_FEWEST_HELD_OUT = 2
_FEWEST_LEFT = 4


def unit_of(row: CohortRow) -> str:
    """What is never parted: the group, or else the subject."""
    return str(row.subject if row.group is None else row.group)


def has_splits(rows: Sequence[CohortRow]) -> bool:
    return any(map(_given, rows))


def split_problems(rows: Sequence[CohortRow]) -> Iterator[tuple[int, str]]:
    """Each with the number of its row."""
    of_subject: dict[str, CohortRow] = {}
    of_unit: dict[str, CohortRow] = {}
    any_given, any_group = has_splits(rows), any(row.group is not None for row in rows)
    for number, row in enumerate(rows):
        if not str(row.subject).strip():
            yield number, "It names no subject."
        elif any_group and row.group is None:
            yield number, "It names no group. Fill in every row, without merged cells."
        elif any_given and _given(row) not in SPLITS:
            yield number, f"Its split is {row.split or ''!r}, but must be train, val or test."
        elif (earlier := of_subject.setdefault(row.subject, row)).group != row.group:
            yield number, f"The subject is in two groups, {earlier.group!r} and {row.group!r}. Rename one subject."
        elif _given(earlier := of_unit.setdefault(unit_of(row), row)) != _given(row):
            who = "The subject" if earlier.subject == row.subject else f"Its group, {row.group!r},"
            yield number, f"{who} is in two splits, {_given(earlier)} and {_given(row)}. Keep it in one."


def assign_splits(rows: Sequence[CohortRow], seed: int, held_out_share: float = 0.1) -> list[str]:
    """Those given stay. Without a validation split, one is drawn; without any, a test split too."""
    splits = {unit_of(row): _given(row) or "train" for row in rows}
    wanted = ["val"] if has_splits(rows) else ["val", "test"]
    pool = sorted(unit for unit, split in splits.items() if split == "train")
    np.random.default_rng(seed).shuffle(pool)
    count = max(round(held_out_share * len(pool)), _FEWEST_HELD_OUT)
    for split in wanted:
        if split not in splits.values() and len(pool) >= count + _FEWEST_LEFT:
            splits |= {pool.pop(): split for _ in range(count)}
    return [splits[unit_of(row)] for row in rows]


def assign_folds(rows: Sequence[CohortRow], seed: int, folds: int, held_out_share: float) -> list[list[str]]:
    """Each row's split in each fold. Every row is in the test split once."""
    units = sorted(set(map(unit_of, rows)))
    np.random.default_rng(seed).shuffle(units)
    assignments = []
    for fold in range(folds):
        # Starting from the next fold, so that each fold validates on other subjects.
        rest = [unit for step in range(1, folds) for unit in units[(fold + step) % folds :: folds]]
        count = max(round(held_out_share * len(rest)), 1) if len(rest) > 2 else 0
        splits = dict.fromkeys(rest[:count], "val") | dict.fromkeys(rest[count:], "train")
        assignments.append([splits.get(unit_of(row), "test") for row in rows])
    return assignments


def _given(row: CohortRow) -> str:
    name = str(row.split or "").strip().lower()
    return _SPELLINGS.get(name, name)
