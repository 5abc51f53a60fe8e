"""The records of one patient's change over time, and of a cohort's."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from corelib.results import names
from corelib.results.records.base import ENDING, Block, Record
from corelib.results.verdict import GRADES

FINDING_COLOURS = {"new": (1, 0.2, 0.25), "gone": (0.2, 0.85, 0.4), "grown": (1, 0.7, 0.1), "shrunk": (0.3, 0.7, 1)}
SIZE_COLUMNS = {"ml": "volume_ml", "cm2": "area_cm2"}
FINISHED, FAILED, LEFT_OUT = "finished", "failed", "left out"
_MOST_LINES = 12


@dataclass(frozen=True, kw_only=True)
class WithSizes:
    unit: str
    """Of sizes: ml or, in 2D, cm2."""

    @property
    def size_column(self) -> str:
        return SIZE_COLUMNS[self.unit]

    @property
    def shown_unit(self) -> str:
        return self.unit.replace("2", "²")


@dataclass(frozen=True, kw_only=True)
class TrackRecord(WithSizes, Record):
    """`visits`, `structures` and `findings` are the rows of its tables; of the findings, only the weightiest."""

    task = "track"
    FILES = (
        *(names.visit_file(kind, "#") for kind in names.VISIT_MAPS),
        *(names.VISITS_FILE, names.FINDINGS_FILE, names.VOLUMES_FILE, *ENDING),
    )
    AFTER_INTERRUPT = "The result is not finished. For a cohort, the same command resumes."

    different_patients: bool
    visits: list[Block]
    structures: list[Block]
    findings: list[Block]

    @property
    def lacks_time_unit(self) -> bool:
        return self.visits[-1]["time"] is not None and self.visits[-1]["days"] is None

    @property
    def courses(self) -> dict[str, list[Block]]:
        """Each structure's rows."""
        return {name: list(rows) for name, rows in groupby(self.structures, itemgetter("structure"))}

    def finding_in_words(self, row: Block) -> str:
        within = f", at {named(row['structure'])}" if row["structure"] else ""
        size = f"{figure(row[self.size_column])} {self.shown_unit}"
        return f"{row['kind'].title()}, {size}, {row['length_mm']:.0f} mm long{within}"

    def _lines(self) -> Iterator[str]:
        yield from (f"Visit {row['visit']}: {findings_in_words(row)}." for row in self.visits[1:])
        count, courses = len(self.visits), list(self.courses.values())
        for first, *later in courses[:_MOST_LINES]:
            sizes = ", ".join(figure(row[self.size_column]) for row in (first, *later))
            change = f"At visit {count}, {_change_in_words(later[-1])}"
            yield f"{named(first['structure'])}: {sizes} {self.shown_unit}. {change}."
        if more := len(courses[_MOST_LINES:]):
            yield f"The table has {more} more structures."
        if courses and self.lacks_time_unit:
            yield "The times have no unit, so there are no rates. Give --time-unit for them."


@dataclass(frozen=True, kw_only=True)
class CohortRecord(Record):
    task = "track-cohort"
    FILES = (names.SUMMARY_FILE, *ENDING)
    PROGRESS_FILE = names.SUBJECTS_FILE
    GOES_ON = True

    failed: int
    subjects: list[Block]

    def _lines(self) -> Iterator[str]:
        grades = [row["verdict"] for row in self.subjects if row["status"] == FINISHED]
        yield f"Verdicts: {', '.join(f'{grades.count(grade)} {grade}' for grade in GRADES)}."
        yield f"{len(grades)} of {len(self.subjects)} subjects are finished. The table is {names.SUMMARY_FILE}."
        yield from (f"{row['subject']} failed: {row['error']}" for row in self.subjects if row["status"] == FAILED)


def figure(value: float | None) -> str:
    """Three digits, or all that are whole."""
    return "unknown" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def named(structure: str) -> str:
    """Those of a label map have only their numbers."""
    return f"Label {structure}" if structure.isdigit() else structure


def percent(ratio: float) -> str:
    return f"{100 * (ratio - 1):+.{2 if abs(ratio - 1) < 0.05 else 1}f}"


def findings_in_words(visit: Block) -> str:
    counts = [f"{count} {kind}" for kind in FINDING_COLOURS if (count := visit[f"{kind}_findings"])]
    return ", ".join(counts) or "no finding"


def pace_in_words(row: Block) -> str:
    """Empty unless the interval shows a change."""
    if row["doubling_days_low"] is None:
        return ""
    low, high = sorted(abs(row[f"doubling_days_{end}"]) for end in ("low", "high"))
    verb = "doubles" if row["doubling_days"] > 0 else "halves"
    return f"{verb} in {figure(abs(row['doubling_days']))} days ({figure(low)} to {figure(high)})"


def _change_in_words(row: Block) -> str:
    if row["ratio"] is None:
        return "it could not be measured"
    change = f"{percent(row['ratio'])} % (95 %: {percent(row['ratio_low'])} to {percent(row['ratio_high'])})"
    return "; it ".join(filter(None, (change, pace_in_words(row))))
