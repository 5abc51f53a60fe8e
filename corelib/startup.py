"""Settings for a process that is ours alone: the command's, or Slicer's worker. A library call never makes them."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from corelib.memory import reuse_freed_memory

# About what registering takes for each byte of its two files.
_MEMORY_PER_STORED_BYTE = 35


def hasten_process(*images: Path) -> None:
    """Call it before NumPy is imported. `images` are the files that will be registered, if they are known."""
    # OpenBLAS's idle threads would spin against the kernels' threads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    # Searching the libraries for garbage, again and again as they load, takes a fifth of that time.
    gc.set_threshold(200_000)
    # While another thread imports or draws, each kernel launch waits this long for the interpreter.
    sys.setswitchinterval(0.0002)
    stored_bytes = 0
    with suppress(OSError, ValueError):
        stored_bytes = sum(image.stat().st_size for image in images)
    reuse_freed_memory(_MEMORY_PER_STORED_BYTE * stored_bytes)
