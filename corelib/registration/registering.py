"""`register`, by optical flow or with a model."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from corelib.files import AnyPath
from corelib.flow import Flow, SolverContext, dense_field, optical_flow
from corelib.geometry import Grid, Volume
from corelib.kernels import Kernels
from corelib.progress import Progress, portion, silent
from corelib.registration.learned import register_with_model
from corelib.registration.prepared_pair import prepare_pair
from corelib.registration.result import Registration
from corelib.settings.flow import FlowParameters, parameter_values
from corelib.settings.networks import ModelUse, check_model_options
from corelib.settings.registration import RegistrationSettings

if TYPE_CHECKING:
    from corelib.learned.model import Model


def register(
    fixed: Volume,
    moving: Volume,
    *,
    preset: str = RegistrationSettings.preset,
    params: Mapping[str, Any] | None = None,
    model: "Model | AnyPath | None" = None,
    refine: bool = False,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    init: str = RegistrationSettings.init,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
) -> Registration:
    """Find where each point of `fixed` lies in `moving`.

    `params` replaces single values of the preset. Only voxels where a mask is positive are matched.
    A `model`, or its folder, takes the place of optical flow, and `refine` optimises its field for this pair.
    `progress(fraction, activity)` is called along the way, and cancels by raising.

        result = corelib.register(fixed, moving, params={"smoothness": 1.0})
        warped = result.field.warp(moving)
    """
    settings = RegistrationSettings(preset=preset, params=params or {}, init=init, device=device)
    check_model_options(settings, has_model=model is not None, refine=refine)
    if model is not None:
        use = ModelUse(refine=refine, init=init, device=device)
        return register_with_model(model, use, fixed, moving, fixed_mask, moving_mask, progress or silent)
    return register_with(settings, fixed, moving, fixed_mask, moving_mask, progress or silent)


def register_with(
    settings: RegistrationSettings,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    progress: Progress,
) -> Registration:
    pair = prepare_pair(settings, fixed, moving, fixed_mask, moving_mask, portion(progress, 0, 0.1))
    began = time.perf_counter()
    flow = optical_flow(pair.kernels, pair.scans, settings.flow, SolverContext(), portion(progress, 0.1, 0.95))
    kernels, init, began = pair.kernels, pair.init, began - pair.seconds
    # The scans and the dense field need not be in memory at once.
    del pair
    result = registration_of(kernels, flow, fixed.grid, settings.flow, init, began)
    progress(1, "Registered")
    return result


def registration_of(
    kernels: Kernels, flow: Flow, grid: Grid, parameters: FlowParameters, init: str, began: float
) -> Registration:
    field = dense_field(kernels, flow, grid)
    seconds = time.perf_counter() - began
    return Registration(
        field=field, params=parameter_values(parameters), init=init, device=kernels.device, seconds=seconds
    )
