"""Track each subject of a table or a BIDS folder, and put all into one table."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from corelib.errors import ChronoRegError
from corelib.execution.batches import BatchJob, begin_run, digest_of, outcomes_of
from corelib.execution.executors import Outcome
from corelib.files import reading, writing
from corelib.io import dicom
from corelib.io.images import pictures, raw
from corelib.io.images.volumes import files_of
from corelib.io.tables.delimited import write_rows
from corelib.io.visits.bids import is_bids, read_bids
from corelib.io.visits.cohorts import Subject, read_table
from corelib.outputs.signing import sign_off
from corelib.outputs.visits.long_table import long_table
from corelib.outputs.visits.patient import track_patient
from corelib.progress import Progress
from corelib.reports.pages import page
from corelib.results.folder import ResultFolder
from corelib.results.names import SUMMARY_FILE
from corelib.results.records import Block, CohortRecord, Record, TrackRecord, read_result, tracks
from corelib.results.resuming import Identity
from corelib.results.warning_log import collecting_warnings
from corelib.settings.tracking import TrackSettings
from corelib.settings.visits import CohortLayout, VisitFiles, VisitOptions

_IN_THE_TABLE = {
    "structures": "Give it a column structures, or --structures-pattern",
    "times": "Give it a column time",
    "series": "Give it a column series",
}


def track_cohort(
    files: VisitFiles,
    options: VisitOptions,
    settings: TrackSettings,
    layout: CohortLayout,
    out: Path,
    *,
    scheduler: str | None,
    overwrite: bool,
    progress: Progress,
) -> CohortRecord:
    cohort, folder, identity = files.images[0], ResultFolder(out, CohortRecord, overwrite=overwrite), Identity(settings)
    _require_cohort(cohort, files, layout)
    with folder.claimed([cohort]):
        with collecting_warnings() as warnings:
            subjects = (read_bids if cohort.is_dir() else read_table)(cohort, layout, options)
        run, due = begin_run(folder, identity, "cohort"), [own for own in subjects if own.patient or own.problem]
        jobs = [
            SubjectJob(
                own,
                options,
                settings,
                batch=out.absolute(),
                run=run,
                folder_name=own.folder,
                label=own.name,
                problem=own.problem,
            )
            for own in due
        ]
        outcomes = dict(zip((own.name for own in due), outcomes_of(jobs, out, scheduler, progress), strict=True))
        states = [_state(own, outcomes.get(own.name)) for own in subjects]
        finished = [state for state in states if state["status"] == tracks.FINISHED]
        records = {state["subject"]: cast(TrackRecord, read_result(out / state["folder"])) for state in finished}
        if any(own.lacks_time_unit for own in records.values()):
            warnings.append("The times have no unit, so there are no days or rates. Give --time-unit for them.")
        record = CohortRecord(
            inputs={"cohort": str(cohort.absolute())},
            settings=identity.values | vars(options) | vars(layout),
            device=", ".join(sorted({own.device for own in records.values()})),
            warnings=warnings,
            failed=sum(state["status"] == tracks.FAILED for state in states),
            subjects=states,
        )
        with writing(out / SUMMARY_FILE) as target:
            write_rows(target, *long_table(subjects, states, records))
        scans = {
            f"{name}, visit {number}": image
            for name, own in records.items()
            for number, image in enumerate(own.inputs["images"], 1)
        }
        signed = sign_off(scans, show_patient=options.show_patient)
        return folder.finish(record, page("cohort.html", result=record, records=records, words=tracks, sign_off=signed))


def _require_cohort(path: Path, files: VisitFiles, layout: CohortLayout) -> None:
    with reading(path):
        is_image = path.name.lower().endswith((*pictures.SUFFIXES, *raw.SUFFIXES, ".hdr"))
        if not is_bids(path) if path.is_dir() else is_image or (path.suffix in ("", ".dcm") and dicom.is_dicom(path)):
            raise ChronoRegError(
                "It is neither a table of visits nor a BIDS folder.", "To track one patient, give two images or more."
            )
        if given := [name for name in _IN_THE_TABLE if getattr(files, name)]:
            raise ChronoRegError(
                f"--{given[0]} is for one patient, and this is a cohort.", f"{_IN_THE_TABLE[given[0]]}."
            )
        foreign = (
            ("subject_column", "image_column", "image_pattern", "structures_column") if path.is_dir() else ["suffix"]
        )
        if given := [name for name in foreign if getattr(layout, name) != getattr(CohortLayout, name)]:
            raise ChronoRegError(
                f"--{given[0].replace('_', '-')} is for a {'table' if path.is_dir() else 'BIDS folder'}."
            )


def _state(subject: Subject, outcome: Outcome | None) -> Block:
    status = tracks.LEFT_OUT if not outcome else tracks.FAILED if outcome["error"] else tracks.FINISHED
    folder = subject.folder if status == tracks.FINISHED else None
    known = outcome or {"error": "It has fewer than two usable visits."}
    return {"subject": subject.name, "folder": folder, "status": status, "verdict": None, **known}


@dataclass(frozen=True)
class SubjectJob(BatchJob):
    NOUN, BATCH, RESULT = "subject", CohortRecord, TrackRecord

    subject: Subject
    options: VisitOptions
    settings: TrackSettings

    def inputs(self) -> list[Path]:
        assert self.subject.patient
        return self.subject.patient.paths

    def stamp(self) -> dict[str, Any]:
        """With the paths as they are listed, so that a study can be moved with its result."""
        visits = self.subject.visits
        stamp = {
            "visits": [(visit.image, visit.series, visit.time and asdict(visit.time)) for visit in visits],
            "structures": visits[0].structures,
            "files": digest_of(file for path in self.inputs() for file in files_of(path)),
            "show_patient": self.options.show_patient,
        }
        return json.loads(json.dumps(stamp))

    def work(self) -> Record:
        assert self.subject.patient
        return track_patient(self.subject.patient, self.options, self.settings, self.folder, overwrite=True)

    def outcome_of(self, record: Record) -> Outcome:
        assert record.verdict
        return {"error": "", "verdict": record.verdict["grade"]}
