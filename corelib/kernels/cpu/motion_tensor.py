"""T = w sum_c (g, r)(g, r)^T, pooled along y, with r = warped - fixed, g the mean of both images' gradients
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
    Starts,
    Tickets,
    inlined,
    kernel,
)
from corelib.kernels.cpu.filtering import blend_rows
from corelib.kernels.cpu.lanes import (
    WIDTH,
    Lanes,
    load_continued,
    load_whole,
    prefetch,
    root,
    spread,
    store,
    store_whole,
    where_known,
)
from corelib.kernels.cpu.spans import known_span
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import TENSOR_CHANNELS


@inlined
def _both(fixed: Floats, warped: Floats, row: int, x: int, nx: int, is_inner: bool) -> tuple[Lanes, Lanes]:
    if is_inner:
        return load_whole(fixed, row + x), load_whole(warped, row + x)
    return load_continued(fixed, row, x, nx), load_continued(warped, row, x, nx)


@inlined
def _difference(before: tuple[Lanes, Lanes], after: tuple[Lanes, Lanes]) -> Lanes:
    return (after[0] - before[0]) + (after[1] - before[1])


@inlined
def _products(fixed: Floats, warped: Floats, z: int, y: int, x: int, is_inner: bool) -> tuple[Lanes, ...]:
    """Of raw differences, summed over the channels. The squared residual comes last."""
    channels, nz, ny, nx = fixed.shape
    xx = yy = zz = xy = xz = yz = xt = yt = zt = tt = spread(0)
    for channel in range(channels):
        row = ((channel * nz + z) * ny + y) * nx
        y0, y1 = row - (y > 0) * nx, row + (y < ny - 1) * nx
        z0, z1 = row - (z > 0) * ny * nx, row + (z < nz - 1) * ny * nx
        for ahead in (y1, z0, z1):
            prefetch(fixed, ahead + x + nx)
            prefetch(warped, ahead + x + nx)
        gx = _difference(_both(fixed, warped, row, x - 1, nx, is_inner), _both(fixed, warped, row, x + 1, nx, is_inner))
        gy = _difference(_both(fixed, warped, y0, x, nx, is_inner), _both(fixed, warped, y1, x, nx, is_inner))
        gz = _difference(_both(fixed, warped, z0, x, nx, is_inner), _both(fixed, warped, z1, x, nx, is_inner))
        here, other = _both(fixed, warped, row, x, nx, is_inner)
        r = other - here
        xx, yy, zz, xy, xz, yz = xx + gx * gx, yy + gy * gy, zz + gz * gz, xy + gx * gy, xz + gx * gz, yz + gy * gz
        xt, yt, zt, tt = xt + gx * r, yt + gy * r, zt + gz * r, tt + r * r
    return xx, yy, zz, xy, xz, yz, xt, yt, zt, tt


@inlined
def _product_scales(spacing: Floats, weight: float) -> tuple[float, ...]:
    """What turns sums of raw differences into weighted products of mean gradients per millimetre."""
    x, y, z = float32(0.25) / spacing[0], float32(0.25) / spacing[1], float32(0.25) / spacing[2]
    wx, wy, wz = weight * x, weight * y, weight * z
    return wx * x, wy * y, wz * z, wx * y, wx * z, wy * z, wx, wy, wz


@inlined
def _fill_row(
    fixed: Floats, warped: Floats, z: int, y: int, scales: tuple[float, ...], outlier: float, out: Floats
) -> None:
    nx, one, per_outlier = fixed.shape[3], spread(1), spread(1 / outlier**2)
    first, stop = known_span(fixed[0, z, y])
    if stop - first < nx:
        for x in range(0, len(out), WIDTH):
            store(out, 0, x, len(out), spread(0))
    for x in range(first, stop, WIDTH):
        # Two copies, of which the first checks no bounds.
        sums = (
            _products(fixed, warped, z, y, x, True) if 0 < x < nx - WIDTH else _products(fixed, warped, z, y, x, False)
        )
        total, weight = sums[0] + sums[1] + sums[2] + sums[9], one / root(one + sums[9] * per_outlier)
        for product in range(TENSOR_CHANNELS):
            store_whole(
                out, product * (nx + WIDTH) + x, where_known(total, spread(scales[product]) * weight * sums[product])
            )


@kernel(STACK, STACK, CONSTANTS, NUMBER, NUMBER, *BAND, OUTPUT)
def motion_tensor(
    tickets: Tickets, fixed: Floats, warped: Floats, spacing: Floats, weight: float, outlier: float,
    starts: Starts, weights: Floats, out: Floats,
) -> None:  # fmt: skip
    _, nz, _, nx = fixed.shape
    taps = weights.shape[1]
    scales, ring = _product_scales(spacing, weight), np.empty((taps, TENSOR_CHANNELS * (nx + WIDTH)), np.float32)
    for z in claimed(tickets, nz, 1):
        done = 0
        for j in range(len(starts)):
            for y in range(max(done, starts[j]), starts[j] + taps):
                _fill_row(fixed, warped, z, y, scales, outlier, ring[y % taps])
            done = starts[j] + taps
            for product in range(TENSOR_CHANNELS):
                blend_rows(ring, starts[j], product * (nx + WIDTH), weights[j], out[product, z, j])
