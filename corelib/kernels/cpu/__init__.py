"""Threaded, vectorised kernels in Numba. Each is compiled, or loaded from Numba's cache, when it is first needed."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.kernels.bands import Band, identity_band
from corelib.kernels.cpu import (
    aligning,
    descriptor,
    filtering,
    inverting,
    jacobian,
    motion_tensor,
    paper,
    relaxation,
    unfolding,
    voxelwise,
    warping,
)
from corelib.kernels.cpu.arena import Arena, aligned_bytes, borrowed_arena
from corelib.kernels.cpu.loading import load
from corelib.kernels.cpu.threads import on_a_helper, run_on_threads, thread_count
from corelib.kernels.interface import Kernels, Made, Stack
from corelib.memory import free_host_bytes, keeps_freed_memory

# The C library reuses smaller arrays by itself.
_FEWEST_REUSED = 2**15

KERNELS = {
    kernel.name: kernel
    for kernel in (
        warping.warp,
        motion_tensor.motion_tensor,
        descriptor.patch_distances,
        filtering.filter_axes,
        inverting.invert,
        aligning.match_patches,
        paper.jacobi,
        relaxation.relax,
        unfolding.unfold,
        relaxation.assemble,
        jacobian.jacobian,
        descriptor.normalise_distances,
        paper.brightness_constraint,
        aligning.vote,
        voxelwise.match_gain,
        voxelwise.lengths,
        voxelwise.in_common,
        voxelwise.rescale,
    )
}
"""The slowest to compile come first."""


class CpuKernels(Kernels):
    device = "cpu"
    xp = np
    most_nodes_swept_at_once = 2**15
    most_cached_nodes = 2**17
    rounds_between_checks = 1

    def __init__(self, arena: Arena | None = None) -> None:
        self.threads, self._arena = thread_count(), arena
        self.description = f"CPU, {self.threads} threads"

    def free_bytes(self) -> int:
        return free_host_bytes()

    def empty(self, *shape: int) -> Stack:
        """It begins at a cache line, and so does each row whose width is a multiple of 16."""
        size = math.prod(shape)
        reused = self._arena.floats(size) if self._arena and size >= _FEWEST_REUSED else None
        return (aligned_bytes(4 * size).view(np.float32) if reused is None else reused).reshape(shape)

    @contextmanager
    def reusing_memory(self, expected_bytes: float) -> Iterator[Kernels]:
        with nullcontext() if keeps_freed_memory() else borrowed_arena(int(expected_bytes)) as arena:
            yield CpuKernels(arena)

    def meanwhile(self, make: Callable[[], Made]) -> AbstractContextManager[Callable[[], Made]]:
        return on_a_helper(make) if self.threads > 1 else nullcontext(make)

    def filter_passes(self, x: Band, y: Band, z: Band) -> list[tuple[Band, ...]]:
        """The kernel blends planes first. Where they are better filtered before that, they get a call of their own."""
        is_one = z.is_identity or (x.is_identity and y.is_identity)
        if is_one or 2 * x.size * y.size * z.input_size > x.input_size * y.input_size * z.size:
            return [(x, y, z)]
        return [(x, y, identity_band(z.input_size)), (identity_band(x.size), identity_band(y.size), z)]

    def upload(self, array: ArrayLike) -> Stack:
        return np.ascontiguousarray(array, np.float32)

    def copy_of(self, array: NDArray[Any]) -> Stack:
        np.copyto(stack := self.empty(*array.shape), array, "unsafe")
        return stack

    def download(self, stack: Stack) -> NDArray[np.float32]:
        return stack

    def load(self, names: Collection[str]) -> None:
        """Compiling several at once is quicker than compiling each at its first run."""
        load([kernel for name, kernel in KERNELS.items() if name in names])

    def run(self, name: str, *arguments: Any) -> None:
        flat, moved_bytes = list[Any](), 0
        for argument in arguments:
            if isinstance(argument, Band):
                flat += [argument.starts, argument.weights]
            elif isinstance(argument, np.ndarray):
                flat.append(argument)
                moved_bytes += argument.nbytes
            else:
                flat.append(np.float32(argument))
        run_on_threads(KERNELS[name].compiled(), flat, moved_bytes, self.threads)
