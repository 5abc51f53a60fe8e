"""Until no cell's Jacobian is under `safe`, each corner of such a cell becomes the mean of itself and its six
neighbours. Cells are named by their first corner. Only those at a suspect node, and then those round a change, are
visited. They are few, so one thread does it all.
"""

import numpy as np
from numba import float32, int64, uint32

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Pointer, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import pointer
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.threads import claimed

Triple = tuple[int, int, int]


@inlined
def _place(shape: tuple[int, ...], i: int) -> Triple:
    row = uint32(i) // uint32(shape[3])
    z = uint32(row) // uint32(shape[2])
    return int64(z), int64(row) - int64(z) * shape[2], i - int64(row) * shape[3]


@inlined
def _strides(shape: tuple[int, ...], i: int) -> tuple[Triple, Triple]:
    """To the neighbours before and after a flat index, along x, y and z. Beyond the grid, its faces continue."""
    (_, nz, ny, nx), (z, y, x) = shape, _place(shape, i)
    return (int(x > 0), (y > 0) * nx, (z > 0) * nx * ny), (int(x < nx - 1), (y < ny - 1) * nx, (z < nz - 1) * nx * ny)


@inlined
def _slopes(u: Pointer, after: Triple, spacing: Pointer) -> tuple[float, float, float]:
    """In the middle of the cell, where the spline's are steepest."""
    x, y, z = after
    a, b, c, d, e, f, g, h = u[0], u[x], u[y], u[x + y], u[z], u[x + z], u[y + z], u[x + y + z]
    return (
        ((b - a) + (d - c) + (f - e) + (h - g)) / (float32(4) * spacing[0]),
        ((c - a) + (d - b) + (g - e) + (h - f)) / (float32(4) * spacing[1]),
        ((e - a) + (f - b) + (g - c) + (h - d)) / (float32(4) * spacing[2]),
    )


@inlined
def _cell_jacobian(field: Floats, cell: int, spacing: Pointer) -> float:
    after, size, one = _strides(field.shape, cell)[1], field.size // 3, float32(1)
    a, b, c = _slopes(pointer(field, cell), after, spacing)
    d, e, f = _slopes(pointer(field, size + cell), after, spacing)
    g, h, i = _slopes(pointer(field, 2 * size + cell), after, spacing)
    a, e, i = a + one, e + one, i + one
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


@inlined
def _enlist(
    shape: tuple[int, ...], i: int, back: int, ahead: int, turn: int, stamps: Pointer, listed: Pointer, count: int
) -> int:
    """The voxels from `back` steps before to `ahead` steps after, unless they have been listed in this turn."""
    (_, nz, ny, nx), (z, y, x) = shape, _place(shape, i)
    for k in rolled(max(z - back, 0), min(z + ahead + 1, nz), 1):
        for j in rolled(max(y - back, 0), min(y + ahead + 1, ny), 1):
            row = (k * ny + j) * nx
            for other in rolled(row + max(x - back, 0), row + min(x + ahead + 1, nx), 1):
                if stamps[other] != turn:
                    stamps[other], listed[count], count = np.int32(turn), np.int32(other), count + 1
    return count


@kernel(STACK, CONSTANTS, NUMBER, NUMBER, NUMBER, OUTPUT, OUTPUT)
def unfold(
    tickets: Tickets, jacobian: Floats, spacing: Floats, suspect: float, safe: float, rounds: float, work: Floats,
    field: Floats,
) -> None:  # fmt: skip
    """`work` has eight channels, of which the first two are 0."""
    size, shape, numbers = jacobian.size, field.shape, work.view(np.int32)
    for _ in claimed(tickets, 1, 1):
        cell_stamps, node_stamps, nodes = pointer(numbers, 0), pointer(numbers, size), pointer(numbers, 2 * size)
        cells, following, means = pointer(numbers, 3 * size), pointer(numbers, 4 * size), pointer(work, 5 * size)
        cell_count = 0
        for i in rolled(0, size, 1):
            if pointer(jacobian, i)[0] < suspect:
                cell_count = _enlist(shape, i, 1, 0, -1, cell_stamps, cells, cell_count)
        for turn in rolled(1, int(rounds) + 1, 1):
            node_count = next_count = 0
            for k in rolled(0, cell_count, 1):
                if _cell_jacobian(field, cells[k], pointer(spacing, 0)) < safe:
                    node_count = _enlist(shape, cells[k], 0, 1, turn, node_stamps, nodes, node_count)
                    next_count = _enlist(shape, cells[k], 1, 1, turn, cell_stamps, following, next_count)
            for k in rolled(0, node_count, 1):
                before, after = _strides(shape, nodes[k])
                for c in rolled(0, 3, 1):
                    u = pointer(field, c * size + nodes[k])
                    sides = u[-before[0]] + u[after[0]], u[-before[1]] + u[after[1]], u[-before[2]] + u[after[2]]
                    means[3 * k + c] = (u[0] + sides[0] + sides[1] + sides[2]) / float32(7)
            for k in rolled(0, node_count, 1):
                for c in rolled(0, 3, 1):
                    pointer(field, c * size)[nodes[k]] = means[3 * k + c]
            cells, following, cell_count = following, cells, next_count
