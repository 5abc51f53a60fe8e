"""A registration, and the separate one in the other direction that checks it."""

import logging
import time
from collections.abc import Callable

import numpy as np

from corelib.errors import ChronoRegError
from corelib.flow import SolverContext, dense_field, optical_flow
from corelib.geometry import DisplacementField, Volume
from corelib.progress import Progress, portion
from corelib.registration.prepared_pair import aligned_pair, loaded_kernels, prepared_images
from corelib.registration.registering import registration_of
from corelib.registration.requirements import check_memory, spare_bytes
from corelib.registration.result import Registration
from corelib.settings.flow import PaperParameters
from corelib.settings.registration import RegistrationSettings

Register = Callable[[Volume, Volume, Volume | None, Volume | None, Progress], Registration]
Reverse = Callable[[Progress], DisplacementField]
"""Registers the fixed image to the moving one. It is called at most once."""

_log = logging.getLogger(__name__)


def register_reversibly(
    settings: RegistrationSettings,
    fixed: Volume,
    moving: Volume,
    fixed_mask: Volume | None,
    moving_mask: Volume | None,
    progress: Progress,
) -> tuple[Registration, Reverse]:
    """What `register_with` gives in each direction, but the images are prepared once. The field is never shared."""
    kernels, parameters = loaded_kernels(settings, fixed, moving, fixed_mask, moving_mask, progress), settings.flow
    began = time.perf_counter()
    progress(0.02, "Aligning")
    scans = list(prepared_images(fixed, moving, fixed_mask, moving_mask, raw=isinstance(parameters, PaperParameters)))
    pair = aligned_pair(kernels, scans[0], scans[1], settings.init, began)
    # Unmoved on one grid, as the phases of a 4DCT are, both directions match the same features.
    mirrored = pair.init == "none" and np.array_equal(fixed.grid.index_to_world, moving.grid.index_to_world)
    mirrored = mirrored and fixed.grid.shape == moving.grid.shape
    kept = SolverContext(spare_bytes(kernels, fixed.grid, moving.grid, parameters) if mirrored else 0)

    def reverse(progress: Progress) -> DisplacementField:
        back = aligned_pair(kernels, scans.pop(), scans.pop(), settings.init, time.perf_counter())
        context = kept.swapped()
        if not (mirrored and back.init == "none"):
            context = SolverContext()
            check_memory(kernels, moving.grid, fixed.grid, parameters)
        flow = optical_flow(kernels, back.scans, parameters, context, progress)
        del back, context
        return dense_field(kernels, flow, moving.grid)

    flow = optical_flow(kernels, pair.scans, parameters, kept, portion(progress, 0.1, 1))
    return registration_of(kernels, flow, fixed.grid, parameters, pair.init, began), reverse


def afresh(
    register: Register, fixed: Volume, moving: Volume, fixed_mask: Volume | None, moving_mask: Volume | None
) -> Reverse:
    return lambda progress: register(moving, fixed, moving_mask, fixed_mask, progress).field


def reverse_field(reverse: Reverse | None, progress: Progress) -> DisplacementField | None:
    """A failure here costs only the check."""
    try:
        return reverse(lambda fraction, _: progress(fraction, "Registering the other way")) if reverse else None
    except ChronoRegError as error:
        _log.warning("Inverse consistency was not measured, because registering the other way failed. %s", error)
        return None
