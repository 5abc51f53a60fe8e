"""Refusing work that cannot fit in memory, before it starts."""

import sys
from pathlib import Path

from corelib.errors import ChronoRegError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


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
    return free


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
