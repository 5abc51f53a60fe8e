"""Compiling on all cores. Numba compiles one function at a time, so other processes fill its cache."""

import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from corelib.kernels.cpu.compiling import Kernel
from corelib.kernels.cpu.threads import thread_count

_SERVE = """
import sys
sys.path.insert(0, sys.argv[1])
from corelib.startup import hasten_process
hasten_process()
from corelib.kernels.cpu import KERNELS
for line in sys.stdin:
    KERNELS[line.strip()].compiled()
    print(flush=True)
"""


def load(kernels: Sequence[Kernel]) -> None:
    """Give the slowest to compile first. What another process fails to compile is compiled here."""
    waiting = deque(kernel for kernel in kernels if not kernel.load_cached())
    # A frozen program is no interpreter.
    can_share = all(kernel.is_kept for kernel in waiting) and sys.executable and not getattr(sys, "frozen", False)
    count = min(thread_count(), len(waiting)) - 1 if can_share else 0
    helpers = [threading.Thread(target=_compile_elsewhere, args=(waiting,), daemon=True) for _ in range(count)]
    for helper in helpers:
        helper.start()
    try:
        for kernel in _taken(waiting):
            kernel.compiled()
    finally:
        waiting.clear()
    for helper in helpers:
        helper.join()
    for kernel in kernels:
        kernel.compiled()


def _compile_elsewhere(waiting: deque[Kernel]) -> None:
    """The process is given one name at a time, so it ends soon after this one, however that ends."""
    with (
        suppress(OSError),
        subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, str(Path(__file__).parents[3])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process,
    ):
        assert process.stdin
        assert process.stdout
        for kernel in _taken(waiting):
            print(kernel.name, file=process.stdin, flush=True)
            if not process.stdout.readline():
                return


def _taken(waiting: deque[Kernel]) -> Iterator[Kernel]:
    with suppress(IndexError):
        while True:
            yield waiting.popleft()
