"""All that comes before the flow, and does not depend on its parameters."""

import logging
import time
from dataclasses import dataclass

import numpy as np

from corelib.alignment import find_start
from corelib.flow import AlignedPair
from corelib.geometry import Volume
from corelib.kernels import Kernels, load_for_flow, select_kernels
from corelib.preprocessing.intensities import prepared
from corelib.preprocessing.prepared_image import PreparedImage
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
    kernels = loaded_kernels(settings, fixed, moving, fixed_mask, moving_mask, progress)
    began = time.perf_counter()
    progress(0.2, "Aligning")
    scans = prepared_images(fixed, moving, fixed_mask, moving_mask, raw=isinstance(settings.flow, PaperParameters))
    return aligned_pair(kernels, *scans, settings.init, began)


def loaded_kernels(
    settings: RegistrationSettings,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    progress: Progress,
) -> Kernels:
    """For a pair that can be registered. Loading them is not registration time."""
    check_volumes(fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask)
    check_grids(fixed.grid, moving.grid)
    progress(0, "Loading the kernels")
    kernels = select_kernels(settings.device)
    check_memory(kernels, fixed.grid, moving.grid, settings.flow)
    load_for_flow(kernels, settings.flow.method)
    _log.info("Device: %s", kernels.description)
    return kernels


def aligned_pair(
    kernels: Kernels, fixed: PreparedImage, moving: PreparedImage, init: str, began: float
) -> PreparedPair:
    start = find_start(fixed, moving, init)
    aligned = AlignedPair(fixed.uploaded(kernels), moving.uploaded(kernels), start.matrix)
    return PreparedPair(kernels, aligned, start.method, time.perf_counter() - began)


def prepared_images(
    fixed: Volume, moving: Volume, fixed_mask: Volume | None, moving_mask: Volume | None, *, raw: bool
) -> tuple[PreparedImage, PreparedImage]:
    scans = prepared(fixed, fixed_mask, "fixed", raw=raw), prepared(moving, moving_mask, "moving", raw=raw)
    for role, volume, scan in (("fixed", fixed, scans[0]), ("moving", moving, scans[1])):
        if scan.known is not None and (count := np.count_nonzero(~np.isfinite(volume.array))):
            _log.warning(
                "The %s image has %s NaN or infinite voxels. They, and places where they are dense, were not matched.",
                role,
                f"{count:,}",
            )
    return scans
