"""What a search adds to a registration's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.io.tables.delimited import write_rows
from corelib.io.verdicts import stamp_result
from corelib.outputs.registration import write_radius, write_registration
from corelib.quality.landmark_error import FEWEST_FOR_INTERVAL, mean_interval
from corelib.registration.qa.assessing import Assessment
from corelib.registration.tuning import Tuning, TuningTrial
from corelib.results.names import TRIALS_FILE


def tuning_summary(result: Tuning) -> dict[str, Any]:
    """The `tuning` block of result.json."""

    def trial(row: TuningTrial) -> dict[str, Any]:
        number = result.trials.index(row) + 1
        return {"trial": number, "params": dict(row.params), "error_mm": row.error_mm, "folded": row.folded}

    errors = _more_errors(result)
    if "held_out_mm" in errors:
        errors["gain_mm"] = errors["untuned_mm"] - errors["held_out_mm"]
    return {
        "objective": result.objective,
        "points": result.points,
        "trials": len(result.trials),
        "untuned": trial(result.trials[0]),
        "best": trial(result.best),
        **{name: _mean(errors[name]) if name in errors else None for name in ("held_out_mm", "untuned_mm", "gain_mm")},
    }


def write_tuning(folder: Path, result: Tuning, assessment: Assessment) -> Volume:
    """It returns the warped image."""
    warped = write_registration(folder, assessment.solution, assessment.measured, _more_errors(result))
    write_radius(folder, assessment.radius)
    stamp_result(folder, assessment.verdict)
    rows = [{"trial": number, **_row(trial, result)} for number, trial in enumerate(result.trials, 1)]
    write_rows(folder / TRIALS_FILE, rows)
    return warped


def _row(trial: TuningTrial, result: Tuning) -> Mapping[str, Any]:
    return {
        **trial.params,
        "error_mm": round(trial.error_mm, 4) if np.isfinite(trial.error_mm) else "",
        "folded": trial.folded,
        "allowed": int(trial.allowed),
        "chosen": int(trial is result.best),
        "seconds": round(trial.seconds, 3),
    }


def _more_errors(result: Tuning) -> dict[str, Doubles]:
    columns = {name: getattr(result.error, name, None) for name in ("untuned_mm", "held_out_mm")}
    return {name: column for name, column in columns.items() if column is not None}


def _mean(values: Doubles) -> dict[str, Any]:
    interval = list(mean_interval(values)) if len(values) >= FEWEST_FOR_INTERVAL else None
    return {"mean": float(values.mean()), "interval": interval}
