"""The numerical kernels, for the CPU and for CUDA, behind one interface."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from corelib.errors import ChronoRegError
from corelib.kernels.interface import ADD, DIVIDE, FLOW_KERNELS, HOST_KERNELS, KEEP, MULTIPLY, SUBTRACT, Kernels, Stack

if TYPE_CHECKING:
    from corelib.kernels.cpu import CpuKernels

__all__ = [
    "ADD",
    "DIVIDE",
    "KEEP",
    "MULTIPLY",
    "SUBTRACT",
    "Kernels",
    "Stack",
    "cpu_kernels",
    "load_for_flow",
    "loading_cached_kernels",
    "select_kernels",
]

_log = logging.getLogger(__name__)


def cpu_kernels() -> "CpuKernels":
    from corelib.kernels.cpu import CpuKernels

    return CpuKernels()


def select_kernels(device: str) -> Kernels:
    """The kernels for "cpu", "cuda", or "auto": a GPU where one is usable."""
    if device == "cpu":
        return cpu_kernels()
    from corelib.kernels.cuda import BrokenGpuError, NoCupyError, cuda_kernels

    try:
        return cuda_kernels()
    except ChronoRegError as reason:
        if device == "cuda":
            raise ChronoRegError(f"The device 'cuda' cannot be used. {reason} Or choose the device 'cpu'.") from reason
        # Whoever installed CuPy expects a GPU, and should hear why there is none.
        level = {NoCupyError: logging.DEBUG, BrokenGpuError: logging.WARNING}.get(type(reason), logging.INFO)
        _log.log(level, "Not using a GPU. %s", reason)
        return cpu_kernels()


def load_for_flow(kernels: Kernels, method: str) -> None:
    """Compile, on all cores, the CPU kernels that registering on this device will run."""
    cpu_kernels().load(FLOW_KERNELS[method] if kernels.device == "cpu" else HOST_KERNELS)


@contextmanager
def loading_cached_kernels(method: str) -> Iterator[None]:
    """Numba takes a third of a second to start, which it can do while files are read. Nothing is compiled."""

    def load() -> None:
        # Whatever fails here fails again where the kernels are needed.
        with suppress(Exception):
            from corelib.kernels.cpu import KERNELS

            for name in FLOW_KERNELS[method]:
                KERNELS[name].load_cached()

    (thread := threading.Thread(target=load)).start()
    try:
        yield
    finally:
        thread.join()
