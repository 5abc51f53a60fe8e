"""Skipping the ends of rows that are marked with NaN."""

from corelib.kernels.cpu.compiling import Floats, inlined


@inlined
def known_span(row: Floats) -> tuple[int, int]:
    """A start and a stop round all that is not NaN."""
    first, stop = 0, len(row)
    while first < stop and row[first] != row[first]:
        first += 1
    while first < stop and row[stop - 1] != row[stop - 1]:
        stop -= 1
    return first, stop
