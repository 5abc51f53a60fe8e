"""Self-similarity: D = patch mean of (I(x + a) - I(x + b))^2 for the 12 perpendicular pairs of a and b,
then 1 / (1 + (D - min D) / (mean D - min D + floor^2)).

The first kernel reads 4 bytes per voxel and writes 48 per pooled voxel; the second moves 96 per pooled voxel.
"""

import numpy as np
from numba import float32, int64, prange

from corelib.kernels.cpu.compiling import BAND, CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Starts, inlined, kernel
from corelib.kernels.cpu.filtering import blend_rows, filter_four_rows
from corelib.kernels.interface import DESCRIPTOR_CHANNELS


@inlined
def _squared_differences(image: Floats, z: int, y: int, reach: Floats, neighbours: Floats, out: Floats) -> None:
    nz, ny, nx = image.shape
    dx, dy, dz = min(int64(reach[0]), nx), int64(reach[1]), int64(reach[2])
    row, left, right = image[z, y], neighbours[0], neighbours[1]
    shifted_left, shifted_row = left[dx:], row[dx:]
    for x in range(nx - dx):
        shifted_left[x] = row[x]
        right[x] = shifted_row[x]
    for x in range(dx):
        left[x] = row[0]
        right[nx - 1 - x] = row[nx - 1]
    others = (
        image[z, max(y - dy, 0)], image[z, min(y + dy, ny - 1)],
        image[max(z - dz, 0), y], image[min(z + dz, nz - 1), y],
    )  # fmt: skip
    for side in range(4):
        other = others[side]
        for x in range(nx):
            neighbours[2 + side, x] = other[x]
    channel = 0
    for a in range(4):
        for b in range(a // 2 * 2 + 2, 6):
            squares = out[channel * nx :]
            for x in range(nx):
                difference = neighbours[a, x] - neighbours[b, x]
                squares[x] = difference * difference
            channel += 1


@kernel(STACK, CONSTANTS, *BAND, *BAND, OUTPUT)
def patch_distances(
    image: Floats, reach: Floats, x_starts: Starts, x_weights: Floats, y_starts: Starts, y_weights: Floats, out: Floats
) -> None:
    nz, nx, taps = image.shape[1], image.shape[3], y_weights.shape[1]
    pooled_width = out.shape[3]
    for z in prange(nz):
        neighbours = np.empty((6, nx), np.float32)
        ring = np.empty((taps, DESCRIPTOR_CHANNELS * nx), np.float32)
        blended = np.empty((DESCRIPTOR_CHANNELS, nx), np.float32)
        pooled = np.empty((DESCRIPTOR_CHANNELS, pooled_width), np.float32)
        done = 0
        for j in range(len(y_starts)):
            for y in range(max(done, y_starts[j]), y_starts[j] + taps):
                _squared_differences(image[0], int64(z), y, reach, neighbours, ring[y % taps])
            done = y_starts[j] + taps
            blend_rows(ring, y_starts[j], y_weights[j], blended.ravel())
            for c in range(0, DESCRIPTOR_CHANNELS, 4):
                filter_four_rows(blended, x_starts, x_weights, pooled, (c, c + 1, c + 2, c + 3))
            for c in range(DESCRIPTOR_CHANNELS):
                row = out[c, z, j]
                for x in range(pooled_width):
                    row[x] = pooled[c, x]


@kernel(NUMBER, OUTPUT)
def normalise_distances(floor_squared: float, distances: Floats) -> None:
    _, nz, ny, nx = distances.shape
    planes = distances.reshape(DESCRIPTOR_CHANNELS, nz, ny * nx)
    for z in prange(nz):
        least, scale = planes[0, z].copy(), planes[0, z].copy()
        for channel in range(1, DESCRIPTOR_CHANNELS):
            plane = planes[channel, z]
            for i in range(ny * nx):
                least[i] = plane[i] if plane[i] < least[i] else least[i]
                scale[i] += plane[i]
        for i in range(ny * nx):
            scale[i] = scale[i] * float32(1 / DESCRIPTOR_CHANNELS) - least[i] + floor_squared
        for channel in range(DESCRIPTOR_CHANNELS):
            plane = planes[channel, z]
            for i in range(ny * nx):
                plane[i] = scale[i] / (scale[i] + plane[i] - least[i])
