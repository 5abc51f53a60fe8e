"""Register two files and write the result folder."""

import logging
import time
from pathlib import Path
from typing import Any

from corelib.geometry.volume import lowest_value
from corelib.io import write_field, write_volume
from corelib.io.fields import FIELD_FILE, RESULT_FILE, RESULT_FORMAT_VERSION
from corelib.io.records import write_params, write_record
from corelib.io.tables import write_table
from corelib.jobs.pair import input_paths, load_pair
from corelib.jobs.result_folder import check_result_folder, filling
from corelib.jobs.warning_log import collecting_warnings
from corelib.kernels import select_kernels
from corelib.progress import Progress, portion, silent
from corelib.quality.landmark_error import LandmarkErrors
from corelib.registration import register_with
from corelib.registration.assessing import assess
from corelib.reports.registration import registration_report
from corelib.settings.inputs import PairInputs
from corelib.settings.registration import RegistrationSettings

REPORT_FILE = "report.html"
_WARPED_FILE, _JACOBIAN_FILE = "warped.nrrd", "jacobian.nrrd"
_PARAMS_FILE, _ERRORS_FILE = "params.json", "landmark_errors.csv"
OUTPUTS = (FIELD_FILE, _WARPED_FILE, _JACOBIAN_FILE, _PARAMS_FILE, _ERRORS_FILE, REPORT_FILE, RESULT_FILE)

_log = logging.getLogger(__name__)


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
    check_result_folder(out, OUTPUTS, input_paths(inputs), overwrite=overwrite)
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
        for concern in assessment.concerns:
            _log.warning("%s", concern)

    record: dict[str, Any] = {
        "task": "register",
        "inputs": {"fixed": pair.fixed.record, "moving": pair.moving.record},
        "settings": {
            **vars(settings),
            "params": dict(result.params),
            "landmark_coordinates": inputs.landmark_coordinates,
        },
        "device": result.device,
        "init": result.init,
        "initial_matrix": result.field.initial_matrix.tolist(),
        "outside_value": lowest_value(moving),
        "seconds": {"register": result.seconds},
        **assessment.measures,
        "warnings": warnings,
    }
    with filling(out, OUTPUTS) as draft:
        progress(0.8, "Writing the images")
        write_field(result.field, draft / FIELD_FILE)
        write_volume(result.field.warp(moving, outside=record["outside_value"]), draft / _WARPED_FILE)
        write_volume(assessment.jacobian, draft / _JACOBIAN_FILE)
        write_params(result.params, draft / _PARAMS_FILE)
        if assessment.errors:
            _write_errors(assessment.errors, draft / _ERRORS_FILE)
        progress(0.9, "Writing the report")
        report = registration_report(record, result.field, fixed, moving, assessment)
        (draft / REPORT_FILE).write_text(report, encoding="utf-8")
        record["seconds"]["total"] = time.perf_counter() - began
        write_record(record, draft / RESULT_FILE, RESULT_FORMAT_VERSION)
        progress(1, "Finished")
    return record


def _write_errors(errors: LandmarkErrors, path: Path) -> None:
    pairs = errors.pairs
    header = ["label", *"lps"[: pairs.fixed_mm.shape[1]], "before_mm", "after_init_mm", "error_mm"]
    columns = (*pairs.fixed_mm.T, errors.before_mm, errors.aligned_mm, errors.after_mm)
    write_table(path, header, zip(pairs.labels, *(column.round(4).tolist() for column in columns), strict=True))
