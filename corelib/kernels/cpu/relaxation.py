"""(T + damping I + sum_n a_n I) u = (T + damping I) u0 - t + sum_n a_n u_n, over the six neighbours n.

a_n is the axis's coupling times the mean stiffness of both nodes, and 0 beyond the grid. A system holds the
inverse of the left side (xx, yy, zz, xy, xz, yz), the constant part of the right side, and a_n towards +x, +y
and +z. Assembling moves 100 bytes per node, and a sweep 84.
"""

from numba import float32, float64

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import WIDTH, Lanes, load, spread, store
from corelib.kernels.cpu.threads import claimed

_RUN = 512 * WIDTH


@kernel(STACK, STACK, STACK, CONSTANTS, NUMBER, OUTPUT)
def assemble(
    tickets: Tickets, tensor: Floats, field: Floats, stiffness: Floats, coupling: Floats, damping: float, out: Floats
) -> None:
    _, nz, ny, nx = field.shape
    s = stiffness[0]
    for z in claimed(tickets, nz, 1):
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
def _right_side(system: Floats, field: Floats, component: int, n: int, nodes: int) -> Lanes:
    """Links across the grid's faces are 0, so a register may pass from one row into the next."""
    _, _, ny, nx = field.shape
    total, offset = load(system, (6 + component) * nodes, n, nodes), component * nodes
    for axis, stride in enumerate((1, nx, nx * ny)):
        links = (9 + axis) * nodes
        total += load(system, links, n, nodes) * load(field, offset, n + stride, nodes)
        total += load(system, links, n - stride, nodes) * load(field, offset, n - stride, nodes)
    return total


@inlined
def _sweep(
    system: Floats, field: Floats, gain: float, momentum: float, previous: Floats, first: int, stop: int
) -> None:
    nodes = field.size // 3
    for n in range(first, stop, WIDTH):
        x, y = _right_side(system, field, 0, n, nodes), _right_side(system, field, 1, n, nodes)
        z = _right_side(system, field, 2, n, nodes)
        for component, (a, b, c) in enumerate(((0, 3, 4), (3, 1, 5), (4, 5, 2))):
            solved = load(system, a * nodes, n, nodes) * x + load(system, b * nodes, n, nodes) * y
            solved += load(system, c * nodes, n, nodes) * z
            offset = component * nodes
            now, before = load(field, offset, n, nodes), load(previous, offset, n, nodes)
            store(previous, offset, n, nodes, now + spread(gain) * (solved - now) + spread(momentum) * (now - before))


@kernel(STACK, STACK, NUMBER, NUMBER, OUTPUT)
def relax(tickets: Tickets, system: Floats, field: Floats, gain: float, momentum: float, previous: Floats) -> None:
    """previous <- field + gain (Jacobi(field) - field) + momentum (field - previous)."""
    nodes = field.size // 3
    for first in claimed(tickets, nodes, _RUN):
        _sweep(system, field, gain, momentum, previous, first, min(first + _RUN, nodes))
