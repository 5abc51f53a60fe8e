"""m(first) - m(second), with m = most r^2 / (r^2 + most) and r the difference from the fixed image. NaN gives 0.

Moves 16 bytes per voxel.
"""

from corelib.kernels.cpu.compiling import NUMBER, OUTPUT, STACK, Floats, Tickets, kernel
from corelib.kernels.cpu.lanes import WIDTH, load, spread, store, where_known
from corelib.kernels.cpu.threads import claimed

_RUN = 2048 * WIDTH


@kernel(STACK, STACK, STACK, NUMBER, OUTPUT)
def match_gain(tickets: Tickets, fixed: Floats, first: Floats, second: Floats, most: float, out: Floats) -> None:
    size, bound = out.size, spread(most)
    for start in claimed(tickets, size, _RUN):
        for i in range(start, min(start + _RUN, size), WIDTH):
            here = load(fixed, 0, i, size)
            a, b = load(first, 0, i, size) - here, load(second, 0, i, size) - here
            gain = bound * (a * a / (a * a + bound) - b * b / (b * b + bound))
            store(out, 0, i, size, where_known(gain, gain))
