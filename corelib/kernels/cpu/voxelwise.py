"""Arithmetic on each voxel by itself, in one pass.

rescale: v <- (clip(v, low, high) - origin) gain, and NaN stays. It moves 8 bytes per voxel.
lengths: of three channels. It moves 16.
in_common: both images, with 0 where either is not finite, and 1 where both are. It moves 20.
match_gain: m(first) - m(second), with m = limit r^2 / (r^2 + limit) and r the difference from the fixed image. NaN
gives 0. It moves 16.
"""

from corelib.kernels.cpu.compiling import NUMBER, OUTPUT, STACK, Floats, Tickets, kernel
from corelib.kernels.cpu.lanes import WIDTH, least, load, most, root, spread, store, where_known
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.threads import claimed

_RUN = 2048 * WIDTH


@kernel(NUMBER, NUMBER, NUMBER, NUMBER, OUTPUT)
def rescale(tickets: Tickets, low: float, high: float, origin: float, gain: float, values: Floats) -> None:
    size = values.size
    for start in claimed(tickets, size, _RUN):
        for i in rolled(start, min(start + _RUN, size), WIDTH):
            clipped = least(spread(high), most(spread(low), load(values, 0, i, size)))
            store(values, 0, i, size, (clipped - spread(origin)) * spread(gain))


@kernel(STACK, OUTPUT)
def lengths(tickets: Tickets, vectors: Floats, out: Floats) -> None:
    size = out.size
    for start in claimed(tickets, size, _RUN):
        for i in rolled(start, min(start + _RUN, size), WIDTH):
            x, y, z = load(vectors, 0, i, size), load(vectors, size, i, size), load(vectors, 2 * size, i, size)
            store(out, 0, i, size, root(x * x + y * y + z * z))


@kernel(STACK, STACK, STACK, NUMBER, OUTPUT)
def match_gain(tickets: Tickets, fixed: Floats, first: Floats, second: Floats, limit: float, out: Floats) -> None:
    size, bound = out.size, spread(limit)
    for start in claimed(tickets, size, _RUN):
        for i in rolled(start, min(start + _RUN, size), WIDTH):
            here = load(fixed, 0, i, size)
            a, b = load(first, 0, i, size) - here, load(second, 0, i, size) - here
            gain = bound * (a * a / (a * a + bound) - b * b / (b * b + bound))
            store(out, 0, i, size, where_known(gain, gain))


@kernel(STACK, STACK, OUTPUT)
def in_common(tickets: Tickets, first: Floats, second: Floats, out: Floats) -> None:
    size = first.size
    for start in claimed(tickets, size, _RUN):
        for i in rolled(start, min(start + _RUN, size), WIDTH):
            a, b = load(first, 0, i, size), load(second, 0, i, size)
            # Infinity times 0 is NaN.
            test = (a + b) * spread(0)
            store(out, 0, i, size, where_known(test, a))
            store(out, size, i, size, where_known(test, b))
            store(out, 2 * size, i, size, where_known(test, spread(1)))
