"""Tune the registration of two files, and write the result folder."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from corelib.files import naming
from corelib.geometry import Volume
from corelib.io import write_volume
from corelib.io.pairs import LoadedPair, input_paths, load_pair
from corelib.io.transforms.fields import LUNGS_TASK
from corelib.jobs.outputs import LUNG_FILE
from corelib.jobs.registration_files import announce, asked_for, described
from corelib.jobs.result_folder import alone_in_out, check_result_folder, filling, write_summaries
from corelib.jobs.tuning_files import tuning_summary, write_tuning
from corelib.kernels import select_kernels
from corelib.progress import Progress, portion, silent
from corelib.registration import register_with
from corelib.registration.qa.assessing import Evidence, assured
from corelib.registration.qa.measuring import assess
from corelib.registration.reversing import afresh, reverse_field
from corelib.registration.tuning import Tuning
from corelib.registration.tuning.case import Case
from corelib.registration.tuning.searching import tune_case
from corelib.registration.tuning.tuning import TuningProblem
from corelib.reports.tuning import lungs_report
from corelib.results.warning_log import collecting_warnings
from corelib.settings.inputs import PairInputs
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings

_log = logging.getLogger(__name__)


@alone_in_out
def tune_files(
    inputs: PairInputs,
    settings: RegistrationSettings,
    tuning: TuningSettings,
    out: Path,
    *,
    quality: QualitySettings = QualitySettings(),
    lungs: Sequence[str | None] = (None,),
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json. Until that is written, `out` holds checkpoints to resume from.

    A lung of None is the whole image. Each of several lungs gets a folder of its own.
    """
    began, separate_lungs = time.perf_counter(), len(lungs) > 1
    name, space = LUNGS_TASK if separate_lungs else "tune", tuning.space_record(settings.flow)
    check_result_folder(out, name, input_paths(inputs), overwrite=overwrite)
    if settings.device == "cuda":
        # Fail before the images are read.
        select_kernels(settings.device)
    paths = [out / (f"checkpoint-{lung}.jsonl" if lung else "checkpoint.jsonl") for lung in lungs]
    with collecting_warnings() as common:
        progress(0, "Reading")
        pair = load_pair(inputs)
        fixed, moving = pair.fixed, pair.moving
        task = TuningProblem(
            settings, tuning, fixed.volume, moving.volume, fixed.stored_mask, moving.mask, pair.landmarks
        )
        checkpoints = [task.checkpoint(*search, overwrite=overwrite) for search in zip(paths, lungs, strict=True)]
        cases = task.cases(lungs, portion(progress, 0.01, 0.03))
    asked = asked_for("tune", pair, {**vars(settings), **vars(tuning), **vars(quality), "vary": space})

    finished, share = [], 0.92 / len(lungs)
    for number, (lung, case, checkpoint) in enumerate(zip(lungs, cases, checkpoints, strict=True)):
        if lung:
            _log.info("The %s lung:", lung)
        with collecting_warnings() as of_case:
            searching = portion(progress, 0.03 + number * share, 0.03 + (number + 1) * share)
            result, untuned = tune_case(case, settings.flow, tuning, checkpoint, searching)
            if not separate_lungs:
                announce(result.field)
            mask = case.region if lung else fixed.mask
            assessment = assess(result.field, case.fixed, case.moving, mask, case.landmarks, moving_mask=moving.mask)
            evidence = _evidence(
                pair, case, result, settings if quality.consistency else None, mask, portion(searching, 1, 1)
            )
            assessment = assured(assessment, result.field, case.moving.grid, evidence, quality)
            record = described(asked, result, case.moving, assessment)
        record |= {"lung": lung, "tuning": tuning_summary(result), "warnings": common + of_case}
        if case.landmarks:
            record["landmarks"]["tuned_on"] = result.objective == "landmarks"
        finished.append((record, result, untuned, case, assessment))

    with filling(out, name) as draft:
        progress(0.95, "Writing the result")
        for lung, case, parts in zip(lungs, cases, finished, strict=True):
            folder = draft / str(lung) if separate_lungs else draft
            write_tuning(folder, *parts, began)
            if separate_lungs and case.region:
                write_volume(case.region, folder / LUNG_FILE)
        if separate_lungs:
            record = _overview(asked, [record for record, *_ in finished], common)
            write_summaries(draft, record, lungs_report(record), time.perf_counter() - began)
        progress(1, "Finished")
    for path in paths:
        with naming(path, "written"):
            path.unlink(missing_ok=True)
    return record


def _evidence(
    pair: LoadedPair,
    case: Case,
    result: Tuning,
    settings: RegistrationSettings | None,
    mask: Volume | None,
    progress: Progress,
) -> Evidence:
    """Landmarks that were tuned on count only where they were held out. One lung's field says nothing of structures.

    With `settings`, the pair is registered the other way too.
    """
    errors = reverse = None
    if settings:
        register = partial(register_with, replace(settings, params=result.params))
        reverse = afresh(register, case.fixed, case.moving, mask, pair.moving.mask)
    if result.error:
        errors = result.error.held_out_mm if result.objective == "landmarks" else result.error.field_mm
    return Evidence(
        pair.structures if case.fixed.grid == pair.fixed.volume.grid else (),
        reverse_field(reverse, progress),
        None if errors is None else float(errors.mean()),
    )


def _overview(asked: dict[str, Any], records: list[dict[str, Any]], common: list[str]) -> dict[str, Any]:
    of_lungs = [
        f"{record['lung'].title()} lung: {text}" for record in records for text in record["warnings"][len(common) :]
    ]
    return {
        **asked,
        "task": LUNGS_TASK,
        "device": records[0]["device"],
        "seconds": {"tune": sum(record["seconds"]["tune"] for record in records)},
        "lungs": {record["lung"]: record["tuning"] for record in records},
        "warnings": common + of_lungs,
    }
