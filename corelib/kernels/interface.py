"""What the solver asks of a device.

Arrays are contiguous float32 stacks of shape (channels, z, y, x) that live on the device. Triples of
numbers, and the channels of a field, are in x, y, z order. NaN marks a voxel that holds no information.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.kernels.bands import Band, Samples, identity_band, linear_band
from corelib.kernels.powers import EXACT_REACH, power_series

Stack = Any
"""A NumPy or CuPy array."""
Made = TypeVar("Made")

DESCRIPTOR_CHANNELS = 12
TENSOR_CHANNELS = 9
SYSTEM_CHANNELS = 12
ADD, SUBTRACT, MULTIPLY, DIVIDE, KEEP = 1, 2, 3, 4, 5
"""What `Kernels.filter` can do with its result, which is the second operand. KEEP gives the first, or NaN where the
second is not positive."""
# A call's constants hold the steps of so many.
_MOST_SWEEPS_AT_ONCE = 12
_SPLINE_TAPS = 3

HOST_KERNELS = ("filter_axes", "in_common", "jacobian", "rescale", "warp")
"""The start and the checks run these on the CPU, whatever the device."""
FLOW_KERNELS = {
    "features": (
        *HOST_KERNELS,
        "assemble",
        "lengths",
        "match_gain",
        "motion_tensor",
        "normalise_distances",
        "patch_distances",
        "relax",
        "unfold",
    ),
    "intensity": (*HOST_KERNELS, "brightness_constraint", "jacobi"),
}
"""By method."""


class Kernels(ABC):
    """Shapes and buffers are settled here, once. A device only moves arrays and runs a kernel by its name.

    Both sets of kernels take the same arguments in the same order.
    """

    device: str
    description: str
    xp: ModuleType
    most_nodes_swept_at_once: int
    """A system up to this size is swept several times in one call, by threads that can wait for each other."""
    most_cached_nodes: int
    """A system of over twice this size is swept a slab at a time."""
    rounds_between_checks: int
    """Of a loop whose spare rounds change nothing. To read a result, the host must wait for the device."""

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that is left on the device."""

    @abstractmethod
    def upload(self, array: ArrayLike) -> Stack:
        """The array on the device, as float32. It may share memory with `array`."""

    @abstractmethod
    def copy_of(self, array: NDArray[Any]) -> Stack:
        """An array of any type on the device, as float32 that may be changed."""

    @abstractmethod
    def download(self, stack: Stack) -> NDArray[np.float32]:
        """The array on the host. It may share memory with `stack`."""

    @abstractmethod
    def run(self, name: str, *arguments: Stack | Band | NDArray[np.float32] | float) -> None:
        """Run a kernel. Its last argument is the stack that it writes."""

    @abstractmethod
    def filter_passes(self, x: Band, y: Band, z: Band) -> list[tuple[Band, ...]]:
        """The calls in which the device best applies three bands."""

    def empty(self, *shape: int) -> Stack:
        return self.xp.empty(shape, np.float32)

    def reusing_memory(self, expected_bytes: float) -> AbstractContextManager["Kernels"]:
        """For one piece of work, none of whose stacks may be kept. CuPy has a pool of its own."""
        return nullcontext(self)

    def meanwhile(self, make: Callable[[], Made]) -> AbstractContextManager[Callable[[], Made]]:
        """`make` may begin at once, on a core that small or serial steps leave idle. Ask once for what it returns."""
        return nullcontext(make)

    def zeros(self, *shape: int) -> Stack:
        return self.xp.zeros(shape, np.float32)

    def filter(
        self,
        stack: Stack,
        *,
        x: Band | None = None,
        y: Band | None = None,
        z: Band | None = None,
        times: Stack | None = None,
        then: tuple[int, Stack] | None = None,
        out: Stack | None = None,
    ) -> Stack:
        """Apply a band along each given axis. Where nothing changes, `stack` itself comes back.

        Arithmetic beside it needs no pass of its own: `stack` is first multiplied by `times`, and `then` is an
        operation with its first operand. That may have a single channel, or be `out`.
        """
        x, y, z = (band or identity_band(side) for band, side in zip((x, y, z), stack.shape[:0:-1], strict=True))
        if x.is_identity and y.is_identity and z.is_identity and times is None and then is None:
            return stack
        if times is None or z.is_identity:
            passes = self.filter_passes(x, y, z)
        else:
            passes = self.filter_passes(x, y, identity_band(z.input_size))
            passes.append((identity_band(x.size), identity_band(y.size), z))
        while passes:
            x, y, z = passes.pop(0)
            operation, operand = (0, self._nothing) if passes or then is None else then
            result = self.empty(len(stack), z.size, y.size, x.size) if passes or out is None else out
            self.run(
                "filter_axes", stack, self._nothing if times is None else times, x, y, z, operation, operand, result
            )
            stack, times = result, None
        return stack

    def combined(self, first: Stack, operation: int, second: Stack, out: Stack | None = None) -> Stack:
        """Unlike NumPy's arithmetic, it uses all cores and reuses memory. `first` may have a single channel."""
        return self.filter(second, then=(operation, first), out=out)

    def warp(
        self,
        image: Stack,
        shape: tuple[int, ...],
        index_to_image: NDArray[np.floating[Any]],
        *,
        field: Stack | None = None,
        bands: tuple[Band, ...] | None = None,
        vector_to_image: ArrayLike = ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
        outside: float | None = None,
        marks: Stack | None = None,
        plus: Stack | None = None,
        out: Stack | None = None,
    ) -> Stack:
        """Sample `image` trilinearly at `index_to_image @ index + vector_to_image @ field[index]`.

        The x, y and z `bands` enlarge the field on the way. Points more than half a voxel beyond the image get
        `outside`, or with None the nearest edge value. So does the first channel where that of `marks` is NaN; with
        `marks`, the other channels hold anything in both cases. `plus` is added, and may be `out`.
        """
        if field is None:
            field, bands = self._no_field, tuple(linear_band(Samples(1, side)) for side in shape[::-1])
        if bands and bands[1].taps > _SPLINE_TAPS:
            raise ValueError("A field is enlarged linearly or as a quadratic spline.")
        warped = self.empty(len(image), *shape) if out is None else out
        self.run(
            "warp",
            image,
            field,
            *(bands or map(identity_band, shape[::-1])),
            _constants(np.hstack([index_to_image[:3], vector_to_image])),
            np.inf if outside is None else 0.5,
            outside or 0.0,
            self._nothing if marks is None else marks,
            self._nothing if plus is None else plus,
            warped,
        )
        return warped

    def rescale(self, stack: Stack, low: float, high: float) -> None:
        """In place: that range becomes [0, 1], and what lies beyond it is clipped."""
        self.run("rescale", low, high, low, 1 / (high - low), stack)

    def shortfall(self, stack: Stack, least: float, gain: float) -> None:
        """In place: `gain` times how far each value lies under `least`."""
        self.run("rescale", -np.inf, least, least, -gain, stack)

    def lengths(self, vectors: Stack) -> Stack:
        """Of each voxel's vector."""
        self.run("lengths", vectors, lengths := self.empty(1, *vectors.shape[1:]))
        return lengths

    def in_common(self, first: Stack, second: Stack) -> tuple[Stack, Stack]:
        """Two images in one stack, with 0 where either is not finite; and 1 where both are."""
        stack = self.empty(3, *first.shape[1:])
        self.run("in_common", first, second, stack)
        return stack[:2], stack[2:]

    def jacobian(self, field: Stack, world_to_index: NDArray[np.floating[Any]]) -> Stack:
        """det(I + grad u) by central differences, one-sided at the faces. The matrix is 3 x 3."""
        determinant = self.empty(1, *field.shape[1:])
        self.run("jacobian", field, _constants(world_to_index), determinant)
        return determinant

    def self_similarity(self, image: Stack, reach: ArrayLike, bands: tuple[Band, ...], floor: float) -> Stack:
        """How alike the patches at `reach` voxels from each voxel are, for 12 pairs of directions.

        The x, y and z `bands` are the patch; they also carry the result to a coarser grid.
        """
        x, y, z = bands
        distances = self.empty(DESCRIPTOR_CHANNELS, image.shape[1], y.size, x.size)
        self.run("patch_distances", image, _constants(reach), x, y, distances)
        descriptor = self.empty(DESCRIPTOR_CHANNELS, z.size, y.size, x.size)
        self.run("normalise_distances", distances, z, floor**2, descriptor)
        return descriptor

    def motion_tensor(
        self,
        fixed: Stack,
        warped: Stack,
        spacing_mm: ArrayLike,
        bands: tuple[Band, ...],
        weight: float,
        outlier: float,
        shares: Stack | None = None,
    ) -> Stack:
        """The linearised data term, pooled by the x, y and z `bands`: xx, yy, zz, xy, xz, yz, xt, yt, zt.

        `shares` weigh the pooled voxels.
        """
        x, y, z = bands
        now, later = (y, None) if y.is_tent else (identity_band(y.input_size), y)
        planes = self.empty(TENSOR_CHANNELS, fixed.shape[1], now.size, x.size)
        self.run("motion_tensor", fixed, warped, _constants(spacing_mm), weight, outlier, x, now, planes)
        return self.filter(planes, y=later, z=z, then=None if shares is None else (MULTIPLY, shares))

    def match_gain(self, fixed: Stack, first: Stack, second: Stack, most: float) -> Stack:
        """By how much `second` matches one channel better than `first`. Squared differences count up to `most`."""
        gain = self.empty(*fixed.shape)
        self.run("match_gain", fixed, first, second, most, gain)
        return gain

    def assemble(self, tensor: Stack, field: Stack, stiffness: Stack, coupling: ArrayLike, damping: float) -> Stack:
        """The Horn-Schunck equations for the whole field, linearised about `field`, ready for `relax`."""
        system = self.empty(SYSTEM_CHANNELS, *field.shape[1:])
        self.run("assemble", tensor, field, stiffness, _constants(coupling), damping, system)
        return system

    def relax(self, system: Stack, field: Stack, steps: NDArray[np.floating[Any]]) -> Stack:
        """One block Jacobi sweep for each row of `steps`: the weights of the update and of the momentum."""
        fields, (_, depth, height, width) = (field.copy(), field.copy()), field.shape
        count = _MOST_SWEEPS_AT_ONCE if depth * height * width <= self.most_nodes_swept_at_once else 1
        # A slab takes all sweeps while it is in the cache. Each lags a plane behind the one whose result it reads.
        slab = max(self.most_cached_nodes // (height * width), 1)
        slab = slab if count == 1 and 2 * slab < depth else depth + len(steps)
        for front in range(0, depth + len(steps) - 1, slab):
            for done in range(0, len(steps), count):
                first, stop = max(front - done, 0), min(front + slab - done, depth)
                if first < stop:
                    now, previous = fields[done % 2], fields[1 - done % 2]
                    self.run("relax", system, _constants(steps[done : done + count]), first, stop, now, previous)
        return fields[len(steps) % 2]

    def unfold(
        self, field: Stack, jacobian: Stack, spacing_mm: ArrayLike, suspect: float, safe: float, rounds: int
    ) -> None:
        """In place: smooth the cells whose Jacobian is under `safe`, beginning where `jacobian` is under `suspect`."""
        work = self.empty(8, *field.shape[1:])
        work[:2] = 0
        self.run("unfold", jacobian, _constants(spacing_mm), suspect, safe, rounds, work, field)

    def brightness_constraint(
        self, fixed: Stack, warped: Stack, field: Stack, spacing_mm: ArrayLike, smoothness: float
    ) -> Stack:
        """The paper's data term about `field`, divided by the root of its denominator, ready for `jacobi`."""
        constraint = self.empty(4, *field.shape[1:])
        self.run("brightness_constraint", fixed, warped, field, _constants(spacing_mm), smoothness, constraint)
        return constraint

    def jacobi(
        self,
        constraint: Stack,
        field: Stack,
        neighbour_weights: ArrayLike,
        sweeps: int,
        *,
        reach: float = EXACT_REACH,
        on_pass: Callable[[float], None] = lambda fraction: None,
    ) -> Stack:
        """What `sweeps` of the paper's iteration make of `field`, in about `reach` * sqrt(sweeps) passes.

        Clenshaw's recurrence sums the series of `power_series`. It runs on the sweep's constant term as well.
        """
        series, weights = power_series(sweeps, reach).tolist(), _constants(neighbour_weights)
        latest, earlier = series[-1] * field, self.zeros(*field.shape)
        constant, earlier_constant = series[-1], 0.0
        for done, order in enumerate(reversed(range(len(series) - 1)), 1):
            gain = 2.0 if order else 1.0
            self.run("jacobi", constraint, latest, field, weights, constant, gain, series[order], earlier)
            latest, earlier = earlier, latest
            constant, earlier_constant = gain * constant + series[order] - earlier_constant, constant
            on_pass(done / (len(series) - 1))
        return latest

    @cached_property
    def _nothing(self) -> Stack:
        """For an argument that is left out."""
        return self.xp.zeros((0, 0, 0, 0), np.float32)

    @cached_property
    def _no_field(self) -> Stack:
        return self.zeros(3, 1, 1, 1)


def _constants(values: ArrayLike) -> NDArray[np.float32]:
    """A few numbers that stay on the host and travel with the call."""
    return np.array(values, np.float32).ravel()
