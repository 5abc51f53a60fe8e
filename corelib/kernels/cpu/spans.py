"""Skipping the ends of rows that are marked with NaN."""

from corelib.kernels.cpu.compiling import Floats, inlined

_BLOCK = 8


@inlined
def known_span(row: Floats) -> tuple[int, int]:
    """A start and a stop round all that is not NaN."""
    first, stop = 0, len(row)
    while first < stop and row[first] != row[first]:
        first += 1
    while first < stop and row[stop - 1] != row[stop - 1]:
        stop -= 1
    return first, stop


@inlined
def interleaved(task: int, planes: int) -> int:
    """The plane of a task. Threads take runs of tasks, and should have equal shares of what is skipped."""
    half = planes // (2 * _BLOCK) * _BLOCK
    if task >= 2 * half:
        return task
    second = int(task >= half)
    place = task - second * half
    return place + (place // _BLOCK + second) * _BLOCK
