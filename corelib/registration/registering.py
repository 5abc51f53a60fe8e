"""`register`, and what it returns."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from corelib.alignment import find_start
from corelib.errors import ChronoRegError
from corelib.flow import optical_flow
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import affine_in
from corelib.geometry.field import adopt_field
from corelib.kernels import cpu_kernels, select_kernels
from corelib.progress import Progress, portion, silent
from corelib.registration.preparing import prepared
from corelib.registration.requirements import check_grids, check_memory
from corelib.settings.flow import PaperParameters, parameter_values
from corelib.settings.registration import RegistrationSettings

_log = logging.getLogger(__name__)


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
    given = {"fixed": fixed, "moving": moving, "fixed_mask": fixed_mask, "moving_mask": moving_mask}
    for name, value in given.items():
        if not isinstance(value, Volume) and not (value is None and name.endswith("mask")):
            raise ChronoRegError(f"{name} must be a corelib.Volume, not {type(value).__name__}. See read_volume.")
    check_grids(fixed.grid, moving.grid)
    progress(0, "Loading the kernels")
    kernels, parameters = select_kernels(settings.device), settings.flow
    check_memory(kernels, fixed.grid, moving.grid, parameters)
    # The start is found on the CPU whatever the device, and loading its kernels is not registration time.
    cpu_kernels()
    _log.info("Device: %s", kernels.description)

    began = time.perf_counter()
    progress(0.02, "Aligning")
    raw = isinstance(parameters, PaperParameters)
    scans = [prepared(fixed, fixed_mask, "fixed", raw=raw), prepared(moving, moving_mask, "moving", raw=raw)]
    for role, volume, scan in (("fixed", fixed, scans[0]), ("moving", moving, scans[1])):
        if scan.known is not None and (count := np.count_nonzero(~np.isfinite(volume.array))):
            _log.warning(
                "The %s image has %s NaN or infinite voxels. They, and places where they are dense, were not matched.",
                role,
                f"{count:,}",
            )
    start = find_start(scans[0], scans[1], settings.init)
    grid = scans[0].grid
    scans = [scan.uploaded(kernels) for scan in scans]
    flow = optical_flow(kernels, scans[0], scans[1], start.matrix, parameters, portion(progress, 0.1, 0.95))
    del scans, scan
    if not kernels.xp.isfinite(flow.vectors).all():
        raise ChronoRegError("The solver diverged. Raise the smoothness, and check the images for extreme values.")
    components = kernels.download(flow.displacements(kernels, grid))
    field = adopt_field(components, fixed.grid, affine_in(fixed.grid.ndim, start.matrix))
    seconds = time.perf_counter() - began
    progress(1, "Registered")
    return Registration(
        field=field, params=parameter_values(parameters), init=start.method, device=kernels.device, seconds=seconds
    )
