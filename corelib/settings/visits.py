"""What `track` is told of one patient's visits, or of a cohort's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.settings.declaring import REQUIRED, Settings, choice, declared, flag, like, options_of, path, text
from corelib.settings.inputs import VisitColumns
from corelib.settings.quality import QualitySettings

DAYS_IN = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


@dataclass(frozen=True, kw_only=True)
class VisitFiles(Settings):
    images: Any = declared(
        list[Path],
        REQUIRED,
        "Two or more scans of one patient, the earliest first. Or one table of a cohort's visits, or a BIDS folder.",
        "IMAGE IMAGE...",
        positional=True,
        in_panel=False,
    )
    structures: Path | None = path("The first image's RTSTRUCT, segmentation or label map, to measure at each visit.")
    times: Any = declared(
        list[str],
        (),
        "A date or a number for each image, with commas between. By default the DICOM dates.",
        "TIME,TIME...",
        parse=lambda typed: (typed,),
    )
    series: Any = declared(
        list[str], (), "Which DICOM series to read: one for all, or one for each image.", "NUMBER|UID", in_panel=False
    )
    different_patients: bool = False
    """Known to a host that exported the images. DICOM series say so themselves."""


@dataclass(frozen=True, kw_only=True)
class VisitOptions(Settings):
    time_unit: str | None = choice(None, list(DAYS_IN), "The unit of times that are bare numbers. Rates need it.")
    date_order: str | None = like(VisitColumns, "date_order")
    any_series: bool = flag(False, "Take an RTSTRUCT that names another series than the first.", negatable=False)
    show_patient: bool = like(QualitySettings, "show_patient")


def _of_table(name: str, description: str = "") -> Any:
    option = options_of(VisitColumns)[name]
    return text(option.default, description or option.help, str(option.metavar), in_panel=False)


@dataclass(frozen=True, kw_only=True)
class CohortLayout(Settings):
    subject_column: str = _of_table("subject_column")
    time_column: str | None = _of_table("time_column", "The column of times. By default time; in BIDS, acq_time.")
    image_column: str = _of_table("image_column")
    image_pattern: str | None = _of_table("image_pattern")
    structures_column: str | None = text(
        None, "The column with the first visit's structures. By default structures, if it is there.", in_panel=False
    )
    structures_pattern: str | None = text(
        None, "Make that path from columns, as in masks/{subject}_{session}.nii.gz.", "PATTERN", in_panel=False
    )
    suffix: str | None = text(
        None, "Which scans of a BIDS folder, as FLAIR or acq-fast_run-1_T1w. By default T1w.", "SUFFIX", in_panel=False
    )
