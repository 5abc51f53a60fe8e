"""Memory that is used again as soon as its array is dropped. The system clears each new page, which takes longer than
most kernels take to fill it.
"""

import weakref

import numpy as np
from numpy.typing import NDArray

_LINE = 64


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """They begin at a cache line: a register that straddles two takes twice as long to move."""
    room = np.empty(count + _LINE, np.uint8)
    first = -room.ctypes.data % _LINE
    return room[first : first + count]


class Arena:
    """For one thread. Only the part that is used costs memory, but that stays for as long as any of its arrays does."""

    def __init__(self, size: int) -> None:
        self._room, self._taken = aligned_bytes(size).data, dict[int, int]()

    def floats(self, count: int) -> NDArray[np.float32] | None:
        """In the first gap that is large enough. None if there is none."""
        first, size = 0, 4 * count
        for start, stop in sorted(self._taken.copy().items()):
            if first + size <= start:
                break
            first = stop
        if first + size > len(self._room):
            return None
        self._taken[first] = first + size + -size % _LINE
        # Views of an array that is made of a buffer keep that array alive.
        array = np.frombuffer(self._room[first : first + size], np.float32)
        weakref.finalize(array, self._taken.pop, first)
        return array
