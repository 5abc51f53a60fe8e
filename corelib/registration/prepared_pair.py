"""All that comes before the flow, and does not depend on its parameters."""

import logging
import time
from dataclasses import dataclass

import numpy as np

from corelib.alignment import find_start
from corelib.flow import AlignedPair
from corelib.geometry import Volume
from corelib.geometry.preparing import prepared
from corelib.geometry.scan import Scan
from corelib.kernels import Kernels, cpu_kernels, select_kernels
from corelib.progress import Progress
from corelib.registration.requirements import check_grids, check_memory, check_volumes
from corelib.settings.flow import PaperParameters
from corelib.settings.registration import RegistrationSettings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedPair:
    """The scans on the device, how their start was found, and how long that took."""

    kernels: Kernels
    scans: AlignedPair
    init: str
    seconds: float


def prepare_pair(
    settings: RegistrationSettings,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    progress: Progress,
) -> PreparedPair:
    check_volumes(fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask)
    check_grids(fixed.grid, moving.grid)
    progress(0, "Loading the kernels")
    kernels, parameters = select_kernels(settings.device), settings.flow
    check_memory(kernels, fixed.grid, moving.grid, parameters)
    # The start is found on the CPU whatever the device, and loading its kernels is not registration time.
    cpu_kernels()
    _log.info("Device: %s", kernels.description)

    began = time.perf_counter()
    progress(0.2, "Aligning")
    raw = isinstance(parameters, PaperParameters)
    scans = prepared_scans(fixed, moving, fixed_mask, moving_mask, raw=raw)
    start = find_start(scans[0], scans[1], settings.init)
    aligned = AlignedPair(scans[0].uploaded(kernels), scans[1].uploaded(kernels), start.matrix)
    return PreparedPair(kernels, aligned, start.method, time.perf_counter() - began)


def prepared_scans(
    fixed: Volume, moving: Volume, fixed_mask: Volume | None, moving_mask: Volume | None, *, raw: bool
) -> tuple[Scan, Scan]:
    scans = prepared(fixed, fixed_mask, "fixed", raw=raw), prepared(moving, moving_mask, "moving", raw=raw)
    for role, volume, scan in (("fixed", fixed, scans[0]), ("moving", moving, scans[1])):
        if scan.known is not None and (count := np.count_nonzero(~np.isfinite(volume.array))):
            _log.warning(
                "The %s image has %s NaN or infinite voxels. They, and places where they are dense, were not matched.",
                role,
                f"{count:,}",
            )
    return scans
