"""The error that users see."""

# An old Slicer's Python 3.9 imports this file.
from __future__ import annotations


class ChronoRegError(ValueError):
    """A problem that the user can mend. The message names the input, the cause and the remedy."""


class MissingPackageError(ChronoRegError, ImportError):
    """The message gives the command that installs it."""


def out_of_memory(error: MemoryError) -> str:
    return f"The memory ran out. Crop or resample the images. {error}".strip()


def is_gpu_fault(error: BaseException | None) -> bool:
    """After some CUDA errors, every later call fails too, and only a new process helps. CuPy need not be imported."""
    return error is not None and (
        type(error).__name__ in ("CUDADriverError", "CUDARuntimeError") or is_gpu_fault(error.__cause__)
    )


def gpu_failed(error: BaseException) -> str:
    return f"The GPU failed ({error}). Run it again, or choose the device 'cpu'."
