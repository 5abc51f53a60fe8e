"""Writing a course's doses and tables."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.geometry import Volume
from corelib.geometry.grid import is_sheared
from corelib.io import write_volume
from corelib.io.course.doses import EQD2_COMMENT
from corelib.io.dicom import objects
from corelib.io.dicom.doses import new_study, write_dose
from corelib.io.dicom.objects import ImageRecord
from corelib.io.tables.delimited import write_rows, write_table
from corelib.radiotherapy.course_scores import Histograms
from corelib.results import names
from corelib.results.records import CourseRecord


def write_course(
    folder: Path,
    record: CourseRecord,
    doses: Mapping[str, Volume],
    histograms: Mapping[str, Histograms],
    planning: ImageRecord,
    plans: Dataset | None,
) -> None:
    """`doses` and `histograms` are by their files' names. `plans` is a dose that refers to all that were summed."""
    for name, dose in doses.items():
        write_volume(dose, folder / name, verdict=record.verdict)
    series, count = planning if objects.is_referable(planning) else None, record.summed_fractions
    earlier = f" and {record.earlier_fractions} earlier" * bool(record.earlier_fractions)
    described = {
        names.DOSE_DICOM_FILE: (names.DOSE_FILE, "PHYSICAL", "accumulated dose", "Sum"),
        names.EQD2_DICOM_FILE: (names.EQD2_FILE, "EFFECTIVE", "EQD2", EQD2_COMMENT),
    }
    # Without a series to refer to, the two still share a study and a frame.
    shared = {} if series else new_study()
    for name, (source, kind, title, comment) in described.items():
        if not is_sheared(doses[source].grid):
            tags = {"DoseType": kind, "SeriesDescription": f"ChronoReg {title}, for research", **shared}
            comment = f"{comment} of {count} fractions{earlier}, by ChronoReg"
            write_dose(doses[source], series, plans, folder / name, comment, record.verdict, **tags)
    write_rows(folder / names.SUMMARY_FILE, record.fractions)
    if not record.structures:
        return
    write_rows(
        folder / names.DOSE_TABLE_FILE,
        [{k: v for k, v in row.items() if k != "volumes_ml"} for row in record.structures],
    )
    days = ["planning", *(row["name"] for row in record.fractions)]
    volumes = [[row["volume_ml"], *row["volumes_ml"]] for row in record.structures]
    write_table(
        folder / names.VOLUMES_FILE,
        ["fraction", *(row["name"] for row in record.structures)],
        zip(days, *volumes, strict=True),
    )
    for name, own in histograms.items():
        columns = [("dose", own.levels)]
        for structure, curves in own.curves:
            ends = (None, None) if curves.band is None else curves.band
            listed = zip(
                ("", " (low)", " (high)", " (planned)"), (curves.delivered, *ends, curves.planned), strict=True
            )
            columns += [(structure.name + ending, values) for ending, values in listed if values is not None]
        header, values = zip(*columns, strict=True)
        write_table(folder / name, header, np.transpose(values).round(5).tolist())
