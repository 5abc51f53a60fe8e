"""The error that users see."""


class ChronoRegError(ValueError):
    """A problem that the user can mend. The message names the input, the cause and the remedy."""


class MissingPackageError(ChronoRegError, ImportError):
    """The message gives the command that installs it."""


def out_of_memory(error: MemoryError) -> str:
    return f"The memory ran out. Crop or resample the images. {error}".strip()
