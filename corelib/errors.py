"""The error that users see."""

# An old Slicer's Python 3.9 imports this file.
from __future__ import annotations


class ChronoRegError(ValueError):
    """A problem that the user can mend. Its message is the `cause`, which names the input, and then the `remedy`."""

    def __init__(self, cause: object = "", remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}" if remedy else cause)
        self.cause, self.remedy = str(cause), remedy

    def about(self, subject: object) -> ChronoRegError:
        return type(self)(f"{subject}: {self.cause}", self.remedy)


class OccupiedError(ChronoRegError):
    """Something would be lost. Overwriting it is a second remedy, which each host has its own words for, or none."""

    def __init__(self, cause: str, remedy: str = "Choose another folder.") -> None:
        super().__init__(cause, remedy)

    def __str__(self) -> str:
        return self.worded("pass --overwrite")

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.cause, self.remedy)

    def worded(self, overwriting: str | None) -> str:
        return f"{self.cause} {self.remedy[:-1]}{f', or {overwriting}' if overwriting else ''}."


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
