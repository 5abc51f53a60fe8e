"""Horn-Schunck optical flow: on features, and as the paper has it."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from corelib.alignment import Start, start_of_flow
from corelib.errors import ChronoRegError
from corelib.flow import AlignedPair, Flow, SolverContext
from corelib.flow.feature_flow import feature_flow
from corelib.flow.footprint import feature_bytes, paper_bytes
from corelib.flow.paper_flow import paper_flow
from corelib.flow.result import dense_field_and_copy, rough_flow
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import affine_in_3d
from corelib.geometry.grid import grid_in_3d
from corelib.kernels import Kernels, load_for_flow, loading_cached_kernels, select_kernels
from corelib.memory import free_host_bytes, require_memory
from corelib.preprocessing.cone_beam import cone_beam_view, within_field_of_view
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress, portion, silent
from corelib.registration.device_copies import DeviceCopies
from corelib.registration.methods import Method, Solution, method_of
from corelib.registration.pair import ImagePair
from corelib.registration.result import Registration
from corelib.settings.flow import SAME_CONTRAST, Parameters
from corelib.tuning.annealing import PAPER_TEMPERATURE

# For each voxel of either image: the prepared one. For each of the fixed one: the field and what is made of it.
_IMAGE_BYTES = 16
_RESULT_BYTES = 48
UNSUPPORTED = (
    "The images share too little detail to support a deformation, so they did not deform the start. Check the "
    "overlays. To deform it anyway, choose the data term cross-contrast."
)
_UNUSED_REGION = (
    "The sliding region was not used: it does not move past its surroundings, or the images differ in contrast."
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedPair:
    """All that does not depend on the parameters: the images on the device, how their start was found, and its time."""

    images: AlignedPair
    init: str
    seconds: float


class FlowMethod(Method):
    flow: Callable[..., Flow]
    """Of the kernels, an aligned pair, parameters, a context and progress: the motion that remains after the start."""
    working_bytes: Callable[..., float]
    takes_start_matrix = True
    takes_raw_intensities = False
    unfolds = True
    annealing_temperature: float | None = None
    """None follows the first trials' errors."""

    @cached_property
    def kernels(self) -> Kernels:
        return select_kernels(self.settings.device)

    @property
    def device(self) -> str:
        return self.kernels.device

    def getting_ready(self) -> AbstractContextManager[None]:
        if self.settings.device == "cuda":
            # Fail before the images are read.
            select_kernels("cuda")
        return loading_cached_kernels(self.settings.parameters.method)

    def register(self, pair: ImagePair, progress: Progress) -> Registration:
        return self.register_from_guess(pair, None, progress)

    def register_from_guess(self, pair: ImagePair, guess: DisplacementField | None, progress: Progress) -> Registration:
        prepared = self.prepare(pair, portion(progress, 0, 0.1))[0]
        # What another pair added to its start says nothing of what this one must add to another.
        if guess and np.array_equal(affine_in_3d(guess.initial_matrix), prepared.images.start):
            prepared = replace(prepared, images=replace(prepared.images, guess=rough_flow(self.kernels, guess)))
        init, began = prepared.init, time.perf_counter() - prepared.seconds
        flow = self._flow(prepared, SolverContext(), portion(progress, 0.1, 0.95))
        # The images and the dense field need not be in memory at once.
        del prepared
        result = self._result_of(flow, pair, init, began, DeviceCopies(self.kernels))
        progress(1, "Registered")
        return result

    def solve_reversibly(self, pair: ImagePair, progress: Progress) -> Solution:
        """What `register` gives in each direction, but the images are prepared once. The field is never shared."""
        prepared, images = self.prepare(pair, portion(progress, 0, 0.1))
        fixed, moving, began = pair.fixed.grid, pair.moving.grid, time.perf_counter() - prepared.seconds
        # Unmoved on one grid, as the phases of a 4DCT are, both directions match the same features.
        mirrored = prepared.init == "none" and np.array_equal(fixed.index_to_world, moving.index_to_world)
        # Of two masks, the moving one is widened more.
        mirrored = mirrored and fixed.shape == moving.shape and not (pair.fixed_mask and pair.moving_mask)
        kept, copies = SolverContext(self._spare_bytes(fixed, moving) if mirrored else 0), DeviceCopies(self.kernels)
        if self._knows_field_of_view and not self.takes_raw_intensities:
            copies.keep_image(pair.fixed, pair.fixed_mask, images[0])
            copies.keep_image(pair.moving, pair.moving_mask, images[1])

        def reverse(progress: Progress) -> DisplacementField:
            back, context = self._aligned([images.pop(), images.pop()], time.perf_counter()), kept.swapped()
            if not (mirrored and back.init == "none"):
                context = SolverContext()
                self.check_memory(moving, fixed, self.settings.parameters)
            flow = self._flow(back, context, progress)
            del back, context
            return _field_of(flow, moving, copies)

        flow = self._flow(prepared, kept, portion(progress, 0.1, 1))
        return Solution(self, pair, self._result_of(flow, pair, prepared.init, began, copies), reverse, copies=copies)

    def _result_of(self, flow: Flow, pair: ImagePair, init: str, began: float, copies: DeviceCopies) -> Registration:
        field = _field_of(flow, pair.fixed.grid, copies)
        if pair.sliding_region and not flow.slides:
            _log.warning(_UNUSED_REGION)
        if not flow.supported:
            _log.warning(UNSUPPORTED)
        if not flow.supported and self.settings.init == "auto" and pair.start is None:
            # The start left a few millimetres to the flow.
            with suppress(ChronoRegError):
                rigid = replace(self.settings, transform="rigid")
                field = method_of(rigid).register(replace(pair, start=field.initial_matrix), silent).field
                init = "rigid"
        result = self.result(field, init, time.perf_counter() - began)
        return replace(result, data_term=flow.data_term, supported=flow.supported)

    def prepare(self, pair: ImagePair, progress: Progress) -> tuple[PreparedPair, list[PreparedImage]]:
        """Also the images by themselves. Loading the kernels is not registration time."""
        progress(0, "Loading the kernels")
        self.check_memory(pair.fixed.grid, pair.moving.grid, self.settings.parameters)
        load_for_flow(self.kernels, self.settings.parameters.method)
        _log.info("Device: %s", self.kernels.description)
        began = time.perf_counter()
        progress(0.2, "Aligning")
        images = pair.prepared(raw=self.takes_raw_intensities, kernels=self.kernels)
        if self._knows_field_of_view:
            images = list(map(within_field_of_view, images, (pair.fixed, pair.moving), [self.kernels] * 2))
        elif any(cone_beam_view(volume) is not None for volume in (pair.fixed, pair.moving)):
            _log.warning("These parameters match a CBCT's rim as if it were anatomy. Use the default preset's.")
        return self._aligned(images, began, pair.start, pair.sliding_region), images

    def check_memory(self, fixed: Grid, moving: Grid, parameters: Parameters) -> None:
        images, result, working = self._estimates(fixed, moving, parameters)
        needed = images + max(result, working)
        if self.device == "cpu":
            require_memory(needed, self.kernels.free_bytes(), "This registration")
        else:
            require_memory(needed, self.kernels.free_bytes(), "This registration", "GPU memory")
            require_memory(images + result, free_host_bytes(), "This registration")

    @property
    def _knows_field_of_view(self) -> bool:
        return bool(self.settings.data_term) or self.params.get("data_term", SAME_CONTRAST) != SAME_CONTRAST

    def _aligned(
        self, images: Sequence[PreparedImage], began: float, given: Any = None, sliding: Volume | None = None
    ) -> PreparedPair:
        fixed, moving = images
        start = (
            start_of_flow(fixed, moving, self.settings.init, self.kernels)
            if given is None
            else Start("given", affine_in_3d(given))
        )
        region = sliding and self.kernels.upload(sliding.array.reshape(fixed.intensities.shape))
        aligned = AlignedPair(fixed, moving, start.matrix, region)
        return PreparedPair(aligned, start.method, time.perf_counter() - began)

    def _flow(self, prepared: PreparedPair, context: SolverContext, progress: Progress) -> Flow:
        images, parameters = prepared.images, self.settings.parameters
        if context.spare_bytes:
            return self.flow(self.kernels, images, parameters, context, progress)
        working = self.working_bytes(images.fixed.grid, images.moving.grid, parameters)
        with self.kernels.reusing_memory(working) as kernels:
            flow = self.flow(kernels, images, parameters, context, progress)
            return replace(flow, vectors=flow.vectors.copy())

    def _spare_bytes(self, fixed: Grid, moving: Grid) -> float:
        """What may be kept on the device only to save time."""
        return max(self.kernels.free_bytes() - sum(self._estimates(fixed, moving, self.settings.parameters)), 0) / 2

    def _estimates(self, fixed: Grid, moving: Grid, parameters: Parameters) -> tuple[float, float, float]:
        fixed_voxels, moving_voxels = math.prod(fixed.shape), math.prod(moving.shape)
        working = self.working_bytes(grid_in_3d(fixed), grid_in_3d(moving), parameters)
        return _IMAGE_BYTES * (fixed_voxels + moving_voxels), _RESULT_BYTES * fixed_voxels, working


def _field_of(flow: Flow, grid: Grid, copies: DeviceCopies) -> DisplacementField:
    field, components = dense_field_and_copy(copies.kernels, flow, grid)
    copies.keep_components(field, components)
    return field


class FeatureFlow(FlowMethod):
    flow, working_bytes = staticmethod(feature_flow), staticmethod(feature_bytes)


class PaperFlow(FlowMethod):
    flow, working_bytes = staticmethod(paper_flow), staticmethod(paper_bytes)
    takes_raw_intensities, unfolds, annealing_temperature = True, False, PAPER_TEMPERATURE
