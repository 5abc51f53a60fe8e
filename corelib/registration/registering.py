"""`register`, and what it returns."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corelib.errors import ChronoRegError
from corelib.flow import Flow, Shortcuts, optical_flow
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import affine_in
from corelib.geometry.field import adopt_field
from corelib.geometry.grid import grid_in_3d
from corelib.kernels import Kernels
from corelib.progress import Progress, portion, silent
from corelib.registration.prepared_pair import prepare_pair
from corelib.settings.flow import parameter_values
from corelib.settings.registration import RegistrationSettings


@dataclass(frozen=True, kw_only=True)
class Registration:
    """The field, and how it was found.

    `params` holds every flow parameter, as `register` accepts them. `init` and `device` are what was used,
    never "auto". `seconds` covers the alignment and the solve.
    """

    field: DisplacementField
    params: Mapping[str, Any]
    init: str
    device: str
    seconds: float


def register(
    fixed: Volume,
    moving: Volume,
    *,
    preset: str = RegistrationSettings.preset,
    params: Mapping[str, Any] | None = None,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    init: str = RegistrationSettings.init,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
) -> Registration:
    """Find where each point of `fixed` lies in `moving`.

    `params` replaces single values of the preset. Only voxels where a mask is positive are matched.
    `progress(fraction, activity)` is called along the way, and cancels by raising.

        result = corelib.register(fixed, moving, params={"smoothness": 1.0})
        warped = result.field.warp(moving)
    """
    settings = RegistrationSettings(preset=preset, params=params or {}, init=init, device=device)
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
    began, parameters = time.perf_counter(), settings.flow
    flow = optical_flow(pair.kernels, pair.scans, parameters, Shortcuts(), portion(progress, 0.1, 0.95))
    kernels, init, seconds = pair.kernels, pair.init, pair.seconds
    # The scans and the dense field need not be in memory at once.
    del pair
    field = dense_field(kernels, flow, fixed.grid)
    seconds += time.perf_counter() - began
    progress(1, "Registered")
    return Registration(
        field=field, params=parameter_values(parameters), init=init, device=kernels.device, seconds=seconds
    )


def dense_field(kernels: Kernels, flow: Flow, grid: Grid) -> DisplacementField:
    if not kernels.xp.isfinite(flow.vectors).all():
        raise ChronoRegError("The solver diverged. Raise the smoothness, and check the images for extreme values.")
    components = kernels.download(flow.displacements(kernels, grid_in_3d(grid)))
    return adopt_field(components, grid, affine_in(grid.ndim, flow.start))
