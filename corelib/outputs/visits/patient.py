"""Tracking one patient into a result folder."""

import time
from pathlib import Path

from corelib.io import write_field, write_volume
from corelib.io.tables.delimited import write_rows
from corelib.io.visits.scans import Patient, Visits, load_visits
from corelib.outputs.signing import sign_off
from corelib.outputs.visits.findings import finding_columns, finding_rows, unit_of
from corelib.outputs.visits.rows import structure_rows, visit_rows
from corelib.progress import Progress, portion, silent
from corelib.registration.methods import method_of
from corelib.results import names
from corelib.results.folder import ResultFolder
from corelib.results.passed_verdicts import worst_verdict
from corelib.results.records import TrackRecord
from corelib.results.verdict import CHECK, GOOD, Verdict
from corelib.results.warning_log import collecting_warnings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tracking import TrackSettings
from corelib.settings.visits import VisitOptions
from corelib.tracking.changes import Change, Tracked
from corelib.tracking.tracking import tracked

# Of each visit. findings.csv has all.
_MOST_FINDINGS_IN_RECORD = 200


def track_patient(
    patient: Patient,
    options: VisitOptions,
    settings: TrackSettings,
    out: Path,
    *,
    overwrite: bool,
    progress: Progress = silent,
) -> TrackRecord:
    folder = ResultFolder(out, TrackRecord, overwrite=overwrite)
    with folder.claimed(patient.paths), collecting_warnings() as warnings:
        progress(0, "Reading")
        with method_of(RegistrationSettings(device=settings.device)).getting_ready():
            visits = load_visits(patient, any_series=options.any_series)
        began = time.perf_counter()
        result = tracked(visits.volumes, visits.structures, settings, portion(progress, 0.05, 0.85))
        seconds, grid, changes = time.perf_counter() - began, result.first.grid, list(enumerate(result.changes, 2))
        progress(0.85, "Measuring the findings")
        findings = [row for visit, change in changes for row in finding_rows(change, visit, visits.structures)]
        verdicts = [_verdict(visits, result, visit) for visit in range(1, len(visits.volumes) + 1)]
        record = TrackRecord(
            verdict=_verdict(visits, result),
            inputs={"images": visits.records, "structures": patient.structures and str(patient.structures.absolute())},
            settings=vars(settings) | vars(options),
            device=result.device,
            warnings=warnings,
            seconds={"track": seconds},
            unit=(unit := unit_of(grid)),
            different_patients=visits.different_patients,
            visits=visit_rows(result, verdicts, findings, visits.times, unit),
            structures=structure_rows(result, visits.structures, visits.times, unit),
            findings=[row for row in findings if row["finding"] <= _MOST_FINDINGS_IN_RECORD],
        )
        with folder.drafting() as draft:
            progress(0.9, "Writing")
            for visit, change in changes:
                _write_maps(change, visit, draft, verdicts[visit - 1])
            write_rows(draft / names.VISITS_FILE, record.visits)
            write_rows(draft / names.FINDINGS_FILE, findings, finding_columns(grid))
            if record.structures:
                write_rows(draft / names.VOLUMES_FILE, record.structures)
            record = folder.finish(record, _report(record, result, visits, options))
            progress(1, "Finished")
    return record


def _verdict(visits: Visits, result: Tracked, only: int | None = None) -> Verdict:
    """Of all visits, or of one. A doubt about the scans holds for each."""
    own = Verdict(grade=CHECK if visits.doubts else GOOD, reasons=visits.doubts, notes=[])
    by_visit = {f"Visit {n}": change.verdict for n, change in enumerate(result.changes, 2) if only in (None, n)}
    return worst_verdict({"": own, **by_visit}) or own


def _write_maps(change: Change, visit: int, folder: Path, verdict: Verdict) -> None:
    write_field(change.field, folder / names.visit_file(names.FIELD, visit), verdict=verdict)
    for kind, volume in (
        (names.GROWTH, change.growth),
        (names.ALIGNED, change.later),
        (names.DIFFERENCE, change.difference),
        (names.FINDINGS, change.findings),
    ):
        write_volume(volume, folder / names.visit_file(kind, visit), verdict=verdict)


def _report(record: TrackRecord, result: Tracked, visits: Visits, options: VisitOptions) -> str:
    # Imported here, so that it does not delay the solve.
    from corelib.reports.tracking import tracking_report

    scans = {f"Visit {number}": image for number, image in enumerate(visits.records, 1)}
    signed = sign_off(scans, show_patient=options.show_patient)
    return tracking_report(record, result, visits.volumes, visits.structures, signed)
