"""Memory that is used again as soon as its array is dropped. The system clears each new page, which takes longer than
most kernels take to fill it.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from corelib.memory import free_host_bytes

_LINE = 64
# Registrations often come in a row, as in a loop over phases. One that is under this part of the free memory waits.
_LINGER_SECONDS, _MOST_LINGERING = 5.0, 1 / 8


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """They begin at a cache line: a register that straddles two takes twice as long to move."""
    room = np.empty(count + _LINE, np.uint8)
    first = -room.ctypes.data % _LINE
    return room[first : first + count]


class Arena:
    """Only the part that is used costs memory, but that stays for as long as any of its arrays does."""

    def __init__(self, size: int) -> None:
        self.size, self._room, self._taken = size, aligned_bytes(size).data, dict[int, int]()
        self._taking = threading.Lock()

    def floats(self, count: int) -> NDArray[np.float32] | None:
        """In the first gap that is large enough. None if there is none."""
        first, size = 0, 4 * count
        with self._taking:
            for start, stop in sorted(self._taken.copy().items()):
                if first + size <= start:
                    break
                first = stop
            if first + size > self.size:
                return None
            self._taken[first] = first + size + -size % _LINE
        # Views of an array that is made of a buffer keep that array alive.
        array = np.frombuffer(self._room[first : first + size], np.float32)
        weakref.finalize(array, self._taken.pop, first)
        return array


_lingering: dict[threading.Timer, Arena] = {}


@contextmanager
def borrowed_arena(size: int) -> Iterator[Arena]:
    """That of the last piece of work, if it is still there and large enough."""
    arena = None
    with suppress(KeyError):
        timer, arena = _lingering.popitem()
        timer.cancel()
    arena = arena if arena and arena.size >= size else Arena(size)
    yield arena
    if arena.size < _MOST_LINGERING * free_host_bytes():
        ending = threading.Timer(_LINGER_SECONDS, lambda: _lingering.pop(ending, None))
        ending.daemon, _lingering[ending] = True, arena
        # No thread may start once the interpreter is ending.
        with suppress(RuntimeError):
            ending.start()
