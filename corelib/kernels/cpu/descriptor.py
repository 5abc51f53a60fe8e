"""Self-similarity: D = patch mean of (I(x + a) - I(x + b))^2 for the 12 perpendicular pairs of a and b,
then 1 / (1 + (D - min D) / (mean D - min D + floor^2)).

The first kernel reads 4 bytes per voxel and writes 48 per pooled voxel; the second moves 96 per pooled voxel.
"""

import numpy as np
from numba import float32, int64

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
from corelib.kernels.cpu.filtering import band_blocks, blend_rows, filter_four_rows
from corelib.kernels.cpu.lanes import WIDTH, load, load_continued, store
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import DESCRIPTOR_CHANNELS


@inlined
def _squared_differences(image: Floats, z: int, y: int, reach: Floats, out: Floats) -> None:
    _, nz, ny, nx = image.shape
    dx, dy, dz = int64(reach[0]), int64(reach[1]), int64(reach[2])
    for x in range(0, nx, WIDTH):
        neighbours = (
            load_continued(image, (z * ny + y) * nx, x - dx, nx),
            load_continued(image, (z * ny + y) * nx, x + dx, nx),
            load(image, (z * ny + max(y - dy, 0)) * nx, x, nx),
            load(image, (z * ny + min(y + dy, ny - 1)) * nx, x, nx),
            load(image, (max(z - dz, 0) * ny + y) * nx, x, nx),
            load(image, (min(z + dz, nz - 1) * ny + y) * nx, x, nx),
        )
        channel = 0
        for a in range(4):
            for b in range(a // 2 * 2 + 2, 6):
                difference = neighbours[a] - neighbours[b]
                store(out, channel * nx, x, nx, difference * difference)
                channel += 1


@kernel(STACK, CONSTANTS, *BAND, *BAND, OUTPUT)
def patch_distances(
    tickets: Tickets,
    image: Floats,
    reach: Floats,
    x_starts: Starts,
    x_weights: Floats,
    y_starts: Starts,
    y_weights: Floats,
    out: Floats,
) -> None:
    nz, nx, taps = image.shape[1], image.shape[3], y_weights.shape[1]
    pooled_width, blocks = out.shape[3], band_blocks(x_starts, x_weights)
    ring = np.empty((taps, DESCRIPTOR_CHANNELS * nx), np.float32)
    blended = np.empty((DESCRIPTOR_CHANNELS, nx), np.float32)
    pooled = np.empty((DESCRIPTOR_CHANNELS, pooled_width), np.float32)
    for z in claimed(tickets, nz, 1):
        done = 0
        for j in range(len(y_starts)):
            for y in range(max(done, y_starts[j]), y_starts[j] + taps):
                _squared_differences(image, z, y, reach, ring[y % taps])
            done = y_starts[j] + taps
            blend_rows(ring, y_starts[j], 0, y_weights[j], blended.ravel())
            for c in range(0, DESCRIPTOR_CHANNELS, 4):
                filter_four_rows(blended, x_starts, blocks, pooled, (c, c + 1, c + 2, c + 3))
            for c in range(DESCRIPTOR_CHANNELS):
                row = out[c, z, j]
                for x in range(pooled_width):
                    row[x] = pooled[c, x]


@kernel(NUMBER, OUTPUT)
def normalise_distances(tickets: Tickets, floor_squared: float, distances: Floats) -> None:
    _, nz, ny, nx = distances.shape
    planes = distances.reshape(DESCRIPTOR_CHANNELS, nz, ny * nx)
    least, scale = np.empty(ny * nx, np.float32), np.empty(ny * nx, np.float32)
    for z in claimed(tickets, nz, 1):
        for i in range(ny * nx):
            least[i] = scale[i] = planes[0, z, i]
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
