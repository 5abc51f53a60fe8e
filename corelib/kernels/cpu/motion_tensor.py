"""T = w sum_c (g, r)(g, r)^T, pooled along x and y, with r = warped - fixed, g the mean of both images' gradients
and w = weight / sqrt(1 + |r|^2 / outlier^2). A voxel that touches NaN adds nothing.

Reads 8 bytes per voxel and channel, and writes 36 per pooled voxel.
"""

import numpy as np
from numba import float32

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
from corelib.kernels.cpu.lanes import (
    WIDTH,
    Lanes,
    chosen,
    known,
    load,
    load_whole,
    pointer,
    prefetch,
    root,
    spread,
    store_whole,
    where_known,
)
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.rows import band_blocks, filter_rows, padded, scratch
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import TENSOR_CHANNELS


@inlined
def _both(fixed: Pointer, warped: Pointer, i: int, size: int, is_safe: bool) -> Lanes:
    if is_safe:
        return load_whole(fixed, i) + load_whole(warped, i)
    return load(fixed, 0, i, size) + load(warped, 0, i, size)


@inlined
def _add_row(
    fixed: Floats, warped: Floats, z: int, y: int, per_mm: tuple[float, ...], outlier: float,
    even_share: float, odd_share: float, sums: Floats, is_safe: bool,
) -> None:  # fmt: skip
    """To two pooled rows, whose `sums` lie side by side. With `is_safe`, a register may reach into other rows."""
    channels, nz, ny, nx = fixed.shape
    size, row, one, zero, per_outlier = nz * ny * nx, (z * ny + y) * nx, spread(1), spread(0), spread(1 / outlier**2)
    y0, y1, z0, z1 = (y > 0) * nx, (y < ny - 1) * nx, (z > 0) * ny * nx, (z < nz - 1) * ny * nx
    for x in rolled(0, nx, WIDTH):
        if not known(load(warped, row, x, nx)):
            continue
        xx = yy = zz = xy = xz = yz = xt = yt = zt = tt = zero
        i, first_lane, last_lane = row + x, int(x == 0), 1 << min(nx - 1 - x, WIDTH)
        for channel in rolled(0, channels, 1):
            f, w = pointer(fixed, channel * size), pointer(warped, channel * size)
            for ahead in (i + y1 + nx, i - z0 + nx, i + z1 + nx):
                prefetch(f, ahead)
                prefetch(w, ahead)
            a, b = (load_whole(f, i), load_whole(w, i)) if is_safe else (load(f, 0, i, size), load(w, 0, i, size))
            before = chosen(first_lane, a + b, _both(f, w, i - 1, size, is_safe))
            gx, r = chosen(last_lane, a + b, _both(f, w, i + 1, size, is_safe)) - before, b - a
            gy = _both(f, w, i + y1, size, is_safe) - _both(f, w, i - y0, size, is_safe)
            gz = _both(f, w, i + z1, size, is_safe) - _both(f, w, i - z0, size, is_safe)
            gx, gy, gz = gx * spread(per_mm[0]), gy * spread(per_mm[1]), gz * spread(per_mm[2])
            xx, yy, zz, xy, xz, yz = xx + gx * gx, yy + gy * gy, zz + gz * gz, xy + gx * gy, xz + gx * gz, yz + gy * gz
            xt, yt, zt, tt = xt + gx * r, yt + gy * r, zt + gz * r, tt + r * r
        total, products = xx + yy + zz + tt, (xx, yy, zz, xy, xz, yz, xt, yt, zt)
        weight, at = where_known(total, one / root(one + tt * per_outlier)), pointer(sums, 2 * TENSOR_CHANNELS * x)
        even, odd = weight * spread(even_share), weight * spread(odd_share)
        for p in range(TENSOR_CHANNELS):
            product = where_known(total, products[p])
            store_whole(at, 2 * p * WIDTH, load_whole(at, 2 * p * WIDTH) + even * product)
            store_whole(at, (2 * p + 1) * WIDTH, load_whole(at, (2 * p + 1) * WIDTH) + odd * product)


@inlined
def _take_row(sums: Floats, j: int, nx: int, out: Pointer) -> None:
    """A pooled row that is complete, product by product. The next but one begins in its place."""
    for x in rolled(0, nx, WIDTH):
        at = pointer(sums, 2 * TENSOR_CHANNELS * x + j % 2 * WIDTH)
        for p in range(TENSOR_CHANNELS):
            store_whole(out, p * padded(nx) + x, load_whole(at, 2 * p * WIDTH))
            store_whole(at, 2 * p * WIDTH, spread(0))


@inlined
def _share(starts: Starts, weights: Floats, j: int, y: int) -> float:
    """Of row y in the pooled row j."""
    k = y - starts[j] if j < len(starts) else -1
    return weights[j, k] if 0 <= k < weights.shape[1] else float32(0)


@kernel(STACK, STACK, CONSTANTS, NUMBER, NUMBER, *BAND, *BAND, OUTPUT)
def motion_tensor(
    tickets: Tickets, fixed: Floats, warped: Floats, spacing: Floats, weight: float, outlier: float,
    x_starts: Starts, x_weights: Floats, y_starts: Starts, y_weights: Floats, out: Floats,
) -> None:  # fmt: skip
    """The band along y must be `is_tent`."""
    (_, nz, ny, nx), (_, _, rows, columns) = fixed.shape, out.shape
    per_mm = float32(0.25) / spacing[0], float32(0.25) / spacing[1], float32(0.25) / spacing[2]
    stride, blocks = TENSOR_CHANNELS * padded(nx), band_blocks(x_starts, x_weights)
    sums, pooled, firsts = scratch(2 * stride), scratch(rows * stride), scratch(ny + 1).view(np.int32)
    for i in rolled(0, 2 * stride, WIDTH):
        store_whole(sums, i, spread(0))
    for y in rolled(0, ny + 1, 1):
        firsts[y] = 0 if y < ny else rows
    for j in rolled(1, rows + 1, 1):
        for k in rolled(0, y_weights.shape[1], 1):
            if y_weights[rows - j, k]:
                firsts[y_starts[rows - j] + k] = rows - j
    for z in claimed(tickets, nz, 1):
        j = 0
        for y in rolled(0, ny + 1, 1):
            while j < firsts[y]:
                _take_row(sums, j, nx, pointer(pooled, j * stride))
                j += 1
            even = weight * _share(y_starts, y_weights, j + j % 2, y)
            odd = weight * _share(y_starts, y_weights, j + 1 - j % 2, y)
            # Two copies, of which the first checks no bounds.
            if y < ny and z * ny + y > 0 and (min(z + 1, nz - 1) * ny + y + 2) * nx + WIDTH <= nz * ny * nx:
                _add_row(fixed, warped, z, y, per_mm, outlier, even, odd, sums, True)
            elif y < ny:
                _add_row(fixed, warped, z, y, per_mm, outlier, even, odd, sums, False)
        for p in rolled(0, TENSOR_CHANNELS, 1):
            target = pointer(out, (p * nz + z) * rows * columns)
            filter_rows(pointer(pooled, p * padded(nx)), rows, nx, stride, x_starts, blocks, target)
