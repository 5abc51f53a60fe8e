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
    FILES = (*_DOSES, *_TABLES, *ENDING)
    PROGRESS_FILE = names.COURSE_FILE
    GOES_ON = True
    AFTER_INTERRUPT = "The finished fractions are kept. Run the same command to resume."

    failed: int
    summed_fractions: int
    max_dose: float
    fractions: list[Block]
    structures: list[Block]
    why_no_bands: str | None = None

    def _lines(self) -> Iterator[str]:
        yield f"Summed {self.summed_fractions} fractions. The largest dose is {self.max_dose:.4g} Gy."
        yield from (f"{row['name']}: D95 {dose_figure(row, 'd95')}." for row in self.structures)
