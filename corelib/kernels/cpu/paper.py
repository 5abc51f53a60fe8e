"""u <- mean(u) - g (g . mean(u) + t) / (smoothness^2 + |g|^2), with t = warped - fixed - g . u0.

g is the mean of both images' central differences, and mean(u) is over six neighbours. The constraint holds g
and t divided by the root of the denominator. Building it moves 36 bytes per voxel, and a pass 58.
"""

import numpy as np
from numba import float32

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Tickets, inlined, kernel
from corelib.kernels.cpu.threads import claimed


@kernel(STACK, STACK, STACK, CONSTANTS, NUMBER, OUTPUT)
def brightness_constraint(
    tickets: Tickets, fixed: Floats, warped: Floats, field: Floats, spacing: Floats, smoothness: float, out: Floats
) -> None:
    _, nz, ny, nx = fixed.shape
    f, m = fixed[0], warped[0]
    sx, sy, sz = float32(0.25 / spacing[0]), float32(0.25 / spacing[1]), float32(0.25 / spacing[2])
    for z in claimed(tickets, nz, 1):
        z0, z1 = max(z - 1, 0), min(z + 1, nz - 1)
        for y in range(ny):
            y0, y1 = max(y - 1, 0), min(y + 1, ny - 1)
            for x in range(nx):
                x0, x1 = max(x - 1, 0), min(x + 1, nx - 1)
                gx = sx * ((f[z, y, x1] - f[z, y, x0]) + (m[z, y, x1] - m[z, y, x0]))
                gy = sy * ((f[z, y1, x] - f[z, y0, x]) + (m[z, y1, x] - m[z, y0, x]))
                gz = sz * ((f[z1, y, x] - f[z0, y, x]) + (m[z1, y, x] - m[z0, y, x]))
                t = m[z, y, x] - f[z, y, x] - gx * field[0, z, y, x] - gy * field[1, z, y, x] - gz * field[2, z, y, x]
                denominator = smoothness * smoothness + gx * gx + gy * gy + gz * gz
                if t == t and denominator > float32(1e-12):
                    scale = float32(1) / np.sqrt(denominator)
                    gx, gy, gz, t = scale * gx, scale * gy, scale * gz, scale * t
                else:
                    gx = gy = gz = t = float32(0)
                out[0, z, y, x], out[1, z, y, x], out[2, z, y, x], out[3, z, y, x] = gx, gy, gz, t


@inlined
def _neighbour_mean(u: Floats, c: int, z: int, y: int, weights: Floats, mean: Floats) -> None:
    _, nz, ny, nx = u.shape
    wx, wy, wz = weights[0], weights[1], weights[2]
    y0, y1, z0, z1 = max(y - 1, 0), min(y + 1, ny - 1), max(z - 1, 0), min(z + 1, nz - 1)
    for x in range(nx - 2):
        across = wy * (u[c, z, y0, x + 1] + u[c, z, y1, x + 1]) + wz * (u[c, z0, y, x + 1] + u[c, z1, y, x + 1])
        mean[c, x + 1] = across + wx * (u[c, z, y, x] + u[c, z, y, x + 2])
    for x in (0, nx - 1):
        across = wy * (u[c, z, y0, x] + u[c, z, y1, x]) + wz * (u[c, z0, y, x] + u[c, z1, y, x])
        mean[c, x] = across + wx * (u[c, z, y, max(x - 1, 0)] + u[c, z, y, min(x + 1, nx - 1)])


@kernel(STACK, STACK, STACK, CONSTANTS, NUMBER, NUMBER, NUMBER, OUTPUT)
def jacobi(
    tickets: Tickets, constraint: Floats, field: Floats, first: Floats, weights: Floats,
    constant: float, gain: float, share: float, out: Floats,
) -> None:  # fmt: skip
    """out <- gain * sweep(field) + share * first - out, with t multiplied by `constant`."""
    _, nz, ny, nx = field.shape
    mean, misfit = np.empty((3, nx), np.float32), np.empty(nx, np.float32)
    for z in claimed(tickets, nz, 1):
        for y in range(ny):
            for c in range(3):
                _neighbour_mean(field, c, z, y, weights, mean)
            for x in range(nx):
                slope = constraint[0, z, y, x] * mean[0, x] + constraint[1, z, y, x] * mean[1, x]
                misfit[x] = slope + constraint[2, z, y, x] * mean[2, x] + constant * constraint[3, z, y, x]
            for c in range(3):
                for x in range(nx):
                    out[c, z, y, x] = gain * (mean[c, x] - constraint[c, z, y, x] * misfit[x]) - out[c, z, y, x]
                if share:
                    for x in range(nx):
                        out[c, z, y, x] += share * first[c, z, y, x]
