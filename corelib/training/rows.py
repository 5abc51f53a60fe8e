"""Checks of a cohort's rows, which list all the bad ones at once."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.grid import Grid, corners_mm
from corelib.preprocessing.cohort import CohortRow


def require_rows(cohort: object) -> None:
    if not isinstance(cohort, Sequence) or not all(isinstance(row, CohortRow) for row in cohort):
        raise ChronoRegError(
            "A cohort is a list of corelib.CohortRow. read_cohort and read_visits make one from a table."
        )


def refuse(rows: Sequence[CohortRow], problems: Sequence[tuple[int, str]]) -> None:
    """Raises if there are any. Each problem comes with the number of its row."""
    if problems:
        lines = "".join(f"\n  {rows[number]}: {text}" for number, text in sorted(problems))
        raise ChronoRegError(f"{len(dict(problems))} of the cohort's {len(rows)} rows cannot be used:{lines}")


def refuse_leaks(placed: Sequence[tuple[CohortRow, str, str]]) -> None:
    """One image must not be in two splits. Each row comes with its image's digest and its split."""
    first: dict[str, tuple[CohortRow, str]] = {}
    problems = []
    for number, (row, digest, split) in enumerate(placed):
        earlier, earlier_split = first.setdefault(digest, (row, split))
        if earlier_split != split:
            problems.append((number, f"It has the same image as another split's row: {earlier}. Remove one."))
    refuse([row for row, _, _ in placed], problems)


def voxel_digest(array: NDArray[Any], grid: Grid) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(array).data)
    digest.update((corners_mm(grid).round(2) + 0.0).tobytes())
    return digest.hexdigest()
