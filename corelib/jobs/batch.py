"""Register or tune each pair of a table, and sum them up."""

import hashlib
import logging
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError, is_gpu_fault, known_cause
from corelib.execution.executors import GPU_FAULT, Outcome, on_cluster, on_this_machine
from corelib.files import naming, writing
from corelib.io.images.volumes import files_of
from corelib.io.tables.delimited import write_rows
from corelib.io.tables.pair_tables import ListedPair, read_pairs
from corelib.json_files import read_record, write_record
from corelib.outputs.signing import sign_off
from corelib.progress import Progress, silent
from corelib.registration.methods import method_of
from corelib.reports.pages import page
from corelib.results.folder import ResultFolder
from corelib.results.names import BATCH_FILE, RESULT_FILE, SUMMARY_FILE, WEIGHTS_FILE
from corelib.results.records import BatchRecord, Record, RegistrationRecord, TuningRecord, read_result
from corelib.results.resuming import Identity
from corelib.results.warning_log import collecting_warnings
from corelib.settings.flow import given_values
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings
from corelib.version import __version__

_STAMP_FILE = "pair.json"
_FORMAT_VERSION = 1
# A worker with several threads has still only one GPU.
_ONE_AT_A_TIME = threading.Lock()


_log = logging.getLogger(__name__)


