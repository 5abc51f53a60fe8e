"""out(x) = image(A x + B u(x)), trilinear, where three bands enlarge the stored vectors to u.

Moves 8 bytes per voxel and channel, and 12 for each stored vector.
"""

import numpy as np
from numba import float32
from numba.cpython.unsafe.numbers import trailing_zeros

from corelib.kernels.cpu import lanes
from corelib.kernels.cpu.compiling import (
    BAND,
    CONSTANTS,
    NUMBER,
    OUTPUT,
    STACK,
    Floats,
    Pointer,
    Starts,
    Tickets,
    inlined,
    kernel,
)
from corelib.kernels.cpu.lanes import WIDTH, Lanes, chosen, load, load_whole, pointer, prefetch, spread, store_whole
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.rows import band_blocks, blend_rows, changes, filter_rows, scratch
from corelib.kernels.cpu.threads import claimed

_COPIED = 2 * WIDTH


@inlined
def _between(a: Lanes, b: Lanes, t: Lanes) -> Lanes:
    """Exact at both ends, unlike a + t (b - a)."""
    return t * b + (a - t * a)


@inlined
def _sampled(cell: Pointer, dx: int, dy: int, dz: int, tx: Lanes, ty: Lanes, tz: Lanes) -> Lanes:
    def along_x(i: int) -> Lanes:
        return _between(load_whole(cell, i), load_whole(cell, i + dx), tx)

    return _between(_between(along_x(0), along_x(dy), ty), _between(along_x(dz), along_x(dz + dy), ty), tz)


