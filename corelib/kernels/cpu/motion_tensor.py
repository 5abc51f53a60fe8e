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
    store,
    store_whole,
    where_known,
)
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.rows import band_blocks, padded, scratch
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import TENSOR_CHANNELS

Products = tuple[Lanes, ...]

# As many products as AVX2 has registers to pool at once.
_AT_ONCE = 5
_ROWS_AHEAD = 5


@inlined
def _read(channel: Pointer, i: int, size: int, is_safe: bool) -> Lanes:
    return load_whole(channel, i) if is_safe else load(channel, 0, i, size)


@inlined
def _both(fixed: Pointer, warped: Pointer, i: int, size: int, is_safe: bool) -> Lanes:
    return _read(fixed, i, size, is_safe) + _read(warped, i, size, is_safe)


@inlined
def _products(fixed: Floats, warped: Floats, z: int, y: int, x: int, is_safe: bool) -> tuple[Products, Lanes]:
    """With the slopes as plain differences; and the squared residual."""
    channels, nz, ny, nx = fixed.shape
    size, i, first_lane, last_lane = nz * ny * nx, (z * ny + y) * nx + x, int(x == 0), 1 << min(nx - 1 - x, WIDTH)
    y0, y1, z0, z1 = (y > 0) * nx, (y < ny - 1) * nx, (z > 0) * ny * nx, (z < nz - 1) * ny * nx
    xx = yy = zz = xy = xz = yz = xt = yt = zt = tt = spread(0)
    for channel in rolled(0, channels, 1):
        f, w = pointer(fixed, channel * size), pointer(warped, channel * size)
        for ahead in (i + _ROWS_AHEAD * nx, i + z1 + _ROWS_AHEAD * nx):
            prefetch(f, ahead)
            prefetch(w, ahead)
        a, b = _read(f, i, size, is_safe), _read(w, i, size, is_safe)
        before = chosen(first_lane, a + b, _both(f, w, i - 1, size, is_safe))
        gx, r = chosen(last_lane, a + b, _both(f, w, i + 1, size, is_safe)) - before, b - a
        gy = _both(f, w, i + y1, size, is_safe) - _both(f, w, i - y0, size, is_safe)
        gz = _both(f, w, i + z1, size, is_safe) - _both(f, w, i - z0, size, is_safe)
        xx, yy, zz, xy, xz, yz = xx + gx * gx, yy + gy * gy, zz + gz * gz, xy + gx * gy, xz + gx * gz, yz + gy * gz
        xt, yt, zt, tt = xt + gx * r, yt + gy * r, zt + gz * r, tt + r * r
    return (xx, yy, zz, xy, xz, yz, xt, yt, zt), tt


@inlined
def _added(s: Products, share: Lanes, p: Products, test: Lanes) -> Products:
    """s + share p, where `test` is not NaN."""
    return (
        s[0] + share * where_known(test, p[0]), s[1] + share * where_known(test, p[1]),
        s[2] + share * where_known(test, p[2]), s[3] + share * where_known(test, p[3]),
        s[4] + share * where_known(test, p[4]), s[5] + share * where_known(test, p[5]),
        s[6] + share * where_known(test, p[6]), s[7] + share * where_known(test, p[7]),
        s[8] + share * where_known(test, p[8]),
    )  # fmt: skip


@inlined
def _pool_along_y(
    fixed: Floats, warped: Floats, z: int, first: int, stop: int, outlier: float, shares: Floats, pooled: Floats,
    carried: Floats, is_safe: bool,
) -> bool:  # fmt: skip
    """Whether these rows have data. They complete one pooled row, and begin the next, which is `carried`.

    With `is_safe`, a register may reach into other rows.
    """
    (_, _, ny, nx), has_data = fixed.shape, False
    zero, one, per_outlier, room = spread(0), spread(1), spread(1 / outlier**2), padded(nx)
    for x in rolled(0, nx, WIDTH):
        own = later = zero, zero, zero, zero, zero, zero, zero, zero, zero
        for y in rolled(first, stop, 1):
            if known(_read(pointer(warped, (z * ny + y) * nx), x, nx, is_safe)):
                products, squared = _products(fixed, warped, z, y, x, is_safe)
                total, two, has_data = products[0] + products[1] + products[2] + squared, pointer(shares, 2 * y), True
                weight = where_known(total, one / root(one + squared * per_outlier))
                own = _added(own, weight * spread(two[0]), products, total)
                later = _added(later, weight * spread(two[1]), products, total)
        for p in range(TENSOR_CHANNELS):
            store_whole(pooled, p * room + x, load_whole(carried, p * room + x) + own[p])
            store_whole(carried, p * room + x, later[p])
    return has_data


