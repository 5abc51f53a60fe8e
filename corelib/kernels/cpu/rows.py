"""Applying a band to the rows of one plane, which stays in the cache. Sources and results must not overlap."""

import numpy as np

from corelib.kernels.cpu.compiling import Floats, Pointer, Starts, called, inlined
from corelib.kernels.cpu.lanes import WIDTH, load, load_whole, pointer, spread, store, store_whole
from corelib.kernels.cpu.loops import rolled


@called
def scratch(size: int) -> Floats:
    """It begins at a cache line: a register that straddles two takes twice as long to move."""
    room = np.empty(size + WIDTH, np.float32)
    return room[(WIDTH - np.int64(room.ctypes.data) // 4 % WIDTH) :]


@inlined
def padded(size: int) -> int:
    """An odd number of registers. Rows that are a power of two apart would push each other out of the cache."""
    return ((size + WIDTH - 1) // WIDTH | 1) * WIDTH


@inlined
def changes(starts: Starts, weights: Floats, input_size: int) -> bool:
    """Whether a band is not the identity."""
    found = weights.shape[1] > 1 or len(starts) != input_size
    for j in rolled(0, len(starts), 1):
        found |= starts[j] != j
    return found


@called
def band_blocks(starts: Starts, weights: Floats) -> Floats:
    """For each register of outputs: what each input, from the first output's start on, adds to each of them."""
    size, taps = weights.shape
    reach = 0
    for j in rolled(0, size, 1):
        reach = max(reach, starts[j] - starts[j - j % WIDTH] + taps)
    count = (size + WIDTH - 1) // WIDTH
    blocks = scratch(count * reach * WIDTH)[: count * reach * WIDTH]
    for i in rolled(0, len(blocks), WIDTH):
        store_whole(blocks, i, spread(0))
    for j in rolled(0, size, 1):
        for k in rolled(0, taps, 1):
            blocks[(j // WIDTH * reach + starts[j] - starts[j - j % WIDTH] + k) * WIDTH + j % WIDTH] = weights[j, k]
    return blocks


@inlined
def filter_rows(
    source: Pointer, rows: int, width: int, stride: int, starts: Starts, blocks: Floats, out: Pointer
) -> None:
    """Along each row. Four rows share each weight and hide the add's latency."""
    size, last = len(starts), rows - 1
    reach = len(blocks) // ((size + WIDTH - 1) // WIDTH * WIDTH)
    for a in rolled(0, rows, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for j in rolled(0, size, WIDTH):
            sum_a = sum_b = sum_c = sum_d = spread(0)
            first = pointer(starts, j)[0]
            row_a, row_b = pointer(source, a * stride + first), pointer(source, b * stride + first)
            row_c, row_d = pointer(source, c * stride + first), pointer(source, d * stride + first)
            for k in rolled(0, min(reach, width - first), 1):
                weight = load_whole(blocks, j * reach + k * WIDTH)
                sum_a, sum_b = sum_a + weight * spread(row_a[k]), sum_b + weight * spread(row_b[k])
                sum_c, sum_d = sum_c + weight * spread(row_c[k]), sum_d + weight * spread(row_d[k])
            store(out, a * size, j, size, sum_a)
            store(out, b * size, j, size, sum_b)
            store(out, c * size, j, size, sum_c)
            store(out, d * size, j, size, sum_d)


@inlined
def blend_rows(source: Pointer, width: int, starts: Starts, weights: Floats, j: int, out: Pointer) -> None:
    """Row `j` of the result: a weighted sum of consecutive rows. A row may be a whole plane."""
    taps, last = weights.shape[1], width - WIDTH
    shares, first = pointer(weights, j * taps), pointer(starts, j)[0] * width
    if last < 0:
        total = spread(0)
        for k in rolled(0, taps, 1):
            total += spread(shares[k]) * load(source, first + k * width, 0, width)
        store(out, 0, 0, width, total)
        return
    for x in rolled(0, width, 4 * WIDTH):
        # The last registers overlap, so that none needs a mask.
        xa, xb, xc, xd = min(x, last), min(x + WIDTH, last), min(x + 2 * WIDTH, last), min(x + 3 * WIDTH, last)
        a = b = c = d = spread(0)
        for k in rolled(0, taps, 1):
            share, row = spread(shares[k]), pointer(source, first + k * width)
            a, b = a + share * load_whole(row, xa), b + share * load_whole(row, xb)
            c, d = c + share * load_whole(row, xc), d + share * load_whole(row, xd)
        store_whole(out, xa, a)
        store_whole(out, xb, b)
        store_whole(out, xc, c)
        store_whole(out, xd, d)
