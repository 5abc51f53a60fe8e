"""What every registration stores, tuned or not."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.volume import lowest_value
from corelib.io import write_field, write_volume
from corelib.io.fields import FIELD_FILE
from corelib.io.params import write_params
from corelib.io.tables import write_table
from corelib.jobs.outputs import ERRORS_FILE, JACOBIAN_FILE, PARAMS_FILE, WARPED_FILE
from corelib.jobs.pair import LoadedPair
from corelib.registration import Registration
from corelib.registration.assessing import Assessment
from corelib.registration.learned import NETWORK_METHOD
from corelib.settings.registration import RegistrationSettings

_log = logging.getLogger(__name__)


def asked_for(task: str, pair: LoadedPair, settings: RegistrationSettings) -> dict[str, Any]:
    """The start of result.json."""
    return {
        "task": task,
        "inputs": {"fixed": pair.fixed.record, "moving": pair.moving.record},
        "settings": {**vars(settings), "landmark_coordinates": pair.landmark_coordinates},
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
    write_volume(result.field.warp(moving, outside=lowest_value(moving)), folder / WARPED_FILE)
    write_volume(assessment.jacobian, folder / JACOBIAN_FILE)
    if result.params["method"] != NETWORK_METHOD:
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
