"""Writing a course's doses, tables and report."""

import copy
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path

from pydicom import Dataset

from corelib.geometry import Volume
from corelib.geometry.grid import is_sheared
from corelib.io import read_volume, write_volume
from corelib.io.course.doses import EQD2_COMMENT
from corelib.io.course.planning import Planning
from corelib.io.dicom import objects
from corelib.io.dicom.doses import new_study, with_plans_of, write_dose
from corelib.io.dicom.objects import ImageRecord
from corelib.io.tables.delimited import write_rows, write_table
from corelib.io.tables.dose_tables import write_histograms
from corelib.outputs.course.admitting import Candidate
from corelib.outputs.course.scoring import CourseScores
from corelib.outputs.signing import sign_off
from corelib.radiotherapy.course_scores import Histograms
from corelib.reports.course import course_report
from corelib.results import names
from corelib.results.records import CourseRecord


def write_course(
    folder: Path, record: CourseRecord, scores: CourseScores, planning: Planning, kept: Sequence[Candidate]
) -> str:
    """It returns the report."""
    for name, dose in scores.doses.items():
        write_volume(dose, folder / name, verdict=record.verdict)
    _write_dicom(folder, record, scores.doses, planning.image.record, _plans(kept, planning))
    _write_tables(folder, record, scores.histograms)
    warped = read_volume(kept[-1].result.folder / names.WARPED_FILE)
    shown = [("Planning CT", planning.image.volume), (f"{kept[-1].title}, warped", warped)]
    scans = {"Planning CT": planning.image.record} | {own.title: own.result.record.inputs["moving"] for own in kept}
    signed = sign_off(scans, show_patient=record.settings["show_patient"])
    return course_report(record, shown, planning.structures, scores.doses, scores.histograms, signed)


def _plans(kept: Sequence[Candidate], planning: Planning) -> Dataset | None:
    """A dose's header that refers to the plans of all, as a whole course's."""
    planned = planning.dose.header if planning.dose else None
    headers = [own.fraction.header if own.fraction.listed.doses else planned for own in kept]
    if not (known := [header for header in headers if header is not None]):
        return None
    joined = reduce(with_plans_of, known[1:], copy.deepcopy(known[0]))
    plans = sorted(objects.image_uids(joined.get("ReferencedRTPlanSequence")))
    joined.DoseSummationType = "MULTI_PLAN" if len(plans) > 1 else "PLAN"
    for plan in joined.get("ReferencedRTPlanSequence") or ():
        plan.pop("ReferencedFractionGroupSequence", None)
    return joined


def _write_dicom(
    folder: Path, record: CourseRecord, doses: Mapping[str, Volume], planning: ImageRecord, plans: Dataset | None
) -> None:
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


def _write_tables(folder: Path, record: CourseRecord, histograms: Mapping[str, Histograms]) -> None:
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
        columns = []
        for structure, curves in own.curves:
            ends = (None, None) if curves.band is None else curves.band
            listed = zip(
                ("", " (low)", " (high)", " (planned)"), (curves.delivered, *ends, curves.planned), strict=True
            )
            columns += [(structure.name + ending, values) for ending, values in listed if values is not None]
        write_histograms(folder / name, own.levels, columns)
