"""The record of a course of treatment."""

from collections.abc import Iterator
from dataclasses import dataclass

from corelib.results import names
from corelib.results.records.base import ENDING, Block, Record
from corelib.results.records.studies import dose_figure


@dataclass(frozen=True, kw_only=True)
class CourseRecord(Record):
    """Each of `fractions` is a row of summary.csv, and each of `structures` one of structure_doses.csv."""

    task = "course"
    _DOSES = names.DOSE_FILE, names.DOSE_DICOM_FILE, names.EQD2_FILE, names.EQD2_DICOM_FILE, names.PLANNED_FILE
    _TABLES = names.SUMMARY_FILE, names.DOSE_TABLE_FILE, names.DVH_FILE, names.EQD2_DVH_FILE, names.VOLUMES_FILE
    FILES = (*_DOSES, names.COVERAGE_FILE, *_TABLES, *ENDING)
    PROGRESS_FILE = names.COURSE_FILE
    GOES_ON = True
    AFTER_INTERRUPT = "The finished fractions are kept. Run the same command to resume."

    failed: int
    """The number of rows that are left out."""
    summed_fractions: int
    earlier_fractions: int
    planned_fractions: int | None
    isocentre_mm: list[float]
    max_dose: float
    max_eqd2: float
    fractions: list[Block]
    structures: list[Block]
    why_no_bands: str | None = None

    def _lines(self) -> Iterator[str]:
        planned = f" of {self.planned_fractions} planned" if self.planned_fractions else ""
        earlier = f", and {self.earlier_fractions} of an earlier course" if self.earlier_fractions else ""
        yield f"Fractions summed: {self.summed_fractions}{planned}{earlier}."
        if left_out := [row["name"] for row in self.fractions if row["problem"]]:
            yield f"Left out: {', '.join(left_out)}."
        yield f"The largest dose is {self.max_dose:.4g} Gy, and the largest EQD2 {self.max_eqd2:.4g} Gy."
        for row in self.structures:
            figures = [
                f"{label} {_figure(row, name)}"
                for label, name in (("D95", "d95"), ("mean", "mean"))
                if row[name] is not None
            ]
            partly = " It is not wholly covered." * bool(row["note"])
            yield f"{row['name']}: {'; '.join(figures) or 'too little of its dose is known'}.{partly}"
        if self.why_no_bands:
            yield f"There are no intervals. {self.why_no_bands}"


def _figure(row: Block, name: str) -> str:
    planned = row.get(f"planned_{name}")
    return dose_figure(row, name, " Gy") + ("" if planned is None else f", planned {planned:.2f}")
