"""Registering with a trained network."""

import logging
import os
import time
from typing import TYPE_CHECKING

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.geometry import Volume
from corelib.kernels import cpu_kernels
from corelib.kernels.interface import HOST_KERNELS
from corelib.progress import Progress, portion
from corelib.registration.prepared_pair import prepared_images
from corelib.registration.requirements import check_grids, check_volumes
from corelib.registration.result import Registration
from corelib.settings.networks import ModelUse

if TYPE_CHECKING:
    from corelib.learned.model import Model

NETWORK_METHOD = "network"

_log = logging.getLogger(__name__)


def register_with_model(
    model: "Model | AnyPath",
    use: ModelUse,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    progress: Progress,
) -> Registration:
    """Masks guide the start and the refinement. The network sees the whole images."""
    check_volumes(fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask)
    check_grids(fixed.grid, moving.grid)
    progress(0, "Loading the model")
    from corelib.learned.inference import Prediction, room_for
    from corelib.learned.model import Model, load
    from corelib.training.devices import select_device

    if not isinstance(model, Model | str | os.PathLike):
        raise ChronoRegError(
            f"model must be a model's folder or a corelib.curriculum.Model, not {type(model).__name__}."
        )
    trained, device = model if isinstance(model, Model) else load(model), select_device(use.device)
    settings = trained.settings
    cpu_kernels().load(HOST_KERNELS)

    with room_for(trained, fixed.grid, moving.grid, device):
        began = time.perf_counter()
        progress(0.3, "Registering")
        prediction = Prediction(
            trained, *prepared_images(fixed, moving, fixed_mask, moving_mask, raw=False), use.init, device
        )
        field = prediction.refined_field(portion(progress, 0.5, 0.95)) if use.refine else prediction.field()
        seconds = time.perf_counter() - began
        for concern in prediction.concerns():
            _log.warning("%s", concern)
    progress(1, "Registered")
    params = {
        "method": NETWORK_METHOD,
        **{name: getattr(settings, name) for name in ("network", "size", "fold_free")},
        "epoch": trained.description["epoch"],
        "refine": use.refine,
    }
    return Registration(field=field, params=params, init=prediction.start.method, device=device.type, seconds=seconds)