@inlined
def _copy_corners(channel: Pointer, size: int, i: int, dy: int, dz: int, corners: Pointer) -> None:
    """At the ends of the image a whole register would reach beyond it."""
    for k in rolled(0, 4 * _COPIED, 1):
        corners[k] = channel[min(max(i + k // _COPIED % 2 * dy + k // (2 * _COPIED) * dz + k % _COPIED, 0), size - 1)]


@inlined
def _row_start(m: Pointer, y: int, z: int) -> Lanes:
    return spread(m[1] * float32(y) + m[2] * float32(z) + m[3])


@inlined
def _blended(rows: tuple[Pointer, ...], shares: tuple[Lanes, ...], x: int) -> Lanes:
    return shares[0] * load_whole(rows[0], x) + shares[1] * load_whole(rows[1], x) + shares[2] * load_whole(rows[2], x)


@inlined
def _located(m: Pointer, start: Lanes, x: Lanes, u: Lanes, v: Lanes, w: Lanes, size: int) -> tuple[Lanes, Lanes, Lanes]:
    """Along one axis of the image: the cell, the place within it, and the distance beyond the outermost centres."""
    position = start + spread(m[0]) * x + (spread(m[4]) * u + spread(m[5]) * v + spread(m[6]) * w)
    clamped = lanes.least(lanes.most(position, spread(0)), spread(size - 1))
    cell = lanes.least(lanes.floor(clamped), spread(max(size - 2, 0)))
    return cell, clamped - cell, lanes.most(position - clamped, clamped - position)


@inlined
def _locate_row(
    image: Floats, rows: Pointer, stride: int, nx: int, starts: Starts, weights: Floats, matrix: Floats, margin: float,
    marks: Pointer, is_marked: bool, y: int, z: int, cells: Starts, fractions: Floats, wanted: Starts,
) -> bool:  # fmt: skip
    """Whether any point is wanted. `rows` are the vectors before their band along y, `stride` apart for each axis."""
    (_, depth, height, width), taps, any_bits = image.shape, weights.shape[1], 0
    own, first = pointer(weights, y * taps), pointer(rows, pointer(starts, y)[0] * nx)
    three = first, pointer(first, (taps > 1) * nx), pointer(first, (taps - 1) * nx)
    shares = spread(own[0]), spread(own[1] if taps > 1 else float32(0)), spread(own[2] if taps > 2 else float32(0))
    of_i, of_j, of_k = pointer(matrix, 0), pointer(matrix, 7), pointer(matrix, 14)
    start_i, start_j, start_k = _row_start(of_i, y, z), _row_start(of_j, y, z), _row_start(of_k, y, z)
    for x in rolled(0, nx, WIDTH):
        bits = lanes.EVERY_LANE >> max(x + WIDTH - nx, 0)
        if is_marked:
            prefetch(marks, x + 2 * nx)
            bits &= lanes.known(load(marks, 0, x, nx))
        if bits:
            u, v = _blended(three, shares, x), _blended(three, shares, stride + x)
            w, xs = _blended(three, shares, 2 * stride + x), spread(x) + lanes.counting()
            i, tx, past_x = _located(of_i, start_i, xs, u, v, w, width)
            j, ty, past_y = _located(of_j, start_j, xs, u, v, w, height)
            k, tz, past_z = _located(of_k, start_k, xs, u, v, w, depth)
            bits &= ~lanes.above(lanes.most(lanes.most(past_x, past_y), past_z), spread(margin))
            lanes.store_cells(cells, x, i, j, k, height, width)
            store_whole(fractions, 3 * x, tx)
            store_whole(fractions, 3 * x + WIDTH, ty)
            store_whole(fractions, 3 * x + 2 * WIDTH, tz)
        pointer(wanted, x)[0] = bits
        any_bits |= bits
    return any_bits != 0


@inlined
def _sample_row(
    channel: Pointer, shape: tuple[int, ...], cells: Starts, fractions: Floats, wanted: Starts, outside: float,
    fills: bool, corners: Floats, plus: Pointer, adds: bool, out: Pointer, nx: int,
) -> None:  # fmt: skip
    """Points that lie in consecutive cells need no gathering. A smooth field makes about two such groups."""
    depth, height, width = shape
    dx, dy, dz, size = int(width > 1), (height > 1) * width, (depth > 1) * width * height, depth * height * width
    safe = np.uint64(max(size - dz - dy - WIDTH, 0))
    for x in rolled(0, nx, WIDTH):
        bits, t, values = np.int64(pointer(wanted, x)[0]), pointer(fractions, 3 * x), spread(outside)
        if not (bits or fills):
            continue
        tx, ty, tz = load_whole(t, 0), load_whole(t, WIDTH), load_whole(t, 2 * WIDTH)
        while bits:
            i = pointer(cells, x)[trailing_zeros(bits)]
            group = bits & lanes.cells_equal(cells, x, i)
            bits ^= group
            if np.uint64(np.int64(i)) < safe:
                prefetch(channel, i + 2 * dy)
                prefetch(channel, i + 2 * dy + dz)
                found = _sampled(pointer(channel, i), dx, dy, dz, tx, ty, tz)
            else:
                _copy_corners(channel, size, i, dy, dz, pointer(corners, 0))
                found = _sampled(pointer(corners, 0), dx, _COPIED, 2 * _COPIED, tx, ty, tz)
            values = chosen(group, found, values)
        prefetch(out, x + 2 * nx)
        lanes.store(out, 0, x, nx, values + load(plus, 0, x, nx) if adds else values)


@kernel(STACK, STACK, *BAND, *BAND, *BAND, CONSTANTS, NUMBER, NUMBER, STACK, STACK, OUTPUT)
def warp(
    tickets: Tickets, image: Floats, field: Floats, x_starts: Starts, x_weights: Floats, y_starts: Starts,
    y_weights: Floats, z_starts: Starts, z_weights: Floats, matrix: Floats, margin: float, outside: float,
    marks: Floats, plus: Floats, out: Floats,
) -> None:  # fmt: skip
    """Each row of `matrix` holds four values of A and three of B. `marks` and `plus` may be empty."""
    (channels, nz, ny, nx), (_, depth, rows, columns) = out.shape, field.shape
    enlarges, blocks = changes(x_starts, x_weights, columns), band_blocks(x_starts, x_weights)
    stride, room = (rows * nx // WIDTH + 2) * WIDTH, nx + WIDTH
    plane, vectors = scratch(rows * columns), scratch(3 * stride)
    cells, wanted = scratch(room).view(np.int32), scratch(room).view(np.int32)
    fractions, corners = scratch(3 * room), scratch(4 * _COPIED)
    is_dense = not (enlarges or changes(z_starts, z_weights, depth))
    for z in claimed(tickets, nz, 1):
        # A register may reach beyond the last planes, so they are always copied.
        in_place = is_dense and (nz - 1 - z) * rows * columns >= WIDTH
        for axis in rolled(0, 0 if in_place else 3, 1):
            target = pointer(vectors, axis * stride)
            blended = pointer(plane, 0) if enlarges else target
            blend_rows(pointer(field, axis * depth * rows * columns), rows * columns, z_starts, z_weights, z, blended)
            if enlarges:
                filter_rows(blended, rows, columns, columns, x_starts, blocks, target)
        for y in rolled(0, ny, 1):
            row = (z * ny + y) * nx
            u, apart = (pointer(field, z * rows * nx), field.size // 3) if in_place else (pointer(vectors, 0), stride)
            is_wanted = _locate_row(
                image, u, apart, nx, y_starts, y_weights, matrix, margin, pointer(marks, row), len(marks) > 0, y, z,
                cells, fractions, wanted,
            )  # fmt: skip
            for c in rolled(0, channels if is_wanted or not len(marks) else 1, 1):
                channel, at = pointer(image, c * (image.size // channels)), c * nz * ny * nx + row
                _sample_row(
                    channel, image.shape[1:], cells, fractions, wanted, outside, not (c and len(marks)), corners,
                    pointer(plus, at), len(plus) > 0, pointer(out, at), nx,
                )  # fmt: skip
