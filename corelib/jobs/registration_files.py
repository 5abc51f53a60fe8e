"""What every registration stores, tuned or not."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.volume import lowest_value
from corelib.io import write_field, write_volume
from corelib.io.pairs import LoadedPair
from corelib.io.params import write_params
from corelib.io.tables.delimited import write_table
from corelib.io.transforms.fields import FIELD_FILE, OTHER_PATIENT
from corelib.jobs.outputs import ERRORS_FILE, JACOBIAN_FILE, PARAMS_FILE, WARPED_FILE
from corelib.jobs.result_folder import write_summaries
from corelib.progress import Progress, portion
from corelib.registration import Registration
from corelib.registration.learned import NETWORK_METHOD
from corelib.registration.qa.assessing import Evidence, assured
from corelib.registration.qa.measuring import Assessment, assess
from corelib.registration.requirements import has_room_beside
from corelib.registration.reversing import Reverse, reverse_field
from corelib.settings.quality import QualitySettings

IMPORTED_METHOD = "imported"

_log = logging.getLogger(__name__)


def write_assessed(
    folder: Path,
    task: str,
    pair: LoadedPair,
    settings: Mapping[str, Any],
    result: Registration,
    quality: QualitySettings,
    reverse: Reverse | None,
    warnings: list[str],
    began: float,
    progress: Progress,
) -> dict[str, Any]:
    """Assess a field, write its folder, and return the content of result.json."""
    fixed, moving = pair.fixed, pair.moving

    def write_and_draw() -> tuple[Assessment, Callable[[Mapping[str, Any]], str]]:
        # Imported here, so that it does not delay the solve.
        from corelib.reports import registration as report

        one_patient = result.params["method"] != NETWORK_METHOD
        given = fixed.volume, moving.volume, fixed.mask, pair.landmarks
        found = assess(result.field, *given, moving_mask=moving.mask, one_patient=one_patient)
        write_registration(folder, result, moving.volume, found, {})
        return found, report.drafted_report(result, fixed.volume, moving.volume, found)

    progress(0, "Assessing")
    # The reverse registration stays on this thread, which has the caller's GPU and may call `progress`.
    with ThreadPoolExecutor(1) as beside:
        drawn = beside.submit(write_and_draw)
        if not has_room_beside(fixed.volume.grid, moving.volume.grid):
            drawn.result()
        back = reverse_field(reverse if quality.consistency else None, portion(progress, 0, 0.8))
        progress(0.8, "Writing the result")
        assessment, report_of = drawn.result()
    evidence = Evidence(pair.structures, back, assessment.measures.get("tre_mm", {}).get("mean"))
    assessment = assured(assessment, result.field, moving.volume.grid, evidence, quality)
    asked = asked_for(task, pair, {**settings, **vars(quality)})
    record = described(asked, result, moving.volume, assessment) | {"warnings": warnings}
    write_summaries(folder, record, report_of(record), time.perf_counter() - began)
    progress(1, "Finished")
    return record


def announce(field: DisplacementField) -> None:
    """A host that listens can show the field while it is being checked."""
    _log.debug("Solved.", extra={"field": field})


def asked_for(task: str, pair: LoadedPair, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The start of result.json."""
    return {
        "task": task,
        "inputs": {"fixed": pair.fixed.record, "moving": pair.moving.record},
        "settings": {**settings, "landmark_coordinates": pair.landmark_coordinates},
        OTHER_PATIENT: pair.different_patients,
    }


def described(asked: Mapping[str, Any], result: Registration, moving: Volume, assessment: Assessment) -> dict[str, Any]:
    """result.json, but for its warnings. The assessment's concerns are logged."""
    for concern in assessment.concerns:
        _log.warning("%s", concern)
    return {
        **asked,
        "settings": {**asked["settings"], "params": dict(result.params)},
        "device": result.device,
        "init": result.init,
        "initial_matrix": result.field.initial_matrix.tolist(),
        "outside_value": lowest_value(moving),
        "seconds": {asked["task"]: result.seconds},
        **assessment.measures,
    }


def write_registration(
    folder: Path, result: Registration, moving: Volume, assessment: Assessment, more_errors: Mapping[str, Doubles]
) -> None:
    """`more_errors` are further columns for the table of landmarks."""
    write_field(result.field, folder / FIELD_FILE)
    write_volume(result.field.warp(moving, outside=lowest_value(moving), labels=False), folder / WARPED_FILE)
    write_volume(assessment.jacobian, folder / JACOBIAN_FILE)
    if result.params["method"] not in (NETWORK_METHOD, IMPORTED_METHOD):
        write_params(result.params, folder / PARAMS_FILE)
    if errors := assessment.errors:
        columns = {
            **dict(zip("lps", errors.pairs.fixed_mm.T, strict=False)),
            "before_mm": errors.before_mm,
            "after_init_mm": errors.aligned_mm,
            "error_mm": errors.after_mm,
            **more_errors,
        }
        rows = zip(errors.pairs.labels, *(column.round(4).tolist() for column in columns.values()), strict=True)
        write_table(folder / ERRORS_FILE, ["label", *columns], rows)
