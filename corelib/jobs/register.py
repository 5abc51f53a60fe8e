"""Register two files and write the result folder."""

import time
from pathlib import Path
from typing import Any

from corelib.jobs.pair import input_paths, load_pair
from corelib.jobs.registration_files import asked_for, described, write_registration, write_summaries
from corelib.jobs.result_folder import check_result_folder, filling
from corelib.jobs.warning_log import collecting_warnings
from corelib.kernels import select_kernels
from corelib.progress import Progress, portion, silent
from corelib.registration import register_with
from corelib.registration.assessing import assess
from corelib.reports.registration import registration_report
from corelib.settings.inputs import PairInputs
from corelib.settings.registration import RegistrationSettings


def register_files(
    inputs: PairInputs,
    settings: RegistrationSettings,
    out: Path,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json."""
    began = time.perf_counter()
    check_result_folder(out, "register", input_paths(inputs), overwrite=overwrite)
    if settings.device == "cuda":
        # Fail before the images are read.
        select_kernels(settings.device)
    with collecting_warnings() as warnings:
        progress(0, "Reading")
        pair = load_pair(inputs)
        fixed, moving = pair.fixed.volume, pair.moving.volume
        result = register_with(settings, fixed, moving, pair.fixed.mask, pair.moving.mask, portion(progress, 0.1, 0.7))
        progress(0.7, "Assessing")
        assessment = assess(result.field, fixed, moving, pair.fixed.mask, pair.landmarks)
        record = described(asked_for("register", pair, settings), result, moving, assessment) | {"warnings": warnings}

    with filling(out, "register") as draft:
        progress(0.8, "Writing the images")
        write_registration(draft, result, moving, assessment, {})
        progress(0.9, "Writing the report")
        report = registration_report(record, result.field, fixed, moving, assessment)
        write_summaries(draft, record, report, time.perf_counter() - began)
        progress(1, "Finished")
    return record
