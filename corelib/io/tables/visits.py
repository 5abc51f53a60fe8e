"""Tables that list each subject's images over time."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.io.images.pictures import read_image
from corelib.io.tables.delimited import Row, is_number, parse_column
from corelib.io.tables.listings import (
    UNKNOWN,
    filling,
    find_column,
    listed_path,
    read_listing,
    report_unused,
    require_width,
)
from corelib.io.tables.times import parse_times
from corelib.preprocessing.cohort import CohortRow, Image
from corelib.settings.checking import check
from corelib.settings.inputs import VisitColumns
from corelib.settings.registration import comma_separated

_log = logging.getLogger(__name__)


def read_visits(path: AnyPath, **columns: Any) -> list[CohortRow]:
    """The rows of a CSV, TSV or xlsx table with the columns subject, time and image. No image is read yet.

    `columns` are the table's options of `chronoreg train-comparison`. Dates become days since the subject's first.

        visits = corelib.read_visits("visits.xlsx", time_column="Scan date", image_pattern="scans/{Scan ID}.png")
    """
    named = VisitColumns(**columns)
    check("covariates", named.covariates, str | Sequence[str] | None)
    with reading(path) as source:
        header, rows = read_listing(source, named.subject_column)
        found = _columns(header, named)
        image_of, folder = _image_names(header, named), source.absolute().parent
        names = comma_separated(named.covariates) if isinstance(named.covariates, str) else named.covariates or ()
        others = {name: find_column(header, name, required=True) or 0 for name in names}
        if found.get("target") in others.values():
            raise ChronoRegError("The target cannot be a covariate too.")
        rows = _complete(rows, found, others, named, image_of, folder)
        covariates = {name: _numbers_or_words(rows, column) for name, column in others.items()}
        subjects = [row.cell(found["subject"]) for row in rows]
        try:
            times = _times(rows, subjects, found["time"], named.date_order) if "time" in found else {}
        except ChronoRegError as error:
            if named.time_column or not named.target:
                raise
            _log.warning("The times are not used. %s", error)
            times = {}
        targets, measures = (_numbers(rows, found[role]) if role in found else {} for role in ("target", "measure"))

    def image(row: Row) -> Image:
        require_width(row, header)
        return read_image(listed_path(image_of(row), folder))

    return [
        CohortRow(
            subject=subject,
            image=partial(image, row),
            **{role: row.cell(found[role]) or None for role in ("split", "group") if role in found},
            time=times.get(row.line),
            target=targets.get(row.line),
            measure=measures.get(row.line),
            covariates={name: values[row.line] for name, values in covariates.items()} or None,
            line=row.line,
        )
        for row, subject in zip(rows, subjects, strict=True)
    ]


def _columns(header: Row, named: VisitColumns) -> dict[str, int]:
    """A group is only used where it is named: a column of that name usually holds the diagnosis."""
    required = {
        "subject": named.subject_column,
        "time": named.time_column or (None if named.target else "time"),
        "split": named.split_column,
        "group": named.group_column,
        "target": named.target,
        "measure": named.measure,
    }
    found = {
        role: find_column(header, name or role, required=bool(name))
        for role, name in required.items()
        if name or role in ("time", "split")
    }
    if any(re.search(r"(?i)split|partition|train|^(sub)?set$", name) for name in header.cells):
        report_unused(header, found | {"image": find_column(header, named.image_column, required=False) or 0})
    return {role: column for role, column in found.items() if column is not None}


def _image_names(header: Row, named: VisitColumns) -> Callable[[Row], str]:
    pattern = named.image_pattern
    if not pattern:
        return partial(Row.cell, column=find_column(header, named.image_column, required=True) or 0)
    return filling(pattern, header)


def _complete(
    rows: list[Row],
    found: dict[str, int],
    covariates: dict[str, int],
    named: VisitColumns,
    image_of: Callable[[Row], str],
    folder: Path,
) -> list[Row]:
    """A missed visit leaves a row without an image. A path that was typed out and is wrong is refused later."""
    role = "target" if named.target else "time"
    needed = {role: found[role], **covariates}

    def lack(row: Row) -> str:
        if image_of(row).casefold() in UNKNOWN:
            return "no image"
        if named.image_pattern and not listed_path(image_of(row), folder).exists():
            return f"no file {image_of(row)}"
        return next((f"no {name}" for name, column in needed.items() if row.cell(column).casefold() in UNKNOWN), "")

    lacks = {row.line: text for row in rows if (text := lack(row))}
    lines = [f"line {line} has {text}" for line, text in lacks.items()]
    if 2 * len(lacks) > len(rows):
        raise ChronoRegError(
            f"{len(lacks)} of its {len(rows)} rows are incomplete: {'; '.join(lines[:3])}.",
            "Check the columns. Paths start from the table's folder.",
        )
    if lacks:
        _log.warning("%d of the table's %d rows are left out: %s.", len(lacks), len(rows), "; ".join(lines))
    return [row for row in rows if row.line not in lacks]


def _numbers(rows: Sequence[Row], column: int) -> dict[int, float]:
    """By line, where the cell has a value."""
    known = [row for row in rows if row.cell(column).casefold() not in UNKNOWN]
    plain = [replace(row, cells=[row.cell(column).removesuffix("%").strip()]) for row in known]
    return dict(zip((row.line for row in known), parse_column(plain, 0), strict=True))


def _numbers_or_words(rows: Sequence[Row], column: int) -> Mapping[int, float | str]:
    """Among numbers, a word is a mistake."""
    if 2 * sum(is_number(row.cell(column)) for row in rows) > len(rows):
        return _numbers(rows, column)
    return {row.line: row.cell(column) for row in rows}


def _times(rows: Sequence[Row], subjects: Sequence[str], column: int, date_order: str | None) -> dict[int, float]:
    known = {
        row.line: subject
        for row, subject in zip(rows, subjects, strict=True)
        if row.cell(column).casefold() not in UNKNOWN
    }
    values, are_dates = parse_times([row for row in rows if row.line in known], column, date_order)
    first: dict[str, float] = {}
    for subject, value in zip(known.values(), values, strict=True) if are_dates else ():
        first[subject] = min(value, first.get(subject, value))
    return {line: value - first.get(subject, 0) for (line, subject), value in zip(known.items(), values, strict=True)}
