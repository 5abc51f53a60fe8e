"""Threaded, vectorised kernels in Numba. Each is compiled, or loaded from Numba's cache, when it is first needed."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.kernels.bands import Band
from corelib.kernels.cpu import (
    aligning,
    descriptor,
    filtering,
    inverting,
    jacobian,
    mismatch,
    motion_tensor,
    paper,
    relaxation,
    warping,
)
from corelib.kernels.cpu.loading import load
from corelib.kernels.cpu.threads import run_on_threads, thread_count
from corelib.kernels.interface import Kernels, Stack
from corelib.memory import free_host_bytes

KERNELS = {
    kernel.name: kernel
    for kernel in (
        warping.warp,
        motion_tensor.motion_tensor,
        descriptor.patch_distances,
        filtering.filter_axis,
        inverting.invert,
        aligning.match_patches,
        jacobian.jacobian,
        paper.jacobi,
        relaxation.relax,
        relaxation.assemble,
        descriptor.normalise_distances,
        paper.brightness_constraint,
        aligning.vote,
        mismatch.match_gain,
    )
}
"""The slowest to compile come first."""


class CpuKernels(Kernels):
    device = "cpu"
    xp = np

    def __init__(self) -> None:
        self.description = f"CPU, {thread_count()} threads"

    def free_bytes(self) -> int:
        return free_host_bytes()

    def upload(self, array: ArrayLike) -> Stack:
        return np.ascontiguousarray(array, np.float32)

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
        run_on_threads(KERNELS[name].compiled(), flat, moved_bytes)
