"""Register two files and write the result folder."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from corelib.jobs.pair import input_paths, load_pair
from corelib.jobs.registration_files import asked_for, described, write_registration
from corelib.jobs.result_folder import check_result_folder, filling, write_summaries
from corelib.jobs.warning_log import collecting_warnings
from corelib.kernels import select_kernels
from corelib.progress import Progress, portion, silent
from corelib.registration import Registration, register_with
from corelib.registration.assessing import assess
from corelib.registration.learned import register_with_model
from corelib.reports.registration import registration_report
from corelib.settings.inputs import PairInputs
from corelib.settings.networks import ModelUse
from corelib.settings.registration import RegistrationSettings


def register_files(
    inputs: PairInputs,
    settings: RegistrationSettings,
    out: Path,
    *,
    model: Path | None = None,
    refine: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json. A `model` takes the place of the preset."""
    began = time.perf_counter()
    check_result_folder(out, "register", input_paths(inputs), overwrite=overwrite)
    register = _ready_to_register(settings, model, refine)
    with collecting_warnings() as warnings:
        progress(0, "Reading")
        pair = load_pair(inputs)
        fixed, moving = pair.fixed.volume, pair.moving.volume
        result = register(fixed, moving, pair.fixed.mask, pair.moving.mask, portion(progress, 0.1, 0.7))
        progress(0.7, "Assessing")
        assessment = assess(result.field, fixed, moving, pair.fixed.mask, pair.landmarks, one_patient=not model)
        asked = asked_for("register", pair, settings)
        if model:
            asked["settings"] |= {"preset": None, "model": str(model.absolute()), "refine": refine}
        record = described(asked, result, moving, assessment) | {"warnings": warnings}

    with filling(out, "register") as draft:
        progress(0.8, "Writing the images")
        write_registration(draft, result, moving, assessment, {})
        progress(0.9, "Writing the report")
        report = registration_report(record, result.field, fixed, moving, assessment)
        write_summaries(draft, record, report, time.perf_counter() - began)
        progress(1, "Finished")
    return record


def _ready_to_register(settings: RegistrationSettings, model: Path | None, refine: bool) -> Callable[..., Registration]:
    """A missing GPU or model fails here, before the images are read."""
    if model:
        from corelib.curriculum import load

        return partial(
            register_with_model, load(model), ModelUse(refine=refine, init=settings.init, device=settings.device)
        )
    if settings.device == "cuda":
        select_kernels(settings.device)
    return partial(register_with, settings)
