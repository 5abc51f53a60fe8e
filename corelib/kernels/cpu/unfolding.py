"""Until no cell's Jacobian is under `safe`, each corner of such a cell becomes the mean of itself and its six
neighbours. Cells are named by their first corner. Only those at a suspect node, and then those round a change, are
visited. They are few, so one thread does it all.
"""

import numpy as np
from numba import float32

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Pointer, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import pointer
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.threads import claimed

Shape = tuple[int, ...]


@inlined
def _beside(shape: Shape, i: int, dx: int, dy: int, dz: int) -> int:
    """Flat indices. Beyond the grid, its faces continue."""
    _, nz, ny, nx = shape
    x, y, z = i % nx + dx, i // nx % ny + dy, i // (nx * ny) + dz
    return (min(max(z, 0), nz - 1) * ny + min(max(y, 0), ny - 1)) * nx + min(max(x, 0), nx - 1)


@inlined
def _cell_jacobian(field: Floats, cell: int, spacing: Pointer, m: Pointer) -> float:
    """In the middle of the cell, where the spline's slopes are steepest. `m` is room for nine values."""
    for k in rolled(0, 9, 1):
        m[k] = float32(k % 4 == 0)
    for corner in rolled(0, 8, 1):
        i = _beside(field.shape, cell, corner & 1, corner >> 1 & 1, corner >> 2)
        for k in range(9):
            slope = float32(0.25 if corner >> k % 3 & 1 else -0.25) / spacing[k % 3]
            m[k] += slope * pointer(field, k // 3 * (field.size // 3))[i]
    return m[0] * (m[4] * m[8] - m[5] * m[7]) - m[1] * (m[3] * m[8] - m[5] * m[6]) + m[2] * (m[3] * m[7] - m[4] * m[6])


@inlined
def _enlist(
    shape: Shape, i: int, first: int, last: int, turn: int, stamps: Pointer, listed: Pointer, count: int
) -> int:
    """The voxels of a cube from `first` to `last` steps away, unless they have been listed in this turn."""
    side = last - first + 1
    for k in rolled(0, side * side * side, 1):
        other = _beside(shape, i, first + k % side, first + k // side % side, first + k // (side * side))
        if stamps[other] != turn:
            stamps[other], listed[count], count = np.int32(turn), np.int32(other), count + 1
    return count


@kernel(STACK, CONSTANTS, NUMBER, NUMBER, NUMBER, OUTPUT, OUTPUT)
def unfold(
    tickets: Tickets, jacobian: Floats, spacing: Floats, suspect: float, safe: float, rounds: float, work: Floats,
    field: Floats,
) -> None:  # fmt: skip
    """`work` has eight channels, of which the first two are 0."""
    size, shape, numbers, m = jacobian.size, field.shape, work.view(np.int32), np.empty(9, np.float32)
    for _ in claimed(tickets, 1, 1):
        cell_stamps, node_stamps, nodes = pointer(numbers, 0), pointer(numbers, size), pointer(numbers, 2 * size)
        cells, following, means = pointer(numbers, 3 * size), pointer(numbers, 4 * size), pointer(work, 5 * size)
        cell_count = 0
        for i in rolled(0, size, 1):
            if pointer(jacobian, i)[0] < suspect:
                cell_count = _enlist(shape, i, -1, 0, -1, cell_stamps, cells, cell_count)
        for turn in rolled(1, int(rounds) + 1, 1):
            node_count = next_count = 0
            for k in rolled(0, cell_count, 1):
                if _cell_jacobian(field, cells[k], pointer(spacing, 0), pointer(m, 0)) < safe:
                    node_count = _enlist(shape, cells[k], 0, 1, turn, node_stamps, nodes, node_count)
                    next_count = _enlist(shape, cells[k], -1, 1, turn, cell_stamps, following, next_count)
            for k in rolled(0, 3 * node_count, 1):
                u, i = pointer(field, k % 3 * size), nodes[k // 3]
                total = u[i]
                for axis in rolled(0, 3, 1):
                    x, y, z = int(axis == 0), int(axis == 1), int(axis == 2)
                    total += u[_beside(shape, i, -x, -y, -z)] + u[_beside(shape, i, x, y, z)]
                means[k] = total / float32(7)
            for k in rolled(0, 3 * node_count, 1):
                pointer(field, k % 3 * size)[nodes[k // 3]] = means[k]
            cells, following, cell_count = following, cells, next_count