@inlined
def _pool_along_x(
    row: Pointer, nx: int, has_data: bool, starts: Starts, blocks: Floats, scales: Pointer, out: Pointer, apart: int
) -> None:
    """So many products of one row, while it is in the nearest cache."""
    size, room = len(starts), padded(nx)
    reach = len(blocks) // ((size + WIDTH - 1) // WIDTH * WIDTH)
    for j in rolled(0, size, WIDTH):
        a = b = c = d = e = spread(0)
        first = pointer(starts, j)[0]
        for k in rolled(0, min(reach, nx - first) if has_data else 0, 1):
            at, weight = pointer(row, first + k), load_whole(blocks, j * reach + k * WIDTH)
            a, b, c = a + weight * spread(at[0]), b + weight * spread(at[room]), c + weight * spread(at[2 * room])
            d, e = d + weight * spread(at[3 * room]), e + weight * spread(at[4 * room])
        for p in range(_AT_ONCE):
            prefetch(out, p * apart + j + 2 * size)
            store(out, p * apart, j, size, spread(scales[p]) * (a, b, c, d, e)[p])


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
    room, apart, blocks = padded(nx), nz * rows * columns, band_blocks(x_starts, x_weights)
    pooled, carried, scales = scratch(TENSOR_CHANNELS * room), scratch(TENSOR_CHANNELS * room), scratch(TENSOR_CHANNELS)
    gx, gy, gz = float32(0.25) / spacing[0], float32(0.25) / spacing[1], float32(0.25) / spacing[2]
    for p in rolled(0, TENSOR_CHANNELS, 1):
        scales[p] = weight * (gx * gx, gy * gy, gz * gz, gx * gy, gx * gz, gy * gz, gx, gy, gz)[p]
    # For each row: the first pooled row that it adds to, and its shares in that and in the next.
    firsts, shares = scratch(ny + 1).view(np.int32), scratch(2 * ny)
    for y in rolled(0, ny + 1, 1):
        firsts[y] = 0 if y < ny else rows
    for j in rolled(1, rows + 1, 1):
        for k in rolled(0, y_weights.shape[1], 1):
            if y_weights[rows - j, k]:
                firsts[y_starts[rows - j] + k] = rows - j
    for i in rolled(0, 2 * ny, 1):
        shares[i] = _share(y_starts, y_weights, firsts[i // 2] + i % 2, i // 2)
    for z in claimed(tickets, nz, 1):
        for i in rolled(0, TENSOR_CHANNELS * room, WIDTH):
            store_whole(carried, i, spread(0))
        stop, has_data = 0, False
        for j in rolled(0, rows, 1):
            first, had_data = stop, has_data
            while firsts[stop] <= j:
                stop += 1
            # Two copies, of which the first checks no bounds.
            if z * ny + first > 0 and (min(z + 1, nz - 1) * ny + stop + 1) * nx + WIDTH <= nz * ny * nx:
                has_data = _pool_along_y(fixed, warped, z, first, stop, outlier, shares, pooled, carried, True)
            else:
                has_data = _pool_along_y(fixed, warped, z, first, stop, outlier, shares, pooled, carried, False)
            # The middle product is pooled twice.
            for p in rolled(0, _AT_ONCE, TENSOR_CHANNELS - _AT_ONCE):
                row, target = pointer(pooled, p * room), pointer(out, p * apart + (z * rows + j) * columns)
                _pool_along_x(row, nx, has_data or had_data, x_starts, blocks, pointer(scales, p), target, apart)
