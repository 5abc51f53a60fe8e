"""J = det(I + (du/d index)(d index/d world)), by central differences, one-sided at the faces.

Moves 16 bytes per voxel.
"""

from numba import float32

from corelib.kernels.cpu.compiling import CONSTANTS, OUTPUT, STACK, Floats, Pointer, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import (
    WIDTH,
    Lanes,
    above,
    chosen,
    counting,
    load,
    load_continued,
    pointer,
    spread,
    store,
)
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.threads import claimed


@inlined
def _gradient(
    row: Pointer, x: int, nx: int, beside: tuple[int, ...], per: tuple[Lanes, ...], m: Pointer
) -> tuple[Lanes, Lanes, Lanes]:
    """Of one component, along the world's axes. `beside` are the offsets of the rows before and after, in y and z."""
    a = per[0] * (load_continued(row, 0, x + 1, nx) - load_continued(row, 0, x - 1, nx))
    b = per[1] * (load(row, beside[1], x, nx) - load(row, beside[0], x, nx))
    c = per[2] * (load(row, beside[3], x, nx) - load(row, beside[2], x, nx))
    return (
        a * spread(m[0]) + b * spread(m[3]) + c * spread(m[6]),
        a * spread(m[1]) + b * spread(m[4]) + c * spread(m[7]),
        a * spread(m[2]) + b * spread(m[5]) + c * spread(m[8]),
    )


@kernel(STACK, CONSTANTS, OUTPUT)
def jacobian(tickets: Tickets, field: Floats, matrix: Floats, out: Floats) -> None:
    (_, nz, ny, nx), m, one, half = field.shape, pointer(matrix, 0), spread(1), spread(0.5)
    size = nz * ny * nx
    for z in claimed(tickets, nz, 1):
        for y in rolled(0, ny, 1):
            row = (z * ny + y) * nx
            beside = (y > 0) * -nx, (y < ny - 1) * nx, (z > 0) * -ny * nx, (z < nz - 1) * ny * nx
            per_y, per_z = float32(0.5 if 0 < y < ny - 1 else 1), float32(0.5 if 0 < z < nz - 1 else 1)
            for x in rolled(0, nx, WIDTH):
                xs = spread(x) + counting()
                per = chosen(above(xs, half) & above(spread(nx - 1), xs), half, one), spread(per_y), spread(per_z)
                a, b, c = _gradient(pointer(field, row), x, nx, beside, per, m)
                d, e, f = _gradient(pointer(field, size + row), x, nx, beside, per, m)
                g, h, i = _gradient(pointer(field, 2 * size + row), x, nx, beside, per, m)
                a, e, i = a + one, e + one, i + one
                store(out, row, x, nx, a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
