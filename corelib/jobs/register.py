"""Register two files and write the result folder."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from corelib.io.pairs import input_paths, load_pair
from corelib.jobs.registration_files import announce, write_assessed
from corelib.jobs.result_folder import alone_in_out, check_result_folder, filling
from corelib.kernels import loading_cached_kernels, select_kernels
from corelib.progress import Progress, portion, silent
from corelib.registration import register_with
from corelib.registration.learned import register_with_model
from corelib.registration.reversing import Register, afresh, register_reversibly
from corelib.results.warning_log import collecting_warnings
from corelib.settings.inputs import PairInputs
from corelib.settings.networks import ModelUse
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings


@alone_in_out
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
    network = _network(settings, model, refine) if model else None
    if settings.device == "cuda" and not model:
        # Fail before the images are read.
        select_kernels(settings.device)
    with collecting_warnings() as warnings:
        progress(0, "Reading")
        with loading_cached_kernels(settings.flow.method):
            pair = load_pair(inputs)
        images = pair.fixed.volume, pair.moving.volume, pair.fixed.mask, pair.moving.mask
        solving, reverse = portion(progress, 0.1, 0.5), None
        if network:
            result, reverse = network(*images, solving), afresh(network, *images)
        elif quality.consistency:
            result, reverse = register_reversibly(settings, *images, solving)
        else:
            result = register_with(settings, *images, solving)
        announce(result.field)
        asked = vars(settings) | ({"preset": None, "model": str(model.absolute()), "refine": refine} if model else {})
        with filling(out, "register") as draft:
            share = portion(progress, 0.5, 1)
            return write_assessed(draft, "register", pair, asked, result, quality, reverse, warnings, began, share)


def _network(settings: RegistrationSettings, model: Path, refine: bool) -> Register:
    from corelib.learned.model import load

    use = ModelUse(refine=refine, init=settings.init, device=settings.device)
    return partial(register_with_model, load(model), use)
