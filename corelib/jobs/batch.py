"""Register or tune each pair of a table, and sum them up."""

import json
import logging
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.execution.executors import on_cluster, on_this_machine
from corelib.files import checked_path, naming, require_writable, writing
from corelib.io.tables.delimited import write_rows
from corelib.io.tables.pair_tables import ListedPair, read_pairs
from corelib.jobs.batch_pair import BATCH_FILE, BatchSettings, PairJob
from corelib.jobs.result_folder import alone_in_out, write_ending
from corelib.progress import Progress, silent
from corelib.records import REPORT_FILE, RESULT_FILE, read_record, write_record
from corelib.reports.pages import page
from corelib.results.warning_log import collecting_warnings

SUMMARY_FILE = "summary.csv"
_FORMAT_VERSION = 1
_ELSEWHERE = "Choose another folder, or pass --overwrite."

_log = logging.getLogger(__name__)


@alone_in_out
def run_batch(
    table: Path,
    settings: BatchSettings,
    out: Path,
    *,
    scheduler: str | None = None,
    landmark_coordinates: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json, whose `failed` counts the pairs that are not finished."""
    began = time.perf_counter()
    with collecting_warnings() as warnings:
        pairs = read_pairs(table, landmark_coordinates)
    run = _claim(out, table, settings, overwrite=overwrite)
    jobs = [PairJob(pair, settings, out.absolute(), run) for pair in pairs]
    outcomes = {job.pair.line: outcome for job in jobs if (outcome := job.known_outcome())}
    if waiting := [job for job in jobs if job.pair.line not in outcomes]:
        _log.info("%d of %d pairs are still to do.", len(waiting), len(jobs))
        with naming(out, "written"):
            (out / RESULT_FILE).unlink(missing_ok=True)
        progress(len(outcomes) / len(jobs), f"{len(outcomes)} of {len(jobs)} pairs")
        with closing(on_cluster(waiting, scheduler) if scheduler else on_this_machine(waiting)) as results:
            for job, outcome in results:
                outcomes[job.pair.line] = outcome
                _log.info("Line %d, %s: %s", job.pair.line, job.pair.name, outcome["error"] or "finished.")
                progress(len(outcomes) / len(jobs), f"{len(outcomes)} of {len(jobs)} pairs")
    rows = [_row(pair, outcomes[pair.line]) for pair in pairs]
    record = {
        "task": "batch",
        "inputs": {"pairs": str(table.absolute())},
        "settings": settings.record(),
        "device": ", ".join(sorted({row["device"] for row in rows if "device" in row})),
        "failed": sum(bool(row["error"]) for row in rows),
        "pairs": rows,
        "seconds": {"total": time.perf_counter() - began},
        "warnings": warnings,
    }
    with writing(out / SUMMARY_FILE) as target:
        write_rows(target, rows)
    write_ending(out, record, page("batch.html", result=record))
    return record


def _row(pair: ListedPair, outcome: dict[str, Any]) -> dict[str, Any]:
    paths = {role: pair.cells.get(role, "") for role in ("fixed", "moving")}
    status = "failed" if outcome["error"] else "finished"
    return {"line": pair.line, "name": pair.name, "folder": pair.folder, **paths, "status": status, **outcome}


def _claim(out: Path, table: Path, settings: BatchSettings, *, overwrite: bool) -> int:
    """The number of this run. Overwriting starts a new one, in which no earlier pair counts as finished."""
    earlier = read_record(out / BATCH_FILE, _FORMAT_VERSION) if (checked_path(out) / BATCH_FILE).is_file() else None
    wanted = json.loads(json.dumps(settings.record()))
    with naming(out, "written"):
        files = (RESULT_FILE, REPORT_FILE, SUMMARY_FILE)
        if table.resolve() in {(out / name).resolve() for name in files}:
            raise ChronoRegError(f"The result would replace its own input, {table.name}.", "Choose another folder.")
        if not earlier and (out / RESULT_FILE).exists():
            raise ChronoRegError("It holds a result that is not a batch.", "Choose another folder.")
        if not (earlier or overwrite) and (present := [name for name in files if (out / name).exists()]):
            raise ChronoRegError(f"The result would replace its {present[0]}. {_ELSEWHERE}")
        if earlier and not overwrite:
            if changes := [f"{name} was {was}" for name, was in earlier["settings"].items() if wanted.get(name) != was]:
                raise ChronoRegError(f"It holds a batch that differs from this one: {'; '.join(changes)}. {_ELSEWHERE}")
            return int(earlier["run"])
        require_writable(out)
    run = earlier["run"] + 1 if earlier else 1
    write_record({"run": run, "settings": wanted}, out / BATCH_FILE, _FORMAT_VERSION)
    return run
