"""The memory that is free, and refusing work that cannot fit in it before it starts."""

import ctypes
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# From glibc's malloc.h and mman.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX, _HUGE_PAGES = -1, -4, -8, 14
_MOST_KEPT_BYTES = 2**30
_KEEPING = threading.Event()


class _HeapUse(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("after", ctypes.c_size_t))


@cache
def _glibc() -> Any:
    """None for another C library, or one before 2.33."""
    library: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
    if not hasattr(library, "mallinfo2"):
        return None
    library.mallinfo2.restype, library.valloc.restype = _HeapUse, ctypes.c_void_p
    return library


def reuse_freed_memory(expected_bytes: int) -> None:
    """For a process of our own. glibc returns each large array to the system, and new pages cost a third of a solve.

    Another core fetches the pages that are expected, while this one imports.
    """
    if not (library := _glibc()):
        return
    for option, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, _MOST_KEPT_BYTES), (_ARENA_MAX, 1)):
        library.mallopt(option, value)
    _KEEPING.set()

    def fetch() -> None:
        size = ctypes.c_size_t(min(expected_bytes, _MOST_KEPT_BYTES * 3 // 4, free_host_bytes() // 8))
        if address := library.valloc(size):
            library.madvise(ctypes.c_void_p(address), size, _HUGE_PAGES)
            ctypes.memset(address, 0, size.value)
            library.free(ctypes.c_void_p(address))

    if expected_bytes:
        threading.Thread(target=fetch).start()


def keeps_freed_memory() -> bool:
    return _KEEPING.is_set()


def release_freed_memory() -> None:
    if library := _glibc():
        library.malloc_trim(0)


def free_host_bytes() -> int:
    try:
        import psutil
    except ImportError:
        # Slicer has no psutil when jobs run elsewhere, and then only reads their results.
        return sys.maxsize
    free = psutil.virtual_memory().available
    # psutil sees the whole machine, also from inside a container.
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free + (_glibc().mallinfo2().free if _glibc() else 0)


def require_memory(
    needed_bytes: float,
    free_bytes: int,
    task: str,
    where: str = "memory",
    remedy: str = "Crop or resample the images, or close other programs.",
) -> None:
    if needed_bytes > free_bytes:
        raise ChronoRegError(
            f"{task} needs about {needed_bytes / 2**30:.1f} GiB of {where}, but {free_bytes / 2**30:.1f} GiB are free. "
            + remedy
        )
