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
)
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.rows import band_blocks, filter_rows, padded, scratch
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import TENSOR_CHANNELS


@inlined
def _both(fixed: Pointer, warped: Pointer, i: int, size: int, is_safe: bool) -> Lanes:
    return (
        load_whole(fixed, i) + load_whole(warped, i) if is_safe else load(fixed, 0, i, size) + load(warped, 0, i, size)
    )


@inlined
def _add_row(
    fixed: Floats, warped: Floats, z: int, y: int, per_mm: tuple[float, ...], outlier: float,
    first_share: float, second_share: float, pooled: Pointer, is_safe: bool,
) -> None:  # fmt: skip
    """To two consecutive pooled rows. With `is_safe`, a register may reach into the rows before and after."""
    channels, nz, ny, nx = fixed.shape
    size, row, room, one, zero = nz * ny * nx, (z * ny + y) * nx, padded(nx), spread(1), spread(0)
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
        bits, weight = known(xx + yy + zz + tt), one / root(one + tt * spread(1 / outlier**2))
        sums, first, second = (
            (xx, yy, zz, xy, xz, yz, xt, yt, zt),
            weight * spread(first_share),
            weight * spread(second_share),
        )
        for p in range(TENSOR_CHANNELS):
            at, later = p * room + x, (TENSOR_CHANNELS + p) * room + x
            store_whole(pooled, at, chosen(bits, load_whole(pooled, at) + first * sums[p], load_whole(pooled, at)))
            store_whole(
                pooled, later, chosen(bits, load_whole(pooled, later) + second * sums[p], load_whole(pooled, later))
            )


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
    pooled, firsts = scratch((rows + 1) * stride), scratch(ny).view(np.int32)
    for y in rolled(0, ny, 1):
        firsts[y] = 0
    for j in rolled(1, rows + 1, 1):
        for k in rolled(0, y_weights.shape[1], 1):
            if y_weights[rows - j, k]:
                firsts[y_starts[rows - j] + k] = rows - j
    for z in claimed(tickets, nz, 1):
        for i in rolled(0, (rows + 1) * stride, WIDTH):
            store_whole(pooled, i, spread(0))
        for y in rolled(0, ny, 1):
            j = firsts[y]
            first, second = weight * _share(y_starts, y_weights, j, y), weight * _share(y_starts, y_weights, j + 1, y)
            # Two copies, of which the first checks no bounds.
            if z * ny + y > 0 and (min(z + 1, nz - 1) * ny + y + 2) * nx + WIDTH <= nz * ny * nx:
                _add_row(fixed, warped, z, y, per_mm, outlier, first, second, pointer(pooled, j * stride), True)
            else:
                _add_row(fixed, warped, z, y, per_mm, outlier, first, second, pointer(pooled, j * stride), False)
        for p in rolled(0, TENSOR_CHANNELS, 1):
            target = pointer(out, (p * nz + z) * rows * columns)
            filter_rows(pointer(pooled, p * padded(nx)), rows, nx, stride, x_starts, blocks, target)
