"""Threaded, vectorised kernels in Numba."""

import threading
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from corelib.kernels.bands import Band
from corelib.kernels.cpu import descriptor, filtering, jacobian, motion_tensor, paper, relaxation, warping
from corelib.kernels.interface import Kernels, Stack
from corelib.memory import free_host_bytes

_KERNELS = {
    function.__name__: function
    for function in (
        descriptor.normalise_distances,
        descriptor.patch_distances,
        filtering.filter_axis,
        jacobian.jacobian,
        motion_tensor.motion_tensor,
        paper.brightness_constraint,
        paper.jacobi,
        relaxation.assemble,
        relaxation.relax,
        warping.warp,
    )
}

# Numba's fallback thread pool aborts the process when two threads enter it at once.
_POOL = threading.Lock()


class CpuKernels(Kernels):
    device = "cpu"
    xp = np

    def __init__(self) -> None:
        self.description = f"CPU, {numba.get_num_threads()} threads"

    def free_bytes(self) -> int:
        return free_host_bytes()

    def upload(self, array: ArrayLike) -> Stack:
        return np.ascontiguousarray(array, np.float32)

    def download(self, stack: Stack) -> NDArray[np.float32]:
        return stack

    def run(self, name: str, *arguments: Any) -> None:
        flat: list[Any] = []
        for argument in arguments:
            if isinstance(argument, Band):
                flat += [argument.starts, argument.weights]
            else:
                flat.append(argument if isinstance(argument, np.ndarray) else np.float32(argument))
        with _POOL:
            _KERNELS[name](*flat)


def run_inverting(*arguments: Any) -> None:
    """Compiled on first use, because registering does not need it."""
    from corelib.kernels.cpu.inverting import invert

    with _POOL:
        invert(*arguments)
