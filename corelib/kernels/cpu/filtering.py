"""out[j] = sum_k weights[j, k] source[starts[j] + k], along one axis.

Moves 4 bytes for each input value and 4 for each output value.
"""

import numpy as np
from numba import uint64

from corelib.kernels.cpu.compiling import BAND, OUTPUT, STACK, Floats, Starts, Tickets, called, inlined, kernel
from corelib.kernels.cpu.lanes import WIDTH, load, load_whole, spread, store, store_whole
from corelib.kernels.cpu.threads import claimed

# The values that a thread claims at once.
_RUN = 2**15


@called
def band_blocks(starts: Starts, weights: Floats) -> Floats:
    """For each register of outputs: what each input, from the first output's start on, adds to each of them."""
    size, taps = weights.shape
    reach = 0
    for j in range(size):
        reach = max(reach, starts[j] - starts[j - j % WIDTH] + taps)
    blocks = np.zeros(((size + WIDTH - 1) // WIDTH, reach, WIDTH), np.float32)
    for j in range(size):
        for k in range(taps):
            blocks[j // WIDTH, starts[j] - starts[j - j % WIDTH] + k, j % WIDTH] = weights[j, k]
    return blocks


@inlined
def filter_four_rows(source: Floats, starts: Starts, blocks: Floats, out: Floats, rows: tuple[int, ...]) -> None:
    """Filter along the contiguous axis of 2D arrays. Four rows share each weight and hide the add's latency."""
    a, b, c, d = uint64(rows[0]), uint64(rows[1]), uint64(rows[2]), uint64(rows[3])
    size, reach = len(starts), blocks.shape[1]
    for j in range(0, size, WIDTH):
        sum_a = sum_b = sum_c = sum_d = spread(0)
        for k in range(min(reach, source.shape[1] - starts[j])):
            weight, i = load_whole(blocks, j * reach + k * WIDTH), uint64(starts[j] + k)
            sum_a += weight * spread(source[a, i])
            sum_b += weight * spread(source[b, i])
            sum_c += weight * spread(source[c, i])
            sum_d += weight * spread(source[d, i])
        store(out, rows[0] * size, j, size, sum_a)
        store(out, rows[1] * size, j, size, sum_b)
        store(out, rows[2] * size, j, size, sum_c)
        store(out, rows[3] * size, j, size, sum_d)


@inlined
def blend_rows(source: Floats, first: int, column: int, weights: Floats, out: Floats) -> None:
    """The weighted sum of consecutive rows of `source`, from a column on. Rows wrap round, so it may be a ring."""
    (count, width), size = source.shape, len(out)
    begin, end = first % count * width + column, count * width
    whole = size - size % (4 * WIDTH)
    for x in range(0, whole, 4 * WIDTH):
        a = b = c = d = spread(0)
        row = begin
        for weight in weights:
            share, i = spread(weight), row + x
            a, b = a + share * load_whole(source, i), b + share * load_whole(source, i + WIDTH)
            c, d = c + share * load_whole(source, i + 2 * WIDTH), d + share * load_whole(source, i + 3 * WIDTH)
            row = row + width if row + width < end else column
        for part, values in enumerate((a, b, c, d)):
            store_whole(out, x + part * WIDTH, values)
    for x in range(whole, size, WIDTH):
        total, row = spread(0), begin
        for weight in weights:
            total += spread(weight) * load(source, row, x, size)
            row = row + width if row + width < end else column
        store(out, 0, x, size, total)


@kernel(STACK, *BAND, OUTPUT)
def filter_axis(tickets: Tickets, source: Floats, starts: Starts, weights: Floats, out: Floats) -> None:
    """Shapes are (1, rows, axis, width)."""
    _, rows, size, width = out.shape
    if width == 1:
        lines, out_lines = source.reshape(rows, source.shape[2]), out.reshape(rows, size)
        last, blocks = rows - 1, band_blocks(starts, weights)
        run = 4 * (_RUN // (4 * size) + 1)
        for first in claimed(tickets, rows, run):
            for row in range(first, min(first + run, rows), 4):
                four = (row, min(row + 1, last), min(row + 2, last), min(row + 3, last))
                filter_four_rows(lines, starts, blocks, out_lines, four)
    else:
        run = _RUN // width + 1
        for first in claimed(tickets, rows * size, run):
            for task in range(first, min(first + run, rows * size)):
                row, j = task // size, task % size
                blend_rows(source[0, row], starts[j], 0, weights[j], out[0, row, j])
