"""What the solver asks of a device.

Arrays are contiguous float32 stacks of shape (channels, z, y, x) that live on the device. Triples of
numbers, and the channels of a field, are in x, y, z order. NaN marks a voxel that holds no information.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.kernels.bands import Band, Samples, linear_band
from corelib.kernels.powers import EXACT_REACH, power_series

Stack = Any
"""A NumPy or CuPy array."""

DESCRIPTOR_CHANNELS = 12
TENSOR_CHANNELS = 9
SYSTEM_CHANNELS = 12

HOST_KERNELS = ("filter_axis", "jacobian", "warp")
"""The start and the checks run these on the CPU, whatever the device."""
FLOW_KERNELS = {
    "features": (
        *HOST_KERNELS,
        "assemble",
        "match_gain",
        "motion_tensor",
        "normalise_distances",
        "patch_distances",
        "relax",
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

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that is left on the device."""

    @abstractmethod
    def upload(self, array: ArrayLike) -> Stack:
        """The array on the device, as float32. It may share memory with `array`."""

    @abstractmethod
    def download(self, stack: Stack) -> NDArray[np.float32]:
        """The array on the host. It may share memory with `stack`."""

    @abstractmethod
    def run(self, name: str, *arguments: Stack | Band | NDArray[np.float32] | float) -> None:
        """Run a kernel. Its last argument is the stack that it writes."""

    def empty(self, *shape: int) -> Stack:
        return self.xp.empty(shape, np.float32)

    def zeros(self, *shape: int) -> Stack:
        return self.xp.zeros(shape, np.float32)

    def filter(self, stack: Stack, *, x: Band | None = None, y: Band | None = None, z: Band | None = None) -> Stack:
        """Apply a band along each given axis. Where none changes anything, `stack` itself comes back."""
        passes = [(axis, band) for axis, band in ((1, z), (2, y), (3, x)) if band and not band.is_identity]
        # The pass along x does not vectorise, so it runs where the array is smallest.
        if x and x.size > x.input_size:
            passes.reverse()
        for axis, band in passes:
            before, after = stack.shape[:axis], stack.shape[axis + 1 :]
            filtered = self.empty(*before, band.size, *after)
            rows, width = math.prod(before), math.prod(after)
            self.run(
                "filter_axis",
                stack.reshape(1, rows, band.input_size, width),
                band,
                filtered.reshape(1, rows, band.size, width),
            )
            stack = filtered
        return stack

    def warp(
        self,
        image: Stack,
        shape: tuple[int, ...],
        index_to_image: NDArray[np.floating[Any]],
        *,
        field: Stack | None = None,
        z_band: Band | None = None,
        vector_to_image: ArrayLike = ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
        outside: float | None = None,
        marks: Stack | None = None,
    ) -> Stack:
        """Sample `image` trilinearly at `index_to_image @ index + vector_to_image @ field[index]`.

        `z_band` enlarges the field along z on the way. Points more than half a voxel beyond the image get
        `outside`, or with None the nearest edge value. Where the first channel of `marks` is NaN, a device may skip
        the work and write `outside`.
        """
        if field is None:
            field, z_band = self.zeros(3, 1, *shape[1:]), linear_band(Samples(1, shape[0]))
        warped = self.empty(len(image), *shape)
        self.run(
            "warp",
            image,
            field,
            z_band or linear_band(Samples(shape[0], shape[0])),
            _constants(np.hstack([index_to_image[:3], vector_to_image])),
            np.inf if outside is None else 0.5,
            outside or 0.0,
            self.zeros(1, 1, 1, 1) if marks is None else marks,
            warped,
        )
        return warped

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
        descriptor = self.filter(distances, z=z)
        self.run("normalise_distances", floor**2, descriptor)
        return descriptor

    def motion_tensor(
        self, fixed: Stack, warped: Stack, spacing_mm: ArrayLike, bands: tuple[Band, ...], weight: float, outlier: float
    ) -> Stack:
        """The linearised data term, pooled by the x, y and z `bands`: xx, yy, zz, xy, xz, yz, xt, yt, zt."""
        x, y, z = bands
        rows = self.empty(TENSOR_CHANNELS, fixed.shape[1], y.size, fixed.shape[3])
        self.run("motion_tensor", fixed, warped, _constants(spacing_mm), weight, outlier, y, rows)
        return self.filter(rows, x=x, z=z)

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
        field, previous = field.copy(), field.copy()
        for gain, momentum in steps:
            self.run("relax", system, field, gain, momentum, previous)
            field, previous = previous, field
        return field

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


def _constants(values: ArrayLike) -> NDArray[np.float32]:
    """A few numbers that stay on the host and travel with the call."""
    return np.array(values, np.float32).ravel()
