"""Register two files and write the result folder."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from corelib.jobs.pair import input_paths, load_pair
from corelib.jobs.registration_files import Register, write_assessed
from corelib.jobs.result_folder import check_result_folder, filling
from corelib.jobs.warning_log import collecting_warnings
from corelib.kernels import select_kernels
from corelib.progress import Progress, portion, silent
from corelib.registration import register_with
from corelib.registration.learned import register_with_model
from corelib.settings.inputs import PairInputs
from corelib.settings.networks import ModelUse
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings


def register_files(
    inputs: PairInputs,
    settings: RegistrationSettings,
    out: Path,
    *,
    quality: QualitySettings = QualitySettings(),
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
        fixed, moving = pair.fixed, pair.moving
        result = register(fixed.volume, moving.volume, fixed.mask, moving.mask, portion(progress, 0.1, 0.45))
        asked = vars(settings) | ({"preset": None, "model": str(model.absolute()), "refine": refine} if model else {})
        with filling(out, "register") as draft:
            share = portion(progress, 0.45, 1)
            return write_assessed(draft, "register", pair, asked, result, quality, register, warnings, began, share)


def _ready_to_register(settings: RegistrationSettings, model: Path | None, refine: bool) -> Register:
    """A missing GPU or model fails here, before the images are read."""
    if model:
        from corelib.curriculum import load

        return partial(
            register_with_model, load(model), ModelUse(refine=refine, init=settings.init, device=settings.device)
        )
    if settings.device == "cuda":
        select_kernels(settings.device)
    return partial(register_with, settings)
