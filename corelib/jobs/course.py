"""Register each daily scan to the planning CT, and accumulate the course's dose there."""

import copy
import logging
import uuid
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.files import naming
from corelib.geometry.arrays import Doubles, finite_array
from corelib.geometry.grid import is_sheared
from corelib.geometry.volume import adopt_volume
from corelib.io import read_volume
from corelib.io.course.planning import Planning, read_planning, read_planning_image
from corelib.io.course.screening import Fraction, placed_content_of, read_course, screened
from corelib.io.dicom import objects
from corelib.io.dicom.doses import with_plans_of
from corelib.io.stored_registration import why_no_radius
from corelib.json_files import read_record, write_record
from corelib.outputs.course.admitting import Candidate, admitted
from corelib.outputs.course.files import write_course
from corelib.outputs.course.findings import course_verdict, fraction_row, fraction_warnings
from corelib.outputs.course.fraction_folders import FractionFolders
from corelib.outputs.course.scoring import own_alpha_betas, scored_course
from corelib.outputs.course.summing import summed
from corelib.outputs.signing import sign_off
from corelib.progress import Progress, portion, silent
from corelib.radiotherapy.couch import high_dose_centre_mm
from corelib.radiotherapy.delivery import dose_on
from corelib.registration.methods import method_of
from corelib.reports.course import course_report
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
_MISSES = "Its dose lies outside the patient. Check that it is in its scan's frame."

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
        kept = [own for own in candidates if not own.problem]
        why_no_bands = _why_no_bands(kept) if course.bands else "They were turned off."
        dose, outcomes = summed(
            kept,
            planning,
            out,
            portion(progress, 0.85, 0.95),
            bands=not why_no_bands,
            setup=course.setup,
            isocentre_mm=isocentre,
        )
        added = {own.fraction.name: outcome for own, outcome in zip(kept, outcomes, strict=True) if outcome}
        for own in candidates:
            own.problem = own.problem or ("" if own.fraction.name in added else _MISSES)
        if not (kept := [own for own in candidates if not own.problem]):
            # An earlier result is of other fractions.
            (out / names.RESULT_FILE).unlink(missing_ok=True)
            problems = "\n".join(f"{own.title}: {own.problem}" for own in candidates)
            raise ChronoRegError(f"No fraction can be summed.\n{problems}")
        progress(0.95, "Scoring the structures")
        with collecting_warnings() as more:
            scores = scored_course(dose, candidates, added, course, ratios)
            if is_sheared(dose.grid):
                _log.warning("No RTDOSE is written, since it cannot hold the sheared grid of a tilted gantry.")
        (count, earlier), doubts = dose.counts.tolist(), scores.doubts
        if planning.fractions and count > planning.fractions:
            doubts.append(f"{count} fractions are summed, but only {planning.fractions} were planned.")
        planned_mm = (
            high_dose_centre_mm(adopt_volume(dose_on(planning.each, dose.grid), dose.grid)) if planning.each else None
        )
        rows = [fraction_row(own, added.get(own.fraction.name), isocentre, planned_mm) for own in candidates]
        record = CourseRecord(
            verdict=course_verdict(candidates, rows, doubts),
            inputs=_inputs(inputs, planning, fractions),
            settings=settings.record()
            | vars(quality)
            | vars(course)
            | {"params": method.params, "isocentre": None if course.isocentre is None else isocentre.tolist()},
            device=", ".join(sorted({own.registered.record.device for own in kept if own.registered})),
            failed=len(candidates) - len(kept),
            summed_fractions=count,
            earlier_fractions=earlier,
            planned_fractions=planning.fractions,
            isocentre_mm=isocentre.tolist(),
            max_dose=float(scores.doses[names.DOSE_FILE].array.max()),
            max_eqd2=float(scores.doses[names.EQD2_FILE].array.max()),
            fractions=rows,
            structures=scores.structures,
            why_no_bands=why_no_bands if scores.structures else None,
            warnings=[*warnings, *more, *fraction_warnings(candidates)],
        )
        scans = {"Planning CT": image.record} | {
            own.title: own.registered.record.inputs["moving"] for own in kept if own.registered
        }
        last = kept[-1]
        assert last.registered
        shown = [
            ("Planning CT", image.volume),
            (f"{last.title}, warped", read_volume(last.registered.folder / names.WARPED_FILE)),
        ]
        with folder.drafting() as draft:
            write_course(
                draft,
                record,
                scores.doses,
                scores.histograms,
                image.record,
                _plans(kept, planning),
            )
            signed = sign_off(scans, show_patient=quality.show_patient)
            report = course_report(record, shown, planning.structures, scores.doses, scores.histograms, signed)
            record = folder.finish(record, report)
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
        isocentre = finite_array("The isocentre", course.isocentre, (3,))
        if not grid.contains(isocentre[None]).all():
            _log.warning("The isocentre lies outside the planning CT. Check that it is in LPS millimetres.")
        return isocentre
    if planning.dose:
        return np.array(planning.dose.plan.isocentre_mm or high_dose_centre_mm(planning.dose.volume))
    return grid.centre_mm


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


def _why_no_bands(kept: Sequence[Candidate]) -> str | None:
    """A band from only some of the fields would be too narrow."""
    reasons = {
        own.fraction.name: own.registered and why_no_radius(own.registered.folder, own.registered.record)
        for own in kept
    }
    if not (lacking := {name: reason for name, reason in reasons.items() if reason}):
        return None
    return f"There is no uncertainty radius for {', '.join(lacking)}. {' '.join(dict.fromkeys(lacking.values()))}"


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
