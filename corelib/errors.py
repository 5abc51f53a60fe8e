"""The error that users see."""

# An old Slicer's Python 3.9 imports this file.
from __future__ import annotations


class ChronoRegError(ValueError):
    """A problem that the user can mend. The message names the input, the cause and the remedy."""


class MissingPackageError(ChronoRegError, ImportError):
    """The message gives the command that installs it."""


def is_gpu_fault(error: BaseException | None) -> bool:
    """After some CUDA errors, every later call fails too, and only a new process helps. CuPy need not be imported."""
    return error is not None and (
        type(error).__name__ in ("CUDADriverError", "CUDARuntimeError") or is_gpu_fault(error.__cause__)
    )


def known_cause(error: BaseException) -> str | None:
    """The message for an error that the user can mend. None for any other."""
    if isinstance(error, ChronoRegError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"The memory ran out. Crop or resample the images. {error}".strip()
    return f"The GPU failed ({error}). Run it again, or choose the device 'cpu'." if is_gpu_fault(error) else None
