"""When visits took place."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from corelib.errors import ChronoRegError
from corelib.io.tables.delimited import Row
from corelib.io.tables.times import parse_times
from corelib.settings.visits import DAYS_IN, VisitOptions

_EPOCH = datetime(1970, 1, 1)
# A single letter is not enough: M6 may be the sixth month or the sixth measurement.
_UNIT_WORDS = {
    "hours": r"h(ou)?rs?|\d+:\d\d",
    "days": "days?",
    "weeks": "w(ee)?ks?",
    "months": "months?|mos?",
    "years": "y(ea)?rs?",
}


@dataclass(frozen=True)
class Times:
    """Dates are kept as days since 1970. Numbers may have no `unit`."""

    values: tuple[float, ...]
    unit: str | None
    are_dates: bool

    def of(self, numbers: Sequence[int]) -> "Times":
        return replace(self, values=tuple(self.values[number] for number in numbers))

    def shown(self, number: int) -> str | float:
        if not self.are_dates:
            return self.values[number]
        moment = _EPOCH + timedelta(seconds=round(self.values[number] * 86400))
        return moment.isoformat(" ", "minutes").removesuffix(" 00:00")

    def days(self, number: int) -> float | None:
        """Since the first."""
        return round((self.values[number] - self.values[0]) * DAYS_IN[self.unit], 4) if self.unit else None


def times_in(cells: Sequence[Row], options: VisitOptions, heading: str = "") -> Times:
    """Each row has one cell. The unit is that of labels such as "week 3", of the options, or of the `heading`."""
    values, are_dates = parse_times(cells, 0, options.date_order)
    stated = "days" if are_dates else _unit_in(cells[0].cell(0))
    if stated and not are_dates and options.time_unit not in (None, stated):
        raise ChronoRegError(f"The time {cells[0].cell(0)!r} is not in {options.time_unit}.", "Leave out --time-unit.")
    return Times(tuple(values), stated or options.time_unit or _unit_in(heading), are_dates)


def typed_times(typed: Sequence[str], count: int, options: VisitOptions) -> Times | None:
    """One text for each of `count` images, or one for all."""
    if not (texts := one_for_each(typed, count, "--times", "2023-01-31,2024-02-15")):
        return None
    try:
        return times_in([Row(number, [text]) for number, text in enumerate(texts, 1)], options)
    except ChronoRegError as error:
        cause = re.sub(r"\bline (?=\d)", "visit ", re.sub(r"\bLine (?=\d)", "Visit ", error.cause))
        raise ChronoRegError(f"--times: {cause}", "" if "line" in error.remedy else error.remedy) from error


def one_for_each(typed: Sequence[str], count: int, flag: str, example: str) -> list[str]:
    """Semicolons part them where there are any, so that a comma may be a decimal mark."""
    texts = typed[0].split(";" if ";" in typed[0] else ",") if len(typed) == 1 else typed
    if texts and len(texts) != count:
        raise ChronoRegError(
            f"There are {count} images, but {flag} has {len(texts)}.", f"Give one for each, as in {example}."
        )
    return [text.strip() for text in texts]


def dicom_times(images: Sequence[Mapping[str, Any]]) -> Times | None:
    """Only if every one of these entries of result.json has a date."""
    try:
        moments = [datetime.fromisoformat(image.get("series_date", "")) for image in images]
    except ValueError:
        return None
    return Times(tuple((moment - _EPOCH) / timedelta(days=1) for moment in moments), "days", are_dates=True)


def _unit_in(text: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    found = [unit for unit, pattern in _UNIT_WORDS.items() if re.search(rf"(?<![a-z])({pattern})(?![a-z])", words)]
    return found[0] if len(found) == 1 else None
