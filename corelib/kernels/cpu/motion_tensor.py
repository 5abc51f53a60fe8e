"""T = w sum_c (g, r)(g, r)^T, pooled along y, with r = warped - fixed, g the mean of both images' gradients
and w = weight / sqrt(1 + |r|^2 / outlier^2). A voxel that touches NaN adds nothing.

Reads 8 bytes per voxel and channel, and writes 36 per pooled voxel.
"""

import numpy as np
from numba import float32, int64, prange, uint64

from corelib.kernels.cpu.compiling import BAND, CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Starts, inlined, kernel
from corelib.kernels.cpu.spans import interleaved, known_span
from corelib.kernels.interface import TENSOR_CHANNELS

# Sums for a run of voxels sit at fixed distances, so the compiler knows that they do not overlap.
_RUN = 272
_PRODUCTS = TENSOR_CHANNELS + 1


@inlined
def _add_products(sums: Floats, i: int, gx: float, gy: float, gz: float, r: float) -> None:
    sums[i] += gx * gx
    sums[i + _RUN] += gy * gy
    sums[i + 2 * _RUN] += gz * gz
    sums[i + 3 * _RUN] += gx * gy
    sums[i + 4 * _RUN] += gx * gz
    sums[i + 5 * _RUN] += gy * gz
    sums[i + 6 * _RUN] += gx * r
    sums[i + 7 * _RUN] += gy * r
    sums[i + 8 * _RUN] += gz * r
    sums[i + 9 * _RUN] += r * r


@inlined
def _add_channel(
    fixed: Floats, warped: Floats, at: tuple[int, ...], first: int, count: int, nx: int, work: Floats, sums: Floats
) -> None:
    """`at` holds the flat index of the row and of its four neighbours; x runs from `first`."""
    row, y0, y1, z0, z1 = at
    start = uint64(first)
    for i in range(count):
        x = start + uint64(i)
        work[i + 1] = fixed[row + x] + warped[row + x]
        work[i + 2 * _RUN] = warped[row + x] - fixed[row + x]
    for i in range(count):
        x = start + uint64(i)
        work[i + 3 * _RUN] = fixed[y1 + x] - fixed[y0 + x] + warped[y1 + x] - warped[y0 + x]
    for i in range(count):
        x = start + uint64(i)
        work[i + 4 * _RUN] = fixed[z1 + x] - fixed[z0 + x] + warped[z1 + x] - warped[z0 + x]
    left, right = row + uint64(max(first - 1, 0)), row + uint64(min(first + count, nx - 1))
    work[0], work[count + 1] = fixed[left] + warped[left], fixed[right] + warped[right]
    for i in range(count):
        _add_products(sums, i, work[i + 2] - work[i], work[i + 3 * _RUN], work[i + 4 * _RUN], work[i + 2 * _RUN])


@inlined
def _product_scales(spacing: Floats, weight: float) -> tuple[float, ...]:
    """What turns sums of raw differences into weighted products of mean gradients per millimetre."""
    x, y, z = float32(0.25) / spacing[0], float32(0.25) / spacing[1], float32(0.25) / spacing[2]
    wx, wy, wz = weight * x, weight * y, weight * z
    return wx * x, wy * y, wz * z, wx * y, wx * z, wy * z, wx, wy, wz


@inlined
def _weigh(
    sums: Floats, count: int, scales: tuple[float, ...], outlier: float, work: Floats, out: Floats, first: int
) -> None:
    per_outlier = float32(1) / (outlier * outlier)
    for i in range(count):
        total = sums[i] + sums[i + _RUN] + sums[i + 2 * _RUN] + sums[i + 9 * _RUN]
        weight = float32(1) / np.sqrt(float32(1) + sums[i + 9 * _RUN] * per_outlier)
        work[i] = weight if total == total else float32(0)
    for product in range(TENSOR_CHANNELS):
        scale, source, target = scales[product], uint64(product * _RUN), uint64(first)
        for i in range(count):
            value = scale * work[i] * sums[source + uint64(i)]
            out[product, target + uint64(i)] = value if work[i] > 0 else float32(0)


@kernel(STACK, STACK, CONSTANTS, NUMBER, NUMBER, *BAND, OUTPUT)
def motion_tensor(
    fixed: Floats, warped: Floats, spacing: Floats, weight: float, outlier: float,
    starts: Starts, weights: Floats, out: Floats,
) -> None:  # fmt: skip
    channels, nz, ny, nx = fixed.shape
    taps = weights.shape[1]
    flat_fixed, flat_warped = fixed.ravel(), warped.ravel()
    for plane in prange(nz):
        z = interleaved(int64(plane), nz)
        scales = _product_scales(spacing, weight)
        ring = np.empty((taps, TENSOR_CHANNELS, nx), np.float32)
        work, sums = np.empty(5 * _RUN, np.float32), np.empty(_PRODUCTS * _RUN, np.float32)
        done, any_known = 0, np.zeros(taps, np.bool_)
        for j in range(len(starts)):
            for y in range(max(done, starts[j]), starts[j] + taps):
                begin, stop = known_span(fixed[0, z, y])
                any_known[y % taps] = begin < stop
                if 0 < stop - begin < nx:
                    cleared = ring[y % taps].ravel()
                    for i in range(len(cleared)):
                        cleared[i] = 0
                for first in range(begin, stop, _RUN):
                    count = min(_RUN, stop - first)
                    for i in range(len(sums)):
                        sums[i] = 0
                    for channel in range(channels):
                        row = ((channel * nz + z) * ny + y) * nx
                        at = (
                            uint64(row),
                            uint64(row - (y > 0) * nx), uint64(row + (y < ny - 1) * nx),
                            uint64(row - (z > 0) * ny * nx), uint64(row + (z < nz - 1) * ny * nx),
                        )  # fmt: skip
                        _add_channel(flat_fixed, flat_warped, at, first, count, nx, work, sums)
                    _weigh(sums, count, scales, outlier, work, ring[y % taps], first)
            done = starts[j] + taps
            for product in range(TENSOR_CHANNELS):
                pooled = out[product, z, j]
                for x in range(nx):
                    pooled[x] = 0
                slot = starts[j] % taps
                for k in range(taps):
                    share = weights[j, k]
                    for x in range(nx if any_known[slot] else 0):
                        pooled[x] += share * ring[uint64(slot), product, x]
                    slot = slot + 1 if slot + 1 < taps else 0
