"""Where a field takes its points from, by Newton's method on the trilinear field. It has no CUDA twin.

Beyond its grid, the field continues from the nearest face with the slope of the initial matrix.
"""

import math

import numpy as np

from corelib.kernels.cpu.compiling import CONSTANTS, NUMBER, OUTPUT, STACK, Floats, Tickets, inlined, kernel
from corelib.kernels.cpu.threads import claimed

Triple = tuple[float, float, float]
_MOST_STEPS = 40
_MOST_STARTS, _STARTS_FOR_BETTER = 300, 7
# Where several points map to one, tissue beats the field's continuation, and that the inside of a sliding surface.
_BEYOND, _STEEP, _MISSED = 1.0, 2.0, 4.0
# No tissue is strained so much.
_STEEP_SLOPE = 3.0


@inlined
def _cell(index: float, count: int) -> tuple[int, int, float, float]:
    """The two neighbours, the second's weight, and how far the index lies beyond the grid."""
    clamped = min(max(index, 0.0), count - 1.0)
    low = min(int(clamped), max(count - 2, 0))
    return low, min(low + 1, count - 1), clamped - low, index - clamped


@inlined
def _mapped(field: Floats, axes: Floats, i: float, j: float, k: float, out: np.ndarray) -> None:
    """Row c of `out` gets coordinate c's slopes along x, y and z, and then its value."""
    _, nz, ny, nx = field.shape
    (x0, x1, fx, ex), (y0, y1, fy, ey), (z0, z1, fz, ez) = _cell(i, nx), _cell(j, ny), _cell(k, nz)
    for c in range(3):
        a00, a01, a10, a11 = field[c, z0, y0, x0], field[c, z0, y1, x0], field[c, z1, y0, x0], field[c, z1, y1, x0]
        d00, d01 = field[c, z0, y0, x1] - a00, field[c, z0, y1, x1] - a01
        d10, d11 = field[c, z1, y0, x1] - a10, field[c, z1, y1, x1] - a11
        v00, v01, v10, v11 = a00 + fx * d00, a01 + fx * d01, a10 + fx * d10, a11 + fx * d11
        near, far = v00 + fy * (v01 - v00), v10 + fy * (v11 - v10)
        along_x = (1 - fz) * (d00 + fy * (d01 - d00)) + fz * (d10 + fy * (d11 - d10))
        along_y = (1 - fz) * (v01 - v00) + fz * (v11 - v10)
        inner, outer = 3 * c, 9 + 3 * c
        out[c, 0] = axes[outer] if ex != 0 else axes[inner] + along_x
        out[c, 1] = axes[outer + 1] if ey != 0 else axes[inner + 1] + along_y
        out[c, 2] = axes[outer + 2] if ez != 0 else axes[inner + 2] + far - near
        inside = axes[inner] * (i - ex) + axes[inner + 1] * (j - ey) + axes[inner + 2] * (k - ez)
        out[c, 3] = inside + near + fz * (far - near) + axes[outer] * ex + axes[outer + 1] * ey + axes[outer + 2] * ez


