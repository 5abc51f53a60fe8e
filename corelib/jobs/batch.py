"""Register or tune each pair of a table, and sum them up."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.execution.batches import FORMAT_VERSION, BatchJob, begin_run, digest_of, outcomes_of
from corelib.execution.executors import Outcome
from corelib.files import writing
from corelib.io.images.volumes import files_of
from corelib.io.tables.delimited import write_rows
from corelib.io.tables.pair_tables import ListedPair, read_pairs
from corelib.json_files import read_record
from corelib.outputs.signing import sign_off
from corelib.progress import Progress, silent
from corelib.registration.methods import method_of
from corelib.reports.pages import page
from corelib.results.folder import ResultFolder
from corelib.results.names import BATCH_FILE, SUMMARY_FILE, WEIGHTS_FILE
from corelib.results.records import BatchRecord, Record, RegistrationRecord, TuningRecord, read_result
from corelib.results.resuming import Identity
from corelib.results.warning_log import collecting_warnings
from corelib.settings.flow import given_values
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings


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
        settings = settings.as_begun(read_record(out / BATCH_FILE, FORMAT_VERSION)["settings"].get("params"))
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
        run = begin_run(folder, identity, "batch")
        jobs = [
            PairJob(
                pair,
                asked,
                quality,
                tuning if tune else None,
                batch=out.absolute(),
                run=run,
                folder_name=pair.folder,
                label=f"Line {pair.line}, {pair.name}",
                problem=pair.problem,
            )
            for pair, asked in zip(listed, by_row, strict=True)
        ]
        rows = list(map(_row, listed, outcomes_of(jobs, out, scheduler, progress)))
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


def _row(pair: ListedPair, outcome: dict[str, Any]) -> dict[str, Any]:
    paths = {role: pair.cells.get(role, "") for role in ("fixed", "moving")}
    status = "failed" if outcome["error"] else "finished"
    judged = dict.fromkeys(("verdict", "verdict_reasons"))
    return {"line": pair.line, "name": pair.name, **judged, "folder": pair.folder, **paths, "status": status, **outcome}


def _images(rows: list[dict[str, Any]], out: Path) -> dict[str, Any]:
    """Those of the finished pairs."""
    inputs = {row["line"]: read_result(out / row["folder"]).inputs for row in rows if not row["error"]}
    return {f"Line {line}, {role}": own[role] for line, own in inputs.items() for role in ("fixed", "moving")}


@dataclass(frozen=True)
class PairJob(BatchJob):
    NOUN, BATCH, RESULT = "pair", BatchRecord, TuningRecord

    pair: ListedPair
    settings: RegistrationSettings
    quality: QualitySettings
    tuning: TuningSettings | None

    def inputs(self) -> list[Path]:
        assert self.pair.inputs
        return self.pair.inputs.paths

    def stamp(self) -> dict[str, Any]:
        assert self.pair.inputs
        paths = [file for path in self.inputs() for file in files_of(path)]
        paths += self.settings.paths
        paths += sorted(Path(self.settings.model).glob(WEIGHTS_FILE)) if self.settings.model else []
        return {
            "cells": self.pair.cells,
            "coordinates": self.pair.inputs.landmark_coordinates,
            "files": digest_of(paths),
            # A report that names the patient must not stand for one that was asked not to, nor the reverse.
            **({"show_patient": True} if self.quality.show_patient else {}),
        }

    def work(self) -> Record:
        from corelib.jobs.register import register_files
        from corelib.jobs.tune import tune_files

        assert self.pair.inputs
        options: dict[str, Any] = {"quality": self.quality, "overwrite": True}
        if self.tuning:
            return tune_files(self.pair.inputs, self.settings, self.tuning, self.folder, **options)
        return register_files(self.pair.inputs, self.settings, self.folder, **options)

    def outcome_of(self, record: Record) -> Outcome:
        assert isinstance(record, RegistrationRecord)
        more = {"device": record.device, "seconds": record.seconds["total"], "warnings": " ".join(record.warnings)}
        return {"error": "", **record.row(), **more}
