"""(T + damping I + sum_n a_n I) u = (T + damping I) u0 - t + sum_n a_n u_n, over the six neighbours n.

a_n is the axis's coupling times the mean stiffness of both nodes, and 0 beyond the grid. A system holds the
inverse of the left side (xx, yy, zz, xy, xz, yz), the constant part of the right side, and a_n towards +x, +y
and +z. Assembling moves 100 bytes per node, and a sweep 84.
"""

from numba import float32

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import (
    WIDTH,
    Lanes,
    above,
    chosen,
    counting,
    load,
    load_whole,
    narrowed,
    pointer,
    spread,
    store,
    widened,
)
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.threads import claimed

_RUN = 512 * WIDTH


@inlined
def _assemble_nodes(tensor: Floats, field: Floats, damping: float, links: Lanes, row: int, x: int, out: Floats) -> None:
    """In double precision: at low smoothness the matrix is close to rank one. `links` is the sum of a_n."""
    nodes, nx = field.size // 3, field.shape[3]

    def read(stack: Floats, channel: int) -> Lanes:
        return widened(load(stack, channel * nodes + row, x, nx))

    held, total = widened(spread(damping)), widened(links)
    xx, yy, zz = read(tensor, 0) + held, read(tensor, 1) + held, read(tensor, 2) + held
    xy, xz, yz = read(tensor, 3), read(tensor, 4), read(tensor, 5)
    u, v, w = read(field, 0), read(field, 1), read(field, 2)
    right = xx * u + xy * v + xz * w, xy * u + yy * v + yz * w, xz * u + yz * v + zz * w
    for c in range(3):
        store(out, (6 + c) * nodes + row, x, nx, narrowed(right[c] - read(tensor, 6 + c)))
    xx, yy, zz = xx + total, yy + total, zz + total
    minors = (
        yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy,
        xz * yz - xy * zz, xy * yz - yy * xz, xy * xz - xx * yz,
    )  # fmt: skip
    scale = widened(spread(1)) / (xx * minors[0] + xy * minors[3] + xz * minors[4])
    for c in range(6):
        store(out, c * nodes + row, x, nx, narrowed(scale * minors[c]))


@kernel(STACK, STACK, STACK, CONSTANTS, NUMBER, OUTPUT)
def assemble(
    tickets: Tickets, tensor: Floats, field: Floats, stiffness: Floats, coupling: Floats, damping: float, out: Floats
) -> None:
    (_, nz, ny, nx), nodes, zero = field.shape, field.size // 3, spread(0)
    sides, strides = (nx, ny, nz), (1, nx, nx * ny)
    for z in claimed(tickets, nz, 1):
        for y in rolled(0, ny, 1):
            row = (z * ny + y) * nx
            for x in rolled(0, nx, WIDTH):
                places, here = (spread(x) + counting(), spread(y), spread(z)), load(stiffness, 0, row + x, nodes)
                total = zero
                for axis in range(3):
                    half = spread(float32(0.5) * pointer(coupling, axis)[0])
                    ahead = half * (here + load(stiffness, 0, row + x + strides[axis], nodes))
                    behind = half * (here + load(stiffness, 0, row + x - strides[axis], nodes))
                    ahead = chosen(above(spread(sides[axis] - 1), places[axis]), ahead, zero)
                    store(out, (9 + axis) * nodes + row, x, nx, ahead)
                    total += ahead + chosen(above(places[axis], zero), behind, zero)
                _assemble_nodes(tensor, field, damping, total, row, x, out)


@inlined
def _read(stack: Floats, channel: int, n: int, nodes: int, is_inner: bool) -> Lanes:
    return load_whole(stack, channel * nodes + n) if is_inner else load(stack, channel * nodes, n, nodes)


@inlined
def _update(
    system: Floats, field: Floats, gain: float, momentum: float, previous: Floats, n: int, end: int, inner: bool
) -> None:
    """Links across the grid's faces are 0, so a register may pass from one row into the next."""
    _, nz, ny, nx = field.shape
    nodes, strides = nz * ny * nx, (1, nx, nx * ny)
    x, y, z = _read(system, 6, n, nodes, inner), _read(system, 7, n, nodes, inner), _read(system, 8, n, nodes, inner)
    for side in range(6):
        other = n + strides[side // 2] * (1 - side % 2 * 2)
        link = _read(system, 9 + side // 2, other if side % 2 else n, nodes, inner)
        x, y = x + link * _read(field, 0, other, nodes, inner), y + link * _read(field, 1, other, nodes, inner)
        z += link * _read(field, 2, other, nodes, inner)
    for c in range(3):
        of_x, of_y, of_z = ((0, 3, 4), (3, 1, 5), (4, 5, 2))[c]
        solved = _read(system, of_x, n, nodes, inner) * x + _read(system, of_y, n, nodes, inner) * y
        solved += _read(system, of_z, n, nodes, inner) * z
        now, before = _read(field, c, n, nodes, inner), _read(previous, c, n, nodes, inner)
        store(previous, c * nodes, n, end, now + spread(gain) * (solved - now) + spread(momentum) * (now - before))


@kernel(STACK, CONSTANTS, NUMBER, NUMBER, OUTPUT, OUTPUT)
def relax(
    tickets: Tickets,
    system: Floats,
    steps: Floats,
    first_plane: float,
    stop_plane: float,
    field: Floats,
    previous: Floats,
) -> None:
    """previous <- field + gain (Jacobi(field) - field) + momentum (field - previous), and the two change places.

    `steps` has the gain and momentum of each sweep. Several sweeps are one thread's work.
    """
    nodes, plane = field.size // 3, field.shape[2] * field.shape[3]
    run, begin, end = _RUN if len(steps) == 2 else nodes, int(first_plane) * plane, int(stop_plane) * plane
    for done in claimed(tickets, end - begin, run):
        now, before, first = field, previous, begin + done
        for sweep in rolled(0, len(steps), 2):
            gain, momentum = pointer(steps, sweep)[0], pointer(steps, sweep)[1]
            for n in rolled(first, min(first + run, end), WIDTH):
                # Two copies, of which the first checks no bounds.
                if plane <= n <= nodes - plane - WIDTH:
                    _update(system, now, gain, momentum, before, n, end, True)
                else:
                    _update(system, now, gain, momentum, before, n, end, False)
            now, before = before, now
