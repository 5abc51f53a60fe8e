"""out = operand <operation> (X Y Z (source factor)), for a band along each axis.

Moves 4 bytes for each value of each array. The passes between them stay in the cache.
"""

import numpy as np

from corelib.kernels.cpu.compiling import BAND, NUMBER, OUTPUT, STACK, Floats, Pointer, Starts, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import WIDTH, above, chosen, load, pointer, spread, store
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.rows import band_blocks, blend_rows, changes, filter_rows, scratch
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import ADD, DIVIDE, KEEP, MULTIPLY, SUBTRACT

# The values that a thread claims at once.
_RUN = 2**14


@inlined
def _combine(first: Pointer, operation: int, second: Pointer, size: int, out: Pointer) -> None:
    for i in rolled(0, size, WIDTH):
        a, b = load(first, 0, i, size), load(second, 0, i, size)
        if operation == MULTIPLY:
            b = a * b
        elif operation == SUBTRACT:
            b = a - b
        elif operation == DIVIDE:
            b = a / b
        elif operation == ADD:
            b = a + b
        elif operation == KEEP:
            b = chosen(above(b, spread(0)), a, spread(np.nan))
        store(out, 0, i, size, b)


@inlined
def _filter_plane(
    source: Pointer, factor: Pointer, has_factor: bool, ny: int, nx: int, x: tuple[Starts, Floats], blocks: Floats,
    y: tuple[Starts, Floats], z: tuple[Starts, Floats], k: int, passes: tuple[bool, ...], work: Floats, out: Pointer,
) -> Pointer:  # fmt: skip
    """Where the plane `k` of the result is: at `out`, unless no pass was needed."""
    half, left = len(work) // (2 * WIDTH) * WIDTH, passes[0] + passes[1] + passes[2] + has_factor
    # The pass along x costs most, so it has the fewer rows.
    x_step = 3 if len(y[0]) <= ny else 1
    plane = source if passes[2] else pointer(source, k * ny * nx)
    for step in rolled(0, 4, 1):
        left -= 1
        target = pointer(work, left % 2 * half) if left else out
        if step == 0 and has_factor:
            _combine(plane, MULTIPLY, pointer(factor, k * ny * nx), ny * nx, target)
        elif step == x_step and passes[0]:
            filter_rows(plane, ny, nx, nx, x[0], blocks, target)
            nx = len(x[0])
        elif (step == 0 and passes[2]) or (step == 2 and passes[1]):
            (starts, weights), first, count, width = (y, 0, len(y[0]), nx) if step else (z, k, 1, ny * nx)
            for j in rolled(0, count, 1):
                blend_rows(plane, width, starts, weights, first + j, pointer(target, j * width))
            ny = count if step else ny
        else:
            left += 1
            continue
        plane = target
    return plane


@kernel(STACK, STACK, *BAND, *BAND, *BAND, NUMBER, STACK, OUTPUT)
def filter_axes(
    tickets: Tickets, source: Floats, factor: Floats, x_starts: Starts, x_weights: Floats, y_starts: Starts,
    y_weights: Floats, z_starts: Starts, z_weights: Floats, operation: float, operand: Floats, out: Floats,
) -> None:  # fmt: skip
    """An empty `factor` is 1, and any other needs the identity along z. `operand` may have one channel, or be `out`."""
    (channels, depth, ny, nx), (_, nz, height, width) = source.shape, out.shape
    x, y, z, size = (x_starts, x_weights), (y_starts, y_weights), (z_starts, z_weights), height * width
    passes = changes(x_starts, x_weights, nx), changes(y_starts, y_weights, ny), changes(z_starts, z_weights, depth)
    # Something must write the result, so with nothing else to do the planes are copied along z.
    passes = passes[0], passes[1], passes[2] or not (passes[0] or passes[1] or len(factor) or operation)
    blocks, work = band_blocks(x_starts, x_weights), scratch(2 * (max(ny, height) * max(nx, width) + WIDTH))
    last, run = scratch(size if operation else 0), _RUN // max(size, ny * nx) + 1
    for first in claimed(tickets, channels * nz, run):
        for task in rolled(first, min(first + run, channels * nz), 1):
            start, k, target = task // nz * depth * ny * nx, task % nz, pointer(out, task * size)
            plane = _filter_plane(
                pointer(source, start), pointer(factor, start), len(factor) > 0, ny, nx, x, blocks, y, z, k, passes,
                work, pointer(last, 0) if operation else target,
            )  # fmt: skip
            if operation:
                _combine(
                    pointer(operand, (task if len(operand) > 1 else k) * size), int(operation), plane, size, target
                )
