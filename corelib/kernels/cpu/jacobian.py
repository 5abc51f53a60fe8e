"""J = det(I + (du/d index)(d index/d world)), by central differences, one-sided at the faces.

Moves 16 bytes per voxel.
"""

import numpy as np
from numba import float32

from corelib.kernels.cpu.compiling import CONSTANTS, OUTPUT, STACK, Floats, Tickets, inlined, kernel
from corelib.kernels.cpu.threads import claimed


@inlined
def difference_rows(plane: Floats, z: int, y: int, out: Floats) -> None:
    """The slopes of a (z, y, x) array per voxel along x, y and z, for one row. Zero along a single voxel."""
    nz, ny, nx = plane.shape
    y0, y1, z0, z1 = max(y - 1, 0), min(y + 1, ny - 1), max(z - 1, 0), min(z + 1, nz - 1)
    per_y, per_z = float32(1 / max(y1 - y0, 1)), float32(1 / max(z1 - z0, 1))
    row, before, after, below, above = plane[z, y], plane[z, y0], plane[z, y1], plane[z0, y], plane[z1, y]
    for x in range(nx - 2):
        out[0, x + 1] = float32(0.5) * (row[x + 2] - row[x])
    out[0, 0] = row[min(1, nx - 1)] - row[0]
    out[0, nx - 1] = row[nx - 1] - row[max(nx - 2, 0)]
    for x in range(nx):
        out[1, x] = per_y * (after[x] - before[x])
    for x in range(nx):
        out[2, x] = per_z * (above[x] - below[x])


@inlined
def _row_of_gradient(slopes: Floats, x: int, m: tuple[float, ...]) -> tuple[float, float, float]:
    a, b, c = slopes[0, x], slopes[1, x], slopes[2, x]
    return a * m[0] + b * m[3] + c * m[6], a * m[1] + b * m[4] + c * m[7], a * m[2] + b * m[5] + c * m[8]


@kernel(STACK, CONSTANTS, OUTPUT)
def jacobian(tickets: Tickets, field: Floats, matrix: Floats, out: Floats) -> None:
    _, nz, ny, nx = field.shape
    m = (matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5], matrix[6], matrix[7], matrix[8])
    slopes = np.empty((3, 3, nx), np.float32)
    du, dv, dw, one = slopes[0], slopes[1], slopes[2], float32(1)
    for z in claimed(tickets, nz, 1):
        for y in range(ny):
            for channel in range(3):
                difference_rows(field[channel], z, y, slopes[channel])
            row = out[0, z, y]
            for x in range(nx):
                a, b, c = _row_of_gradient(du, x, m)
                d, e, f = _row_of_gradient(dv, x, m)
                g, h, i = _row_of_gradient(dw, x, m)
                a, e, i = a + one, e + one, i + one
                row[x] = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
