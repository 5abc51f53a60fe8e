"""A column of times: numbers, dates, or labels such as "week 3"."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from corelib.errors import ChronoRegError
from corelib.io.tables.delimited import Row, is_number, parse_column
from corelib.settings.inputs import DATE_ORDERS

_DATE = re.compile(r"(\d{1,4})([./ -]) ?(\d\d?)\2 ?(\d{1,4})\.?(?:[ T,]+(\d.*))?")
_MONTH = re.compile(r"(\d{4})[/-](\d\d?)|(\d\d?)[/-](\d{4})")
# Each of these could also be a number, so the whole column must be like it.
_NUMBERS_AS_DATES = {
    re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"): r"\1-\2-\3",
    re.compile(r"([0-3]?\d)([0-3]\d)((?:19|20)\d\d)"): r"\1.\2.\3",
    re.compile(r"(0?[1-9]|1[0-2])\.((?:19|20)\d\d)"): r"\2-\1-1",
}
_MONTH_NAME = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_DURATION = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?")
_LABEL = re.compile(r"(\D*?)((?:(?<!\w)-)?(?:\d+(?:[.,]\d+)?|(?<!\w)[.,]\d+))(\D*)")


def parse_times(rows: Sequence[Row], column: int, date_order: str | None) -> tuple[list[float], bool]:
    """The times, and whether they are dates. Dates are in days, and times such as 26:30 in hours."""
    texts = [row.cell(column) for row in rows]
    for pattern, spelling in _NUMBERS_AS_DATES.items():
        if all(map(pattern.fullmatch, texts)):
            texts = [pattern.sub(spelling, text) for text in texts]
    cells = [Row(row.line, [text]) for row, text in zip(rows, texts, strict=True)]
    if 2 * sum(map(_looks_like_date, texts)) > len(texts):
        return [(date - datetime(1970, 1, 1)) / timedelta(days=1) for date in _dates(cells, date_order)], True
    if len(spans := [span for span in map(_DURATION.fullmatch, texts) if span]) == len(texts):
        return [sum(int(part or 0) / 60**place for place, part in enumerate(span.groups())) for span in spans], False
    return parse_column(cells if 2 * sum(map(is_number, texts)) > len(texts) else _unlabelled(cells), 0), False


def _looks_like_date(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_DATE, _MONTH)) or bool(_MONTH_NAME.search(text))


def _unlabelled(rows: Sequence[Row]) -> list[Row]:
    """The same words must stand round each number: 2 weeks come after 10 days."""
    numbers, words = [], {}
    # In D-7 beside D0, the hyphen is a minus. Where every row has it, it only joins.
    signed = not all(re.search(r"[^\W\d]-\d", row.cell(0)) for row in rows)
    for row in rows:
        if not (match := _LABEL.fullmatch(row.cell(0).replace("-", " -" if signed else "-"))):
            raise ChronoRegError(f"Line {row.line} needs a number or a date as its time, at {row.cell(0)!r}.")
        numbers.append(Row(row.line, [match[2]]))
        words[re.sub(r"[\W_]", "", match[1] + match[3]).casefold().removesuffix("s")] = row
        if len(words) > 1:
            spellings = " and ".join(f"line {one.line} has {one.cell(0)!r}" for one in words.values())
            raise ChronoRegError(f"The times differ in their words: {spellings}.", "Give all in one unit.")
    return numbers


def _dates(rows: Sequence[Row], date_order: str | None) -> list[datetime]:
    """One order of day, month and year must fit the whole column."""
    readings = {
        order: [_date(row.cell(0), order, date_order == "ymd") for row in rows]
        for order in DATE_ORDERS
        if date_order in (None, order)
    }
    whole = [[*filter(None, dates)] for dates in readings.values() if all(dates)]
    if not whole:
        row = rows[max(readings.values(), key=lambda dates: sum(map(bool, dates))).index(None)]
        order = f"in the order {date_order}" if date_order else "spelled like the others"
        raise ChronoRegError(f"Line {row.line} needs a date {order}, at {row.cell(0)!r}. 2024-01-31 always works.")
    for row, *dates in zip(rows, *whole, strict=True):
        if len(set(dates)) > 1:
            either = " or ".join(f"{date.day} {date:%B %Y}" for date in dict.fromkeys(dates))
            raise ChronoRegError(
                f"The date {row.cell(0)!r} in line {row.line} is ambiguous: it may be {either}.",
                f"Give --date-order, one of {', '.join(DATE_ORDERS)}, or write dates as 2024-01-31.",
            )
    if not date_order:
        _refuse_half_converted(rows, whole[0])
    return whole[0]


def _refuse_half_converted(rows: Sequence[Row], dates: Sequence[datetime]) -> None:
    """A spreadsheet of another country swaps day and month where it can, and leaves the rest as text."""
    matches = [_DATE.fullmatch(row.cell(0)) for row in rows]
    kinds = {(len(match[1]) == 4, date.day > 12) for match, date in zip(matches, dates, strict=True) if match}
    if kinds == {(True, False), (False, True)}:
        row = next(row for row, date in zip(rows, dates, strict=True) if date.day <= 12)
        raise ChronoRegError(
            f"The date {row.cell(0)!r} in line {row.line} is ambiguous: only the days up to the 12th are spelled so, "
            "as when a spreadsheet has swapped day and month.",
            "Correct them, or confirm them with --date-order.",
        )


def _date(text: str, order: str, year_first: bool) -> datetime | None:
    """dateutil alone would swap day and month row by row, wherever the first reading fails."""
    from dateutil import parser

    if match := _DATE.fullmatch(text):
        parts = dict(zip("ymd" if len(match[1]) == 4 else order, match.group(1, 3, 4), strict=True))
        if len(parts["y"]) not in (2, 4):
            return None
        with suppress(ValueError, OverflowError):
            day = datetime(parser.parserinfo().convertyear(int(parts["y"])), int(parts["m"]), int(parts["d"]))
            return _in_utc(parser.parse(match[5], default=day)) if match[5] else day
    elif _looks_like_date(text):
        with suppress(ValueError, OverflowError):
            spelling = parser.parserinfo(yearfirst=year_first)
            first, second = (parser.parse(text, spelling, default=datetime(year, 1, 1)) for year in (2000, 2004))
            return _in_utc(first) if first == second else None
    return None


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
