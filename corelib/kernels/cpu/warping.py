"""out(x) = image(A x + B u(x)), trilinear.

Moves 8 bytes per voxel and channel, and 12 for each stored vector of the field.
"""

import numpy as np
from numba import int64
from numba.cpython.unsafe.numbers import trailing_zeros

from corelib.kernels.cpu import lanes
from corelib.kernels.cpu.compiling import (
    BAND,
    CONSTANTS,
    NUMBER,
    OUTPUT,
    STACK,
    Floats,
    Starts,
    Tickets,
    inlined,
    kernel,
)
from corelib.kernels.cpu.filtering import blend_rows
from corelib.kernels.cpu.lanes import WIDTH, Lanes, above, load, load_whole, prefetch, spread, store, store_whole
from corelib.kernels.cpu.spans import known_span
from corelib.kernels.cpu.threads import claimed

# The rows of a buffer: three each of vectors, cells and places within the cells.
_CELLS, _FRACTIONS, _ROWS = 3, 6, 9


@inlined
def _locate(
    matrix: Floats, axis: int, first: int, y: int, z: int, size: int, margin: float, work: Floats, within: Starts
) -> None:
    """Along one axis of the image, for a row of points. `within` has a bit for each, which is cleared beyond it."""
    m, room = matrix[7 * axis :], work.shape[1]
    start, last, last_cell = m[1] * np.float32(y) + m[2] * np.float32(z) + m[3], size - 1, max(size - 2, 0)
    per_x, per_u, per_v, per_w = spread(m[0]), spread(m[4]), spread(m[5]), spread(m[6])
    for block in range(len(within)):
        x = block * WIDTH
        u, v, w = load_whole(work, x), load_whole(work, room + x), load_whole(work, 2 * room + x)
        position = spread(start) + per_x * (spread(first + x) + lanes.counting()) + (per_u * u + per_v * v + per_w * w)
        clamped = lanes.least(lanes.most(position, spread(0)), spread(last))
        cell = lanes.least(lanes.floor(clamped), spread(last_cell))
        store_whole(work, (_CELLS + axis) * room + x, cell - spread(axis == 0) * lanes.counting())
        store_whole(work, (_FRACTIONS + axis) * room + x, clamped - cell)
        within[block] &= ~above(lanes.most(position - clamped, clamped - position), spread(margin))


@inlined
def _find_groups(work: Floats, within: Starts, height: int, width: int, groups: Starts) -> int:
    """Points of a register that lie in neighbouring cells need no gathering. A smooth field makes few such groups.

    Each has its register's place in the row, the flat index of that register's first cell, and its bits.
    """
    count, room = 0, work.shape[1]
    for block in range(len(within)):
        at, pending = _CELLS * room + block * WIDTH, int64(within[block])
        xs, ys, zs = load_whole(work, at), load_whole(work, at + room), load_whole(work, at + 2 * room)
        while pending:
            first = np.uint64(block * WIDTH + trailing_zeros(pending))
            x, y, z = work[_CELLS, first], work[_CELLS + 1, first], work[_CELLS + 2, first]
            dx, dy, dz = xs - spread(x), ys - spread(y), zs - spread(z)
            others = pending & above(dx * dx + dy * dy + dz * dz, spread(0))
            group = groups[np.uint64(count)]
            group[0], group[1], group[2] = (
                block * WIDTH,
                (int64(z) * height + int64(y)) * width + int64(x),
                pending ^ others,
            )
            count, pending = count + 1, others
    return count


@inlined
def _between(a: Lanes, b: Lanes, t: Lanes) -> Lanes:
    """Exact at both ends, unlike a + t (b - a)."""
    return t * b + (a - t * a)


@inlined
def _along_x(image: Floats, start: int, i: int, t: Lanes, is_safe: bool) -> Lanes:
    _, depth, height, width = image.shape
    j, size = i + (width > 1), depth * height * width
    if is_safe:
        return _between(load_whole(image, start + i), load_whole(image, start + j), t)
    return _between(load(image, start, i, size), load(image, start, j, size), t)


@inlined
def _interpolate(image: Floats, channel: int, work: Floats, groups: Starts, out: Floats, at: int) -> None:
    (_, depth, height, width), room = image.shape, work.shape[1]
    dy, dz, size = (height > 1) * width, (depth > 1) * width * height, depth * height * width
    start, limit = channel * size, size - dz - dy - 1 - WIDTH
    for group in groups:
        i, place = int64(group[1]), _FRACTIONS * room + group[0]
        tx, ty, tz = load_whole(work, place), load_whole(work, place + room), load_whole(work, place + 2 * room)
        prefetch(image, start + i + 2 * dy)
        prefetch(image, start + i + 2 * dy + dz)
        prefetch(out, at + group[0] + out.shape[3])
        safe = 0 <= i <= limit
        near = _between(_along_x(image, start, i, tx, safe), _along_x(image, start, i + dy, tx, safe), ty)
        far = _between(_along_x(image, start, i + dz, tx, safe), _along_x(image, start, i + dz + dy, tx, safe), ty)
        lanes.store_where(out, at + group[0], group[2], _between(near, far, tz))


@inlined
def _warp_row(
    image: Floats, matrix: Floats, margin: float, outside: float, at: tuple[int, int, int], count: int,
    work: Floats, bits: Starts, groups: Starts, out: Floats,
) -> None:  # fmt: skip
    """`count` points from the z, y and x of `at` on, whose vectors are in `work`."""
    (channels, depth, height, width), (_, nz, ny, nx), (z, y, first) = image.shape, out.shape, at
    within = bits[: (count + WIDTH - 1) // WIDTH]
    for block in range(len(within)):
        within[block] = (1 << min(count - block * WIDTH, WIDTH)) - 1
    for axis, size in enumerate((width, height, depth)):
        _locate(matrix, axis, first, y, z, size, margin, work, within)
    found = groups[: _find_groups(work, within, height, width, groups)]
    for channel in range(channels):
        row = ((channel * nz + z) * ny + y) * nx
        for x in range(0, nx, WIDTH):
            store(out, row, x, nx, spread(outside))
        _interpolate(image, channel, work, found, out, row + first)


@kernel(STACK, STACK, *BAND, CONSTANTS, NUMBER, NUMBER, STACK, OUTPUT)
def warp(
    tickets: Tickets, image: Floats, field: Floats, starts: Starts, weights: Floats, matrix: Floats,
    margin: float, outside: float, marks: Floats, out: Floats,
) -> None:  # fmt: skip
    """Each row of `matrix` holds four values of A and three of B. `marks` counts only if it has the shape of `out`."""
    _, nz, ny, nx = out.shape
    marked = marks.shape[1] == nz and marks.shape[2] == ny and marks.shape[3] == nx
    planes = field.reshape(3, field.shape[1], ny * nx)
    work = np.zeros((_ROWS, nx + WIDTH), np.float32)
    bits, groups = np.empty(nx, np.int32), np.empty((nx, 3), np.int32)
    for z in claimed(tickets, nz, 1):
        for y in range(ny):
            first, stop = known_span(marks[0, z, y]) if marked else (0, nx)
            for axis in range(3):
                blend_rows(planes[axis], starts[z], y * nx + first, weights[z], work[axis, : stop - first])
            _warp_row(image, matrix, margin, outside, (z, y, first), stop - first, work, bits, groups, out)
