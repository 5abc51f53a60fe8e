"""Generated patients as DICOM, laid out as a clinic would export them."""

import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.uid import RTPlanStorage

from corelib.files import writing
from corelib.geometry import Volume
from corelib.geometry.structures import Structure
from corelib.io.course.listing import Scan
from corelib.io.dicom import write_series
from corelib.io.dicom.doses import new_study, write_dose
from corelib.io.dicom.objects import ImageRecord, item
from corelib.io.structures import StoredStructures, write_structures
from corelib.io.tables.delimited import write_table
from corelib.samples.breathing_study import BreathingStudy
from corelib.samples.course import SampleCourse
from corelib.samples.follow_up import FollowUp

_PATIENT = {"PatientName": "Phantom^Chest", "PatientID": "GENERATED", "PatientPosition": "HFS"}
_PLANNING_DAY = datetime.date(2020, 1, 6)


def write_sample_course(course: SampleCourse, folder: Path) -> None:
    """The planning CT with structures.dcm and dose.dcm; each of the fractions with its dose; and their table."""
    planning = _series(course.planning, folder / "planning", "Planning CT", 0, new_study())
    _write_plan(course.structures, course.planned_dose, planning, folder)
    rows = []
    for number, fraction in enumerate(course.fractions, 1):
        image, dose = (f"fractions/{number:02d}/{name}" for name in ("ct", "dose.dcm"))
        daily = _series(fraction.image, folder / image, f"Fraction {number}", 6 + number, new_study())
        with writing(folder / dose) as target:
            tags = {"SeriesDescription": f"Dose of fraction {number}", "DoseSummationType": "FRACTION_SESSION"}
            write_dose(fraction.dose, daily, _of_one_session(), target, "Generated", None, **tags)
        rows.append((image, dose))
    with writing(folder / "fractions.csv") as target:
        write_table(target, ("image", "dose"), rows)


def write_sample_study(study: BreathingStudy, folder: Path) -> None:
    """A series for each phase in 4dct, with structures.dcm and dose.dcm."""
    uids = new_study()
    for number, (name, volume) in enumerate(study.phases.items(), 1):
        series = _series(volume, folder / "4dct" / name, f"Thorax {name}%", 0, uids | {"SeriesNumber": number})
        if name == study.reference:
            _write_plan(study.structures, study.dose, series, folder)


def write_sample_visits(patient: FollowUp, folder: Path) -> list[str]:
    """A series for each visit, whose folders' names are returned, and the first one's structures.dcm."""
    names = [f"visit{number}" for number in range(1, len(patient.images) + 1)]
    first, *_ = (
        _series(image, folder / name, f"Thorax, day {day}", day, new_study())
        for name, image, day in zip(names, patient.images, patient.days, strict=True)
    )
    write_structures(StoredStructures(patient.structures), patient.images[0].grid, first, folder / "structures.dcm")
    return names


def _of_one_session() -> Dataset:
    group = item(ReferencedFractionGroupNumber=1)
    return item(
        ReferencedRTPlanSequence=[item(ReferencedSOPClassUID=RTPlanStorage, ReferencedFractionGroupSequence=[group])]
    )


def _series(volume: Volume, folder: Path, description: str, day: int, tags: Mapping[str, Any]) -> ImageRecord:
    date = f"{_PLANNING_DAY + datetime.timedelta(day):%Y%m%d}"
    more = {
        "SeriesDescription": description,
        "SeriesDate": date,
        "StudyDate": date,
        "StudyTime": "090000",
        "StudyID": "1",
    }
    with writing(folder) as target:
        write_series(
            volume, target, "CT", {**_PATIENT, **more, "SliceThickness": float(volume.grid.spacing_mm[2]), **tags}
        )
    return Scan(folder).loaded().record


def _write_plan(structures: Sequence[Structure], dose: Volume, series: ImageRecord, folder: Path) -> None:
    write_structures(StoredStructures(list(structures)), dose.grid, series, folder / "structures.dcm")
    with writing(folder / "dose.dcm") as target:
        write_dose(dose, series, None, target, "Generated", SeriesDescription="Planned dose")
