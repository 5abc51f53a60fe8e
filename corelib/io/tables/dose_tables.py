"""Tables of dose: each phase's dose and weight, and DVHs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.io.tables.delimited import parse_column, write_table
from corelib.io.tables.listings import find_column, listed_path, read_listing

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class PhaseDose:
    phase: str
    dose: Path
    weight: float | None


def read_doses(path: Path) -> list[PhaseDose]:
    """The columns are phase, dose and, optionally, weight."""
    with reading(path) as source:
        header, rows = read_listing(source, "phase", percentages=True)
        phase, dose = (find_column(header, name, required=True) or 0 for name in ("phase", "dose"))
        column = find_column(header, "weight", required=False)
        if column is None and (
            others := [name for k, name in enumerate(header.cells) if name and k not in (phase, dose)]
        ):
            raise ChronoRegError(f"It has no column 'weight', but has {', '.join(others)}.", "Rename or remove that.")
        rows = [row for row in rows if row.cell(dose) or row.cell(phase).casefold() not in ("", "total", "sum")]
        weights: list[float | None] = [None] * len(rows)
        if column is not None:
            plain = parse_column([replace(row, cells=[row.cell(column).removesuffix("%").strip()]) for row in rows], 0)
            weights = [value / 100 ** row.cell(column).endswith("%") for row, value in zip(rows, plain, strict=True)]
        for row, weight in zip(rows, weights, strict=True):
            if not (row.cell(phase) and row.cell(dose)) or (weight or 0) < 0 or any(row.cells[len(header.cells) :]):
                raise ChronoRegError(
                    f"Line {row.line} needs a phase, a dose and a weight of 0 or more, and nothing else."
                )
        folder = source.absolute().parent
        return [
            PhaseDose(row.cell(phase), listed_path(row.cell(dose), folder), weight)
            for row, weight in zip(rows, weights, strict=True)
        ]


def write_histograms(path: Path, levels: np.ndarray, curves: Iterable[tuple[str, np.ndarray]]) -> None:
    header, values = zip(("dose", levels), *curves, strict=True)
    write_table(path, header, np.transpose(values).round(5).tolist())