@inlined
def _solved(m: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """By Cramer's rule. The last is the determinant."""
    a, b, c, d, e, f, g, h, i = m[0, 0], m[0, 1], m[0, 2], m[1, 0], m[1, 1], m[1, 2], m[2, 0], m[2, 1], m[2, 2]
    determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    return (
        (x * (e * i - f * h) - b * (y * i - f * z) + c * (y * h - e * z)) / determinant,
        (a * (y * i - f * z) - x * (d * i - f * g) + c * (d * z - y * g)) / determinant,
        (a * (e * z - y * h) - b * (d * z - y * g) + x * (d * h - e * g)) / determinant,
        determinant,
    )


@inlined
def _search(
    field: Floats, axes: Floats, target: Triple, start: Triple, tolerance: float, work: np.ndarray, outer: np.ndarray
) -> tuple[float, float, float, float]:
    """The index, and by how much it misses. A step that misses by more than the last is halved."""
    (i, j, k), best, di, dj, dk = start, math.inf, 0.0, 0.0, 0.0
    for _ in range(_MOST_STEPS):
        _mapped(field, axes, i + di, j + dj, k + dk, work)
        x, y, z = target[0] - work[0, 3], target[1] - work[1, 3], target[2] - work[2, 3]
        miss = math.sqrt(x * x + y * y + z * z)
        if miss >= best:
            di, dj, dk = di / 2, dj / 2, dk / 2
            continue
        i, j, k, best = i + di, j + dj, k + dk, miss
        if miss <= tolerance:
            break
        di, dj, dk, determinant = _solved(work, x, y, z)
        plain_i, plain_j, plain_k, usual = _solved(outer, x, y, z)
        if not abs(determinant / usual) > 0.01:
            di, dj, dk = plain_i, plain_j, plain_k
    return i, j, k, best


@inlined
def _is_steep(slopes: np.ndarray, outer: np.ndarray) -> bool:
    steep = False
    for axis in range(3):
        strain, length = 0.0, 0.0
        for c in range(3):
            strain, length = strain + (slopes[c, axis] - outer[c, axis]) ** 2, length + outer[c, axis] ** 2
        steep |= strain > _STEEP_SLOPE**2 * length
    return steep


@inlined
def _is_beyond(field: Floats, index: Triple) -> bool:
    _, nz, ny, nx = field.shape
    return not (-0.5 <= index[0] <= nx - 0.5 and -0.5 <= index[1] <= ny - 0.5 and -0.5 <= index[2] <= nz - 0.5)


@inlined
def _restart(number: int, i: float, j: float, k: float) -> Triple:
    """First on each side of a sheet; then scattered, near and far in turn, by a sequence that never repeats."""
    if number < 6:
        leap, axis = 3.0 * (1 - 2 * (number % 2)), number // 2
        return i + leap * (axis == 0), j + leap * (axis == 1), k + leap * (axis == 2)
    span = 3.0 * 2 ** (number % 5)
    return (
        i + span * (number * 0.8191725 % 1 - 0.5),
        j + span * (number * 0.6710436 % 1 - 0.5),
        k + span * (number * 0.5497005 % 1 - 0.5),
    )


@kernel(STACK, CONSTANTS, STACK, NUMBER, OUTPUT)
def invert(tickets: Tickets, field: Floats, axes: Floats, targets: Floats, tolerance: float, out: Floats) -> None:
    """`axes` is the grid's 3 x 3 matrix, then that under the initial matrix. `targets` are from the grid's origin.

    `out` gets the x, y and z index, and the distance by which it misses its target.
    """
    _, nz, ny, nx = targets.shape
    work, outer = np.empty((3, 4)), np.empty((3, 4))
    for entry in range(9):
        outer[entry // 3, entry % 3] = axes[9 + entry]
    for row in claimed(tickets, nz * ny, 1):
        z, y = row // ny, row % ny
        i, j, k = field.shape[3] / 2, field.shape[2] / 2, field.shape[1] / 2
        for x in range(nx):
            target = float(targets[0, z, y, x]), float(targets[1, z, y, x]), float(targets[2, z, y, x])
            plain = _solved(outer, target[0], target[1], target[2])[:3]
            best, least_doubt, start = math.inf, math.inf, (i, j, k)
            # From the neighbour's answer; and where a fold or a sliding surface traps that, from round about.
            for attempt in range(_MOST_STARTS):
                found_i, found_j, found_k, miss = _search(field, axes, target, start, tolerance, work, outer)
                doubt = _MISSED + miss
                if miss <= tolerance:
                    doubt = _STEEP * _is_steep(work, outer) + _BEYOND * _is_beyond(field, (found_i, found_j, found_k))
                if doubt < least_doubt:
                    i, j, k, best, least_doubt = found_i, found_j, found_k, miss, doubt
                if least_doubt == 0 or (least_doubt == _BEYOND and (attempt > 0 or _is_beyond(field, plain))):
                    break
                if least_doubt < _MISSED and attempt >= _STARTS_FOR_BETTER:
                    break
                start = plain if attempt == 0 else _restart(attempt - 1, i, j, k)
            out[0, z, y, x], out[1, z, y, x], out[2, z, y, x], out[3, z, y, x] = i, j, k, best
