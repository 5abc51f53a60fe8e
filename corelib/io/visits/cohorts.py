"""A cohort's subjects and their visits, from a table."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.io.tables.delimited import Row, parse_column, unescaped
from corelib.io.tables.listings import (
    PLAIN_NAME,
    UNKNOWN,
    coded_name,
    filling,
    find_column,
    listed_path,
    read_listing,
    require_width,
)
from corelib.io.visits.scans import Patient
from corelib.io.visits.times import Times, times_in
from corelib.settings.visits import CohortLayout, VisitOptions

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Visit:
    """`image` and `structures` are as they are listed. One with a `lack` is left out; a `fault` fails its subject."""

    label: str
    image: str
    structures: str = ""
    series: str | None = None
    time: Times | None = None
    others: Mapping[str, object] = field(default_factory=dict)
    lack: str = ""
    fault: str = ""


@dataclass(frozen=True)
class Subject:
    """`visits` are in order. Without a `patient` there is a `problem`, or there are too few visits."""

    name: str
    folder: str
    visits: list[Visit]
    left_out: list[Visit]
    patient: Patient | None
    problem: str


def read_table(path: Path, layout: CohortLayout, options: VisitOptions) -> list[Subject]:
    with reading(path) as source:
        header, rows = read_listing(source, layout.subject_column)
        rows = [Row(row.line, list(map(unescaped, row.cells))) for row in rows]
        folder, others = source.absolute().parent, dict(enumerate(header.cells))

        def column(name: str | None, default: str = "") -> Callable[[Row], str] | None:
            if (found := find_column(header, name or default, required=bool(name))) is None:
                return None
            others.pop(found, None)
            return lambda row: "" if row.cell(found).casefold() in UNKNOWN else row.cell(found)

        # A subject may well be called NA.
        others.pop(subject := find_column(header, layout.subject_column, required=True) or 0)
        image_of = filling(layout.image_pattern, header) if layout.image_pattern else column(layout.image_column)
        pattern = layout.structures_pattern
        structures_of = filling(pattern, header) if pattern else column(layout.structures_column, "structures")
        series_of, time_of = column(None, "series"), column(layout.time_column, "time")
        if not time_of:
            _log.warning("The table has no column time, so its rows give the order. --time-column names another.")
        timed = [Row(row.line, [text]) for row in rows if time_of and (text := time_of(row))]
        times = times_by_line(timed, options, layout.time_column or "")
        carried = carried_cells({name or f"column_{k + 1}": k for k, name in _distinct(others).items()}, rows)
        visits = defaultdict(list)
        for row, cells in zip(rows, carried, strict=True):
            assert image_of
            visit = Visit(
                label=f"line {row.line}",
                image=image_of(row),
                structures=structures_of(row) if structures_of else "",
                series=(series_of and series_of(row)) or None,
                time=times.get(row.line),
                others=cells,
            )
            lacks = {
                "no subject": not row.cell(subject),
                "no image": not visit.image,
                f"no file {visit.image}": layout.image_pattern and not listed_path(visit.image, folder).exists(),
                "no time": time_of and not visit.time,
            }
            visit = replace(visit, lack=next((text for text, holds in lacks.items() if holds), ""))
            try:
                require_width(row, header)
            except ChronoRegError as error:
                visit = replace(visit, fault=str(error.about(f"Line {row.line}")))
            visits[row.cell(subject)].append(visit)
        return subjects_of(visits, folder)


def times_by_line(cells: Sequence[Row], options: VisitOptions, heading: str) -> dict[int, Times]:
    """All are read together, since one order of day and month must fit them all."""
    times = times_in(cells, options, heading) if cells else None
    return {row.line: times.of([number]) for number, row in enumerate(cells) if times}


def carried_cells(columns: Mapping[str, int], rows: Sequence[Row]) -> list[dict[str, object]]:
    """They stay as they are, except that numbers with a sign or a decimal comma become ones that any program reads."""
    carried: list[dict[str, object]] = [{} for _ in rows]
    for name, column in columns.items():
        known = [row for row in rows if row.cell(column).casefold() not in UNKNOWN]
        texts, numbers = [row.cell(column) for row in known], dict[int, float]()
        commas = [text for text in texts if "," in text]
        # Alone, 1,234 does not tell what its comma is.
        if not all(map(_GROUPED.fullmatch, commas)) if commas else any(text[0] in "+-\N{MINUS SIGN}" for text in texts):
            with suppress(ChronoRegError):
                numbers = dict(zip((row.line for row in known), parse_column(known, column), strict=True))
        if known or not name.startswith("column_"):
            for row, cells in zip(rows, carried, strict=True):
                cells[name] = numbers.get(row.line) if numbers else row.cell(column)
    return carried


def subjects_of(visits: Mapping[str, Sequence[Visit]], folder: Path) -> list[Subject]:
    """Visits are sorted by their times, where all have one. Paths start from `folder`."""
    counts, subjects = Counter(map(str.casefold, visits)), []
    for name, listed in visits.items():
        kept, left_out = list[Visit](), list[Visit]()
        for visit in listed:
            if twin := next((own for own in kept if _scan(own) == _scan(visit) and own.time == visit.time), None):
                visit = replace(visit, lack=f"the same image as {twin.label}")
            (left_out if visit.lack and not visit.fault else kept).append(visit)
        if all(visit.time for visit in kept):
            kept.sort(key=lambda visit: visit.time.values if visit.time else ())
        try:
            patient, problem = _patient(kept, left_out, folder), ""
        except ChronoRegError as error:
            patient, problem = None, str(error)
        is_plain = PLAIN_NAME.fullmatch(name) and counts[name.casefold()] == 1
        subjects.append(
            Subject(name, name if is_plain else coded_name(name, "", "subject"), kept, left_out, patient, problem)
        )
    _report(subjects)
    return subjects


def _scan(visit: Visit) -> tuple[str, str | None]:
    return visit.image, visit.series


def _patient(visits: Sequence[Visit], left_out: Sequence[Visit], folder: Path) -> Patient | None:
    if fault := next((visit.fault for visit in visits if visit.fault), None):
        raise ChronoRegError(fault)
    if len(visits) < 2:
        return None
    first, times = visits[0], [visit.time for visit in visits if visit.time]
    if not first.structures and (late := [visit.label for visit in (*visits, *left_out) if visit.structures]):
        raise ChronoRegError(
            f"Its structures are given at {late[0]}, but its first usable visit is {first.label}.", "Give that one's."
        )
    for missed in left_out:
        is_earlier = missed.time and first.time and missed.time.values < first.time.values
        if first.structures and missed.structures == first.structures and (is_earlier or not missed.time):
            raise ChronoRegError(
                f"Its structures may have been drawn at {missed.label}, which is left out.", "Mend or remove that row."
            )
    return Patient(
        tuple(listed_path(visit.image, folder) for visit in visits),
        tuple(visit.series for visit in visits),
        replace(times[0], values=tuple(own.values[0] for own in times)) if len(times) == len(visits) else None,
        listed_path(first.structures, folder) if first.structures else None,
    )


def _report(subjects: Sequence[Subject]) -> None:
    lacks = [f"{visit.label} has {visit.lack}" for subject in subjects for visit in subject.left_out]
    if not any(subject.patient or subject.problem for subject in subjects):
        raise ChronoRegError(
            f"No subject has two usable visits{': ' * bool(lacks)}{'; '.join(lacks[:3])}.",
            "Check the columns. Paths start from the table's folder.",
        )
    if lacks:
        _log.warning("%d visits are left out: %s.", len(lacks), "; ".join(lacks))
    if single := [subject.name for subject in subjects if len(subject.visits) == 1 and not subject.problem]:
        _log.warning("%d subjects have only one visit, and are left out: %s.", len(single), ", ".join(single))
    spellings = defaultdict(list)
    for subject in subjects:
        spellings[re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", subject.name.casefold())].append(repr(subject.name))
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        _log.warning("These are taken as different subjects: %s.", "; ".join(alike))


def _distinct(names: Mapping[int, str]) -> dict[int, str]:
    counts = Counter(names.values())
    return {column: f"{name}_{column + 1}" if name and counts[name] > 1 else name for column, name in names.items()}