def run_batch(
    pairs: Path,
    settings: RegistrationSettings,
    quality: QualitySettings,
    tuning: TuningSettings,
    out: Path,
    *,
    tune: bool = False,
    scheduler: str | None = None,
    landmark_coordinates: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> BatchRecord:
    if not tune and tuning != TuningSettings():
        raise ChronoRegError("The options of a search need --tune.")
    if not overwrite and (out / BATCH_FILE).is_file():
        settings = settings.as_begun(read_record(out / BATCH_FILE, _FORMAT_VERSION)["settings"].get("params"))
    parameters, folder = settings.parameters, ResultFolder(out, BatchRecord, overwrite=overwrite)
    search = vars(tuning) | {"vary": tuning.space_record(parameters)} if tune else None
    identity = Identity(settings, quality, params=given_values(parameters), tuning=search)
    if settings.model:
        # A bad model fails here, not once for each pair. A worker has another working folder.
        method_of(replace(settings, device="cpu"))
        model = Path(settings.model).absolute()
        settings = replace(settings, model=model.parent if model.is_file() else model)
    if isinstance(settings.init, Path):
        settings = replace(settings, init=settings.init.absolute())
    with folder.claimed([pairs]):
        with collecting_warnings() as warnings:
            listed = read_pairs(pairs, landmark_coordinates)
        by_row = [replace(settings, **pair.settings) for pair in listed]
        run = _begin_run(folder, identity)
        alike = quality, tuning if tune else None, out.absolute(), run
        jobs = [PairJob(pair, asked, *alike) for pair, asked in zip(listed, by_row, strict=True)]
        rows = _rows(jobs, out, scheduler, progress)
        record = BatchRecord(
            inputs={"pairs": str(pairs.absolute())},
            settings=identity.values,
            device=", ".join(sorted({row["device"] for row in rows if "device" in row})),
            failed=sum(bool(row["error"]) for row in rows),
            pairs=rows,
            warnings=warnings,
        )
        signed = sign_off(_images(rows, out), show_patient=quality.show_patient)
        with writing(out / SUMMARY_FILE) as target:
            write_rows(target, rows)
        return folder.finish(record, page("batch.html", result=record, sign_off=signed))


def _rows(jobs: list["PairJob"], out: Path, scheduler: str | None, progress: Progress) -> list[dict[str, Any]]:
    outcomes = {job.pair.line: outcome for job in jobs if (outcome := job.known_outcome())}
    if waiting := [job for job in jobs if job.pair.line not in outcomes]:
        _log.info("%d of %d pairs are still to do.", len(waiting), len(jobs))
        with naming(out, "written"):
            (out / RESULT_FILE).unlink(missing_ok=True)
        progress(len(outcomes) / len(jobs), f"{len(outcomes)} of {len(jobs)} pairs")
        with closing(on_cluster(waiting, scheduler) if scheduler else on_this_machine(waiting)) as results:
            for job, outcome in results:
                outcomes[job.pair.line] = outcome
                verdict = f" Verdict: {grade}." if (grade := outcome.get("verdict")) else ""
                _log.info("Line %d, %s: %s", job.pair.line, job.pair.name, outcome["error"] or f"finished.{verdict}")
                progress(len(outcomes) / len(jobs), f"{len(outcomes)} of {len(jobs)} pairs")
    return [_row(job.pair, outcomes[job.pair.line]) for job in jobs]


def _row(pair: ListedPair, outcome: dict[str, Any]) -> dict[str, Any]:
    paths = {role: pair.cells.get(role, "") for role in ("fixed", "moving")}
    status = "failed" if outcome["error"] else "finished"
    judged = dict.fromkeys(("verdict", "verdict_reasons"))
    return {"line": pair.line, "name": pair.name, **judged, "folder": pair.folder, **paths, "status": status, **outcome}


def _images(rows: list[dict[str, Any]], out: Path) -> dict[str, Any]:
    """Those of the finished pairs."""
    inputs = {row["line"]: read_result(out / row["folder"]).inputs for row in rows if not row["error"]}
    return {f"Line {line}, {role}": own[role] for line, own in inputs.items() for role in ("fixed", "moving")}


def _begin_run(folder: ResultFolder, identity: Identity) -> int:
    """The number of this run. Overwriting starts a new one, in which no earlier pair counts as finished."""
    earlier = read_record(path, _FORMAT_VERSION) if (path := folder.path / BATCH_FILE).is_file() else None
    if earlier and not folder.overwrite:
        with naming(folder.path, "written"):
            identity.require_same(earlier["settings"], "batch")
        return int(earlier["run"])
    run = earlier["run"] + 1 if earlier else 1
    write_record({"run": run, "settings": identity.values}, path, _FORMAT_VERSION)
    return run


@dataclass(frozen=True)
class PairJob:
    """One pair, wherever it runs. The outcome of a finished one has its figures too."""

    pair: ListedPair
    settings: RegistrationSettings
    quality: QualitySettings
    tuning: TuningSettings | None
    batch: Path
    run: int
    version: str = __version__

    def known_outcome(self) -> Outcome | None:
        """That of a bad row, or of a pair that was finished in this run from the same files."""
        if not self.pair.inputs:
            return {"error": self.pair.problem}
        with suppress(ChronoRegError, OSError):
            stamp = read_record(self._folder / _STAMP_FILE, _FORMAT_VERSION)
            if stamp.get("finished") == self._stamp():
                return _finished(read_result(self._folder))
        return None

    def __call__(self) -> Outcome:
        try:
            with _ONE_AT_A_TIME:
                # A worker may have died between finishing the pair and saying so.
                return self.known_outcome() or _finished(self._run())
        except Exception as error:
            cause = known_cause(error) or f"An unexpected error: {error!r}. Run this pair alone to see where."
            return {"error": cause, **({GPU_FAULT: True} if is_gpu_fault(error) else {})}

    @property
    def _folder(self) -> Path:
        return self.batch / self.pair.folder

    def _stamp(self) -> dict[str, Any]:
        assert self.pair.inputs
        paths = [file for path in self.pair.inputs.paths for file in files_of(path)]
        paths += self.settings.paths
        paths += sorted(Path(self.settings.model).glob(WEIGHTS_FILE)) if self.settings.model else []
        states = [(path.stat().st_size, int(path.stat().st_mtime)) for path in paths if path.is_file()]
        files = hashlib.sha256(repr(states).encode()).hexdigest()
        return {
            "run": self.run,
            "cells": self.pair.cells,
            "coordinates": self.pair.inputs.landmark_coordinates,
            "files": files,
            # A report that names the patient must not stand for one that was asked not to, nor the reverse.
            **({"show_patient": True} if self.quality.show_patient else {}),
        }

    def _run(self) -> Record:
        from corelib.jobs.register import register_files
        from corelib.jobs.tune import tune_files

        if self.version != __version__:
            raise ChronoRegError(
                f"A worker has ChronoReg {__version__}, not {self.version}.", "Install the same on all."
            )
        if not (self.batch / BATCH_FILE).is_file():
            raise ChronoRegError(f"A worker does not see {self.batch}.", "Choose a folder that all machines share.")
        inputs, settings, folder, stamp = self.pair.inputs, self.settings, self._folder, self._stamp()
        assert inputs
        # The stamp marks the folder as the batch's own, whatever state it is left in.
        if not (folder / _STAMP_FILE).exists():
            ResultFolder(folder, TuningRecord, overwrite=self.run > 1).check(inputs.paths)
        write_record({"finished": None}, folder / _STAMP_FILE, _FORMAT_VERSION)
        options: dict[str, Any] = {"quality": self.quality, "overwrite": True}
        if self.tuning:
            record: Record = tune_files(inputs, settings, self.tuning, folder, **options)
        else:
            record = register_files(inputs, settings, folder, **options)
        write_record({"finished": stamp}, folder / _STAMP_FILE, _FORMAT_VERSION)
        return record


def _finished(record: Record) -> Outcome:
    assert isinstance(record, RegistrationRecord)
    more = {"device": record.device, "seconds": record.seconds["total"], "warnings": " ".join(record.warnings)}
    return {"error": "", **record.row(), **more}
