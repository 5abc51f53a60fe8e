"""Gathering what a signed report says of its scans."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.reports.sign_off import SignOff, in_words
from corelib.results.privacy import without_patients
from corelib.results.records import Record


def sign_off(images: Mapping[str, Mapping[str, Any]], *, show_patient: bool) -> SignOff:
    """`images` are entries of result.json by their roles, such as "Planning CT". The first is the patient's."""
    patients = {role: _patient(image) for role, image in images.items()}
    known = list({in_words(patient): patient for patient in patients.values() if patient}.values())
    hidden, series = [] if show_patient else known, []
    for role, image in images.items():
        is_another = show_patient and patients[role] not in ({}, *known[:1])
        # A file is often named after the patient of the DICOM beside it.
        source = _source(image) if "series_uid" in image else without_patients(_source(image), hidden)
        label = {"description": image.get("series_description", ""), "date": image.get("series_date", "")}
        series.append({"role": role, "source": source, **label, "patient": in_words(patients[role]) * is_another})
    return SignOff(series, next(iter(known), {}) if show_patient else None, hidden)


def pair_sign_off(record: Record) -> SignOff:
    images = {role.title(): record.inputs[role] for role in ("fixed", "moving")}
    return sign_off(images, show_patient=bool(record.settings.get("show_patient")))


def _patient(image: Mapping[str, Any]) -> dict[str, str]:
    if "series_uid" not in image:
        return {}
    # It imports pydicom, which is slow.
    from corelib.io.dicom.naming import patient_in

    return patient_in(image)


def _source(image: Mapping[str, Any]) -> str:
    """DICOM exports name their folders and files after the patient, so those names are not shown."""
    if "series_uid" in image:
        source = f"{image.get('modality') or 'DICOM'} series {image.get('series_number', '')}".strip()
    else:
        path = Path(image.get("image") or "")
        source = "" if path.is_dir() else path.name
    return ", ".join(filter(None, (source, f"phase {image['phase']}" if "phase" in image else "")))
