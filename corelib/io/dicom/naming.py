"""What a series is called, and whose it is."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydicom

from corelib.io.dicom.slices import PARSING_ERRORS
from corelib.results.privacy import without_patients

_PATIENT = "PatientName", "PatientID", "PatientBirthDate"
_MOMENTS = "Series", "Acquisition", "Content", "Study"


def series_label(file: Path) -> dict[str, str]:
    """For result.json, and so without the patient even where the description has them. What is unknown is empty."""
    moments = [f"{moment}{part}" for moment in _MOMENTS for part in ("Date", "Time")]
    tags = _texts(file, "SeriesDescription", "SeriesNumber", *moments, *_PATIENT)
    dates = (_date(tags[f"{moment}Date"], tags[f"{moment}Time"]) for moment in _MOMENTS)
    return {
        "series_number": tags["SeriesNumber"],
        "series_description": without_patients(tags["SeriesDescription"], [_patient(tags)]),
        "series_date": next(filter(None, dates), ""),
    }


def patient_in(series: Mapping[str, Any]) -> dict[str, str]:
    """The name, ID and birth date, from the series' first file. Empty where another has taken its place."""
    tags = _texts(Path(series.get("first_file", "")), "SOPInstanceUID", *_PATIENT)
    return _patient(tags) if tags["SOPInstanceUID"] in series.get("instance_uids", ()) else {}


def _patient(tags: Mapping[str, str]) -> dict[str, str]:
    family, *given = tags["PatientName"].strip("=").partition("=")[0].split("^")
    name = ", ".join(filter(None, (family.strip(), " ".join(" ".join(given).split()))))
    known = {"name": name, "id": tags["PatientID"], "birth_date": _date(tags["PatientBirthDate"], "")}
    return {key: value for key, value in known.items() if value}


def _date(date: str, time: str) -> str:
    """As 2024-03-05 14:07. Old files have dots and colons."""
    if not (day := re.fullmatch(r"([12]\d{3})\D?([01]\d)\D?([0-3]\d)", date)):
        return ""
    clock = re.match(r"([0-2]\d):?([0-5]\d)", time)
    return "-".join(day.groups()) + (f" {clock[1]}:{clock[2]}" if clock else "")


def _texts(file: Path, *keywords: str) -> dict[str, str]:
    """A label that cannot be read is empty, and never stops a job."""
    texts = dict.fromkeys(keywords, "")
    with suppress(*PARSING_ERRORS), warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(file, specific_tags=list(keywords), stop_before_pixels=True, force=True)
        for keyword in keywords:
            with suppress(*PARSING_ERRORS):
                texts[keyword] = "" if (value := header.get(keyword)) is None else str(value).strip()
    return texts
