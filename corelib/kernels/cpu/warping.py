"""out(x) = image(A x + B u(x)), trilinear.

Moves 8 bytes per voxel and channel, and 12 for each stored vector of the field.
"""

import numpy as np
from numba import float32, int32, int64, njit, prange, uint32, uint64

from corelib.kernels.cpu.compiling import BAND, CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Starts, inlined, kernel
from corelib.kernels.cpu.spans import interleaved, known_span


@inlined
def _locate(
    vectors: Floats, row: Floats, first: int, y: int, z: int, size: int, stride: int, margin: float,
    fractions: Floats, cells: Starts, beyond: Starts,
) -> None:  # fmt: skip
    """Find the cell and the place within it along one axis of the image, for a row of points."""
    per_x, start = row[0], row[1] * float32(y) + row[2] * float32(z) + row[3]
    per_u, per_v, per_w = row[4], row[5], row[6]
    last, last_cell, step = float32(size - 1), float32(max(size - 2, 0)), int32(stride)
    for x in range(len(cells)):
        position = start + per_x * float32(int32(first + x))
        position += per_u * vectors[0, x] + per_v * vectors[1, x] + per_w * vectors[2, x]
        # Written so that NaN lands on 0 and can never index outside the image.
        clamped = position if position > 0 else float32(0)
        clamped = clamped if clamped < last else last
        cell = int32(clamped if clamped < last_cell else last_cell)
        fractions[x] = clamped - float32(cell)
        cells[x] += cell * step
        beyond[x] |= abs(position - clamped) > margin


@njit(forceinline=True, fastmath={"contract"})
def _between(a: float, b: float, t: float) -> float:
    """Exact at both ends, unlike a + t (b - a), so the compiler may not reorder it."""
    return t * b + (a - t * a)


@inlined
def _interpolate(voxels: Floats, cells: Starts, fractions: Floats, steps: tuple[int, ...], out: Floats) -> None:
    dx, dy, dz = steps
    for x in range(len(out)):
        i = uint64(uint32(cells[x]))
        j, k, m = i + dy, i + dz, i + dy + dz
        tx, ty = fractions[0, x], fractions[1, x]
        near = _between(_between(voxels[i], voxels[i + dx], tx), _between(voxels[j], voxels[j + dx], tx), ty)
        far = _between(_between(voxels[k], voxels[k + dx], tx), _between(voxels[m], voxels[m + dx], tx), ty)
        out[x] = _between(near, far, fractions[2, x])


@kernel(STACK, STACK, *BAND, CONSTANTS, NUMBER, NUMBER, STACK, OUTPUT)
def warp(
    image: Floats, field: Floats, starts: Starts, weights: Floats, matrix: Floats,
    margin: float, outside: float, marks: Floats, out: Floats,
) -> None:  # fmt: skip
    """Each row of `matrix` holds four values of A and three of B. `marks` counts only if it has the shape of `out`."""
    channels, depth, height, width = image.shape
    _, nz, ny, nx = out.shape
    voxels = image.reshape(channels, depth * height * width)
    marked = marks.shape[1] == nz and marks.shape[2] == ny and marks.shape[3] == nx
    sizes, strides = (width, height, depth), (1, width, width * height)
    for task in prange(nz):
        z = interleaved(int64(task), nz)
        steps = (uint64(width > 1), uint64((height > 1) * width), uint64((depth > 1) * width * height))
        vectors, fractions = np.empty((3, nx), np.float32), np.empty((3, nx), np.float32)
        row_of_cells, beyond = np.empty(nx, np.int32), np.empty(nx, np.int32)
        for y in range(ny):
            first, stop = known_span(marks[0, z, y]) if marked else (0, nx)
            count = stop - first
            cells = row_of_cells[:count]
            for axis in range(3):
                blended = vectors[axis]
                for x in range(count):
                    blended[x] = 0
                for k in range(weights.shape[1]):
                    weight, stored = weights[z, k], field[axis, starts[z] + k, y, first:stop]
                    for x in range(count):
                        blended[x] += weight * stored[x]
            for x in range(count):
                cells[x] = beyond[x] = 0
            for axis in range(3):
                row = matrix[7 * axis :]
                _locate(vectors, row, first, y, z, sizes[axis], strides[axis], margin, fractions[axis], cells, beyond)
            for channel in range(channels):
                whole = out[channel, z, y]
                if count < nx:
                    for x in range(nx):
                        whole[x] = outside
                values = whole[first:stop]
                _interpolate(voxels[channel], cells, fractions, steps, values)
                for x in range(count):
                    values[x] = outside if beyond[x] else values[x]
