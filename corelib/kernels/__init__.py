"""The numerical kernels, for the CPU and for CUDA, behind one interface."""

import logging

from corelib.errors import ChronoRegError
from corelib.kernels.interface import Kernels, Stack

__all__ = ["Kernels", "Stack", "cpu_kernels", "select_kernels"]

_log = logging.getLogger(__name__)


def cpu_kernels() -> Kernels:
    from corelib.kernels.cpu import CpuKernels

    return CpuKernels()


def select_kernels(device: str) -> Kernels:
    """The kernels for "cpu", "cuda", or "auto": a GPU where one is usable."""
    if device == "cpu":
        return cpu_kernels()
    from corelib.kernels.cuda import cuda_kernels

    try:
        return cuda_kernels()
    except ChronoRegError as reason:
        if device == "cuda":
            raise ChronoRegError(f"The device 'cuda' cannot be used. {reason} Or choose the device 'cpu'.") from reason
        # Whoever installed CuPy expects a GPU, and should hear why there is none.
        expected = not isinstance(reason.__cause__, ModuleNotFoundError)
        _log.log(logging.INFO if expected else logging.DEBUG, "Not using a GPU. %s", reason)
        return cpu_kernels()
