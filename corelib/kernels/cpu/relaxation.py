"""(T + damping I + sum_n a_n I) u = (T + damping I) u0 - t + sum_n a_n u_n, over the six neighbours n.

a_n is the axis's coupling times the mean stiffness of both nodes, and 0 beyond the grid. A system holds the
inverse of the left side (xx, yy, zz, xy, xz, yz), the constant part of the right side, and a_n towards +x, +y
and +z. Assembling moves 100 bytes per node, and a sweep 84.
"""

import numpy as np
from numba import float32, float64, int64, prange, uint64

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, inlined, kernel

_RUN = 528


@kernel(STACK, STACK, STACK, CONSTANTS, NUMBER, OUTPUT)
def assemble(tensor: Floats, field: Floats, stiffness: Floats, coupling: Floats, damping: float, out: Floats) -> None:
    _, nz, ny, nx = field.shape
    s = stiffness[0]
    for plane in prange(nz):
        z = int64(plane)
        for y in range(ny):
            for x in range(nx):
                here, half = s[z, y, x], float32(0.5)
                ax = half * coupling[0] * (here + s[z, y, x + 1]) if x < nx - 1 else float32(0)
                ay = half * coupling[1] * (here + s[z, y + 1, x]) if y < ny - 1 else float32(0)
                az = half * coupling[2] * (here + s[z + 1, y, x]) if z < nz - 1 else float32(0)
                out[9, z, y, x], out[10, z, y, x], out[11, z, y, x] = ax, ay, az
                total = ax + ay + az
                total += half * coupling[0] * (here + s[z, y, x - 1]) if x > 0 else float32(0)
                total += half * coupling[1] * (here + s[z, y - 1, x]) if y > 0 else float32(0)
                total += half * coupling[2] * (here + s[z - 1, y, x]) if z > 0 else float32(0)

                # Double precision: at low smoothness the matrix is close to rank one.
                xx = float64(tensor[0, z, y, x]) + damping
                yy = float64(tensor[1, z, y, x]) + damping
                zz = float64(tensor[2, z, y, x]) + damping
                xy, xz, yz = (float64(tensor[3, z, y, x]), float64(tensor[4, z, y, x]), float64(tensor[5, z, y, x]))
                u, v, w = field[0, z, y, x], field[1, z, y, x], field[2, z, y, x]
                out[6, z, y, x] = xx * u + xy * v + xz * w - tensor[6, z, y, x]
                out[7, z, y, x] = xy * u + yy * v + yz * w - tensor[7, z, y, x]
                out[8, z, y, x] = xz * u + yz * v + zz * w - tensor[8, z, y, x]
                xx, yy, zz = xx + total, yy + total, zz + total
                minor_xx, minor_xy, minor_xz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - yy * xz
                scale = 1 / (xx * minor_xx + xy * minor_xy + xz * minor_xz)
                out[0, z, y, x] = scale * minor_xx
                out[1, z, y, x] = scale * (xx * zz - xz * xz)
                out[2, z, y, x] = scale * (xx * yy - xy * xy)
                out[3, z, y, x] = scale * minor_xy
                out[4, z, y, x] = scale * minor_xz
                out[5, z, y, x] = scale * (xy * xz - xx * yz)


@inlined
def _add_neighbours(links: Floats, field: Floats, link: int, node: int, count: int, into: int, sums: Floats) -> None:
    """Add a run of links, from `link` on, times the vectors from `node` on, to the sums from `into` on."""
    for i in range(count):
        a, n, k = links[uint64(link + i)], uint64(node + i), into + i
        sums[uint64(k)] += a * field[0, n]
        sums[uint64(k + _RUN)] += a * field[1, n]
        sums[uint64(k + 2 * _RUN)] += a * field[2, n]


@kernel(STACK, STACK, NUMBER, NUMBER, OUTPUT)
def relax(system: Floats, field: Floats, gain: float, momentum: float, previous: Floats) -> None:
    """previous <- field + gain (Jacobi(field) - field) + momentum (field - previous)."""
    _, nz, ny, nx = field.shape
    nodes = nz * ny * nx
    s, u, out = system.reshape(12, nodes), field.reshape(3, nodes), previous.reshape(3, nodes)
    strides = (1, nx, nx * ny)
    # Links across the grid's faces are 0, so runs may pass from one row into the next.
    for run in prange((nodes + _RUN - 1) // _RUN):
        first = int64(run) * _RUN
        count = min(_RUN, nodes - first)
        sums = np.empty(3 * _RUN, np.float32)
        for i in range(count):
            n = uint64(first + i)
            sums[i], sums[i + _RUN], sums[i + 2 * _RUN] = s[6, n], s[7, n], s[8, n]
        for axis in range(3):
            links, stride = s[9 + axis], strides[axis]
            _add_neighbours(links, u, first, first + stride, min(count, nodes - first - stride), 0, sums)
            skipped = max(stride - first, 0)
            behind = first + skipped - stride
            _add_neighbours(links, u, behind, behind, count - skipped, skipped, sums)
        for axis, (a, b, c) in enumerate(((0, 3, 4), (3, 1, 5), (4, 5, 2))):
            by_x, by_y, by_z, now, before = s[a], s[b], s[c], u[axis], out[axis]
            for i in range(count):
                n = uint64(first + i)
                solved = by_x[n] * sums[i] + by_y[n] * sums[i + _RUN] + by_z[n] * sums[i + 2 * _RUN]
                before[n] = now[n] + gain * (solved - now[n]) + momentum * (now[n] - before[n])
