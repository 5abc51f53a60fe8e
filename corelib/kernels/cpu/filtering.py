"""out[j] = sum_k weights[j, k] source[starts[j] + k], along one axis.

Moves 4 bytes for each input value and 4 for each output value.
"""

from numba import float32, int64, prange, uint64

from corelib.kernels.cpu.compiling import BAND, OUTPUT, STACK, Floats, Starts, inlined, kernel


@inlined
def filter_four_rows(source: Floats, starts: Starts, weights: Floats, out: Floats, rows: tuple[int, ...]) -> None:
    """Filter along the contiguous axis of 2D arrays. Four rows share each weight and hide the add's latency."""
    a, b, c, d = uint64(rows[0]), uint64(rows[1]), uint64(rows[2]), uint64(rows[3])
    for j in range(len(starts)):
        sum_a = sum_b = sum_c = sum_d = float32(0)
        i = uint64(starts[j])
        for k in range(weights.shape[1]):
            weight = weights[j, k]
            sum_a += weight * source[a, i]
            sum_b += weight * source[b, i]
            sum_c += weight * source[c, i]
            sum_d += weight * source[d, i]
            i += uint64(1)
        out[a, j], out[b, j], out[c, j], out[d, j] = sum_a, sum_b, sum_c, sum_d


@inlined
def blend_rows(source: Floats, first: int, weights: Floats, out: Floats) -> None:
    """The weighted sum of consecutive rows of `source`. Row numbers wrap round, so it may be a ring."""
    count, taps = len(source), len(weights)
    if taps % 2:
        weight, row = weights[0], source[first % count]
        for i in range(len(out)):
            out[i] = weight * row[i]
    else:
        for i in range(len(out)):
            out[i] = 0
    for k in range(taps % 2, taps, 2):
        weight, row = weights[k], source[(first + k) % count]
        next_weight, next_row = weights[k + 1], source[(first + k + 1) % count]
        for i in range(len(out)):
            out[i] += weight * row[i] + next_weight * next_row[i]


@kernel(STACK, *BAND, OUTPUT)
def filter_axis(source: Floats, starts: Starts, weights: Floats, out: Floats) -> None:
    """Shapes are (1, rows, axis, width)."""
    _, rows, size, width = out.shape
    if width == 1:
        lines, out_lines = source.reshape(rows, source.shape[2]), out.reshape(rows, size)
        last = rows - 1
        for block in prange((rows + 3) // 4):
            row = 4 * int64(block)
            four = (min(row, last), min(row + 1, last), min(row + 2, last), min(row + 3, last))
            filter_four_rows(lines, starts, weights, out_lines, four)
    else:
        for task in prange(rows * size):
            row, j = int64(task) // size, int64(task) % size
            blend_rows(source[0, row], starts[j], weights[j], out[0, row, j])
