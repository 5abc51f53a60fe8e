"""Register each daily scan to the planning CT, and accumulate the course's dose there."""

import logging
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import naming
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import is_sheared
from corelib.io.course.planning import Planning, read_planning, read_planning_image
from corelib.io.course.screening import Fraction, placed_content_of, read_course, screened
from corelib.json_files import read_record, write_record
from corelib.outputs.course.admitting import admitted
from corelib.outputs.course.files import write_course
from corelib.outputs.course.findings import course_record
from corelib.outputs.course.fraction_folders import FractionFolders
from corelib.outputs.course.scoring import own_alpha_betas, scored_course
from corelib.outputs.course.summing import summed
from corelib.progress import Progress, portion, silent
from corelib.radiotherapy.couch import high_dose_centre_mm
from corelib.registration.methods import method_of
from corelib.results import names
from corelib.results.folder import ResultFolder
from corelib.results.records import CourseRecord
from corelib.results.resuming import Identity
from corelib.results.warning_log import collecting_warnings
from corelib.settings.course import CourseInputs, CourseSettings
from corelib.settings.flow import given_values
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings

_FORMAT_VERSION = 1

_log = logging.getLogger(__name__)


def accumulate_course(
    inputs: CourseInputs,
    course: CourseSettings,
    settings: RegistrationSettings,
    quality: QualitySettings,
    out: Path,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> CourseRecord:
    folder = ResultFolder(out, CourseRecord, overwrite=overwrite)
    if settings.paths:
        raise ChronoRegError("One start cannot suit every fraction.", "Choose an initial alignment by its name.")
    with folder.claimed(inputs.paths):
        if out.resolve() in (inputs.planning.resolve(), inputs.fractions.resolve()):
            raise ChronoRegError(
                f"{out}: The result's doses would mix with its inputs.", "Give it a folder of its own."
            )
        progress(0, "Reading the course")
        with collecting_warnings() as warnings:
            image = read_planning_image(inputs)
            found = read_course(inputs, course, image.record)
            folder.refuse_inputs(path for fraction in found.fractions for path in fraction.paths)
            planning = read_planning(image, inputs, found, course)
            ratios, fractions = own_alpha_betas(planning.structures, course), screened(found, planning)
            isocentre = _isocentre_mm(planning, course)
        run, settings = _begin_run(folder, planning, settings, quality)
        folders = FractionFolders(out, run, planning, method := method_of(settings), quality)
        candidates = admitted(fractions, folders, planning, course, portion(progress, 0.02, 0.85))
        total = summed(candidates, planning, course, isocentre, out, portion(progress, 0.85, 0.95))
        progress(0.95, "Scoring the structures")
        with collecting_warnings() as more:
            scores = scored_course(total, candidates, course, ratios)
            results = [own.registered.record for own in candidates if own.registered]
            if not quality.show_patient and any(result.settings.get("show_patient") for result in results):
                _log.warning("Some fractions' own reports name the patient, as was asked when they were made.")
            if is_sheared(image.volume.grid):
                _log.warning("No RTDOSE is written, since it cannot hold the sheared grid of a tilted gantry.")
        asked = settings.record() | vars(quality) | vars(course) | {"params": method.params}
        record = course_record(
            planning, candidates, total, scores, isocentre,
            inputs=_inputs(inputs, planning, fractions), settings=asked, warnings=[*warnings, *more],
        )  # fmt: skip
        with folder.drafting() as draft:
            kept = [own for own in candidates if not own.problem]
            record = folder.finish(record, write_course(draft, record, scores, planning, kept))
        folders.clear_outdated()
        progress(1, "Finished")
    return record


def _begin_run(
    folder: ResultFolder, planning: Planning, settings: RegistrationSettings, quality: QualitySettings
) -> tuple[str, RegistrationSettings]:
    """A name for this run, and the settings as they were when it began. Overwriting starts a new one."""
    path = folder.path / names.COURSE_FILE
    earlier = read_record(path, _FORMAT_VERSION) if path.is_file() and not folder.overwrite else None
    settings = settings.as_begun(earlier["settings"].get("params")) if earlier else settings
    image = placed_content_of(planning.image.volume), planning.image.record.get("series_uid")
    identity = Identity(settings, quality, params=given_values(settings.parameters), planning={"image": image})
    if earlier and any((folder.path / names.FRACTIONS_FOLDER).glob(f"*/{names.FRACTION_FILE}")):
        with naming(folder.path, "written"):
            identity.require_same(earlier["settings"], "course")
        return str(earlier["run"]), settings
    write_record({"run": (run := uuid.uuid4().hex), "settings": identity.values}, path, _FORMAT_VERSION)
    return run, settings


def _isocentre_mm(planning: Planning, course: CourseSettings) -> Doubles:
    grid = planning.image.volume.grid
    if course.isocentre is not None:
        isocentre = np.array(course.isocentre)
        if not grid.contains(isocentre[None]).all():
            _log.warning("The isocentre lies outside the planning CT. Check that it is in LPS millimetres.")
        return isocentre
    if planning.dose:
        return np.array(planning.dose.plan.isocentre_mm or high_dose_centre_mm(planning.dose.volume))
    return grid.centre_mm


def _inputs(inputs: CourseInputs, planning: Planning, fractions: Sequence[Fraction]) -> dict[str, object]:
    paths = {
        "fractions": inputs.fractions,
        "structures": planning.structures_path,
        "planned_dose": planning.dose and planning.dose.path,
    }
    listed = [
        {
            "name": one.name,
            "image": str(one.listed.scan.path.absolute()),
            "series": one.listed.scan.series,
            "doses": [str(path.absolute()) for path in one.listed.doses],
            "divisor": one.divisor,
        }
        for one in fractions
    ]
    return {
        "planning": planning.image.record,
        **{name: path and str(path.absolute()) for name, path in paths.items()},
        "listed": listed,
    }
