"""The inner loops of aligning images of any contrast. They have no CUDA twins.

`match_patches` sums -log(1 - r^2) over patches, where r is a patch's correlation with the image: twice their mutual
information, were they Gaussian. It reads 36 bytes per sample. `vote` moves 8 bytes for each pair of parallel edges.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from corelib.kernels.cpu.compiling import NUMBER, OUTPUT, STACK, Floats, Starts, Tickets, inlined, kernel
from corelib.kernels.cpu.lanes import (
    WIDTH,
    Lanes,
    floor,
    least,
    load_whole,
    most,
    root,
    spread,
    store_whole,
    where_known,
)
from corelib.kernels.cpu.threads import claimed

_TABLE = types.Array(types.float32, 2, "C", readonly=True)
_GROUPS = types.Array(types.float32, 3, "C", readonly=True)
_LIST = types.Array(types.int32, 1, "C", readonly=True)
_PAIRS = types.Array(types.int32, 3, "C")


@intrinsic
def _gather(_: Any, image: Any, x: Any, y: Any, z: Any, offset: Any) -> Any:
    """The values at a flat offset from voxels whose indices are whole numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, values = context.make_array(image)(context, builder, arguments[0]), arguments[1].type
        narrow, wide, bits = (ir.VectorType(ir.IntType(size), WIDTH) for size in (32, 64, 1))

        def everywhere(number: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(None), builder.trunc(number, kind.element), narrow.element(0))
            return builder.shuffle_vector(first, first, narrow(None))

        index = builder.fptosi(arguments[3], narrow)
        for place, side in zip(arguments[2:0:-1], cgutils.unpack_tuple(builder, array.shape)[2:], strict=True):
            index = builder.add(builder.mul(index, everywhere(side, narrow)), builder.fptosi(place, narrow))
        start = everywhere(builder.ptrtoint(builder.gep(array.data, [arguments[4]]), wide.element), wide)
        addresses = builder.add(start, builder.mul(builder.sext(index, wide), wide([4] * WIDTH)))
        pointers = builder.inttoptr(addresses, ir.VectorType(array.data.type, WIDTH))
        given = pointers, narrow.element(4), bits([1] * WIDTH), values(None)
        kind = ir.FunctionType(values, [argument.type for argument in given])
        name = f"llvm.masked.gather.v{WIDTH}f32.v{WIDTH}p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)

    return x(image, x, y, z, types.int64), generate


@inlined
def _cell(index: Lanes, count: int) -> tuple[Lanes, Lanes, Lanes]:
    """The first neighbour, the second's weight, and how far the index lies beyond the centres of the voxels."""
    clamped = least(most(index, spread(0)), spread(count - 1))
    low = least(floor(clamped), spread(max(count - 2, 0)))
    return low, clamped - low, most(index - clamped, clamped - index)


@inlined
def _sample(image: Floats, i: Lanes, j: Lanes, k: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The trilinear value, which is NaN beyond the image, and its slopes along x, y and z."""
    _, nz, ny, nx = image.shape
    (x, fx, ex), (y, fy, ey), (z, fz, ez) = _cell(i, nx), _cell(j, ny), _cell(k, nz)
    dx, dy, dz = int(nx > 1), (ny > 1) * nx, (nz > 1) * nx * ny
    a00, a01 = _gather(image, x, y, z, 0), _gather(image, x, y, z, dy)
    a10, a11 = _gather(image, x, y, z, dz), _gather(image, x, y, z, dz + dy)
    d00, d01 = _gather(image, x, y, z, dx) - a00, _gather(image, x, y, z, dy + dx) - a01
    d10, d11 = _gather(image, x, y, z, dz + dx) - a10, _gather(image, x, y, z, dz + dy + dx) - a11
    v00, v01, v10, v11 = a00 + fx * d00, a01 + fx * d01, a10 + fx * d10, a11 + fx * d11
    near, far = v00 + fy * (v01 - v00), v10 + fy * (v11 - v10)
    near_x, far_x = d00 + fy * (d01 - d00), d10 + fy * (d11 - d10)
    value = near + fz * (far - near) + spread(0) * root(spread(0.5) - most(most(ex, ey), ez))
    return value, near_x + fz * (far_x - near_x), v01 - v00 + fz * (v11 - v10 - v01 + v00), far - near


@inlined
def _mapped(matrix: Floats, axis: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    row = matrix[4 * axis :]
    return spread(row[0]) * x + spread(row[1]) * y + spread(row[2]) * z + spread(row[3])


@inlined
def _add(sums: Floats, row: int, values: Lanes) -> None:
    store_whole(sums, row * WIDTH, load_whole(sums, row * WIDTH) + values)


@kernel(STACK, _TABLE, _GROUPS, _TABLE, _GROUPS, NUMBER, NUMBER, OUTPUT)
def match_patches(
    tickets: Tickets,
    image: Floats,
    matrices: Floats,
    centres: Floats,
    offsets: Floats,
    patches: Floats,
    noise: float,
    trust: float,
    out: Floats,
) -> None:
    """Each of the flat 3 x 4 `matrices` takes homogeneous `centres` plus `offsets` to indices of the image.

    The last axis of `centres` and `patches` is a register's worth of patches. `noise` is added to each variance, and
    r^2 is multiplied by `trust`. `out[matrix, block of patches]` gains, by the matrix's 12 entries, half the
    Gauss-Newton Hessian in 12 rows, half the gradient in the next, and then the sum and the number of patches.
    In the derivatives, a patch moves as its centre does.
    """
    size, blocks, zero, one = len(offsets), out.shape[1], spread(0), spread(1)
    sums, local = np.empty((13 * 12, WIDTH), np.float32), np.empty((14, WIDTH), np.float32)
    for job in claimed(tickets, len(matrices) * blocks, 1):
        matrix, block = matrices[job // blocks], job % blocks
        total = out[job // blocks, block]
        for row in range(len(sums)):
            store_whole(sums, row * WIDTH, zero)
        for group in range(block * len(centres) // blocks, (block + 1) * len(centres) // blocks):
            centre, patch = centres[group], patches[group]
            cx, cy, cz = load_whole(centre, 0), load_whole(centre, WIDTH), load_whole(centre, 2 * WIDTH)
            # Sums and products of the patch t, the image's values v and its slopes x, y and z.
            n = st = sv = sx = sy = sz = tt = tv = vv = tx = ty = tz = vx = vy = vz = xx = xy = xz = yy = yz = zz = zero
            for s in range(size):
                x, y, z = cx + spread(offsets[s, 0]), cy + spread(offsets[s, 1]), cz + spread(offsets[s, 2])
                i, j, k = _mapped(matrix, 0, x, y, z), _mapped(matrix, 1, x, y, z), _mapped(matrix, 2, x, y, z)
                (v, x, y, z), t = _sample(image, i, j, k), load_whole(patch, s * WIDTH)
                both = v + t
                t, v = where_known(both, t), where_known(both, v)
                x, y, z = where_known(both, x), where_known(both, y), where_known(both, z)
                n, st, sv, sx, sy, sz = n + where_known(both, one), st + t, sv + v, sx + x, sy + y, sz + z
                tt, tv, vv = tt + t * t, tv + t * v, vv + v * v
                tx, ty, tz, vx, vy, vz = tx + t * x, ty + t * y, tz + t * z, vx + v * x, vy + v * y, vz + v * z
                xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
            # A patch fades out before it has so few samples that they correlate by chance.
            share, n = most(n * spread(1.5 / size) - spread(0.5), zero), most(n, one)
            mt, mv, mx, my, mz = st / n, sv / n, sx / n, sy / n, sz / n
            tt, vv = most(tt - mt * st, zero) + n * spread(noise), most(vv - mv * sv, zero) + n * spread(noise)
            tv, vx, vy, vz = tv - mt * sv, vx - mv * sx, vy - mv * sy, vz - mv * sz
            gain = tv / vv
            unexplained = one - spread(trust) * least(gain * tv / tt, one)
            weight = share * spread(trust) * gain / (unexplained * tt)
            xx, xy, xz = xx - mx * sx - vx * vx / vv, xy - mx * sy - vx * vy / vv, xz - mx * sz - vx * vz / vv
            yy, yz, zz = yy - my * sy - vy * vy / vv, yz - my * sz - vy * vz / vv, zz - mz * sz - vz * vz / vv
            tx, ty, tz = tx - mt * sx - gain * vx, ty - mt * sy - gain * vy, tz - mt * sz - gain * vz
            terms = xx, xy, xz, xy, yy, yz, xz, yz, zz, tx, ty, tz, share, unexplained
            for row in range(len(terms)):
                store_whole(local, row * WIDTH, terms[row])
            for row in range(12):
                lever = weight * load_whole(centre, row % 4 * WIDTH)
                _add(sums, 144 + row, lever * load_whole(local, (9 + row // 4) * WIDTH))
                for column in range(12):
                    curvature = load_whole(local, (row // 4 * 3 + column // 4) * WIDTH)
                    _add(sums, 12 * row + column, lever * gain * curvature * load_whole(centre, column % 4 * WIDTH))
            for lane in range(WIDTH):
                total[13, 0] -= local[12, lane] * math.log(local[13, lane])
                total[13, 1] += local[12, lane]
        for lane in range(WIDTH):
            for row in range(len(sums)):
                total[row // 12, row % 12] += sums[row, lane]


@kernel(_PAIRS, _LIST, _LIST, _LIST, _LIST, _PAIRS)
def vote(
    tickets: Tickets, voters: Starts, starts: Starts, places: Starts, weights: Starts, parts: Starts, out: Starts
) -> None:
    """`voters[rotation]` are edges, as a flat offset and a direction's number. `places`, from `starts[direction]` on,
    are the other image's edges of that direction. Each pair adds `weights[direction]` to the shift between them.

    `out[rotation, part]` gets the most votes among the flat shifts from `parts[part]` to the next, and that shift.
    """
    counts = np.zeros(parts[-1], np.uint16)
    for rotation in claimed(tickets, len(voters), 1):
        for voter in range(voters.shape[1]):
            offset, direction = voters[rotation, voter, 0], voters[rotation, voter, 1]
            weight = weights[direction]
            for entry in range(np.uint64(starts[direction]), np.uint64(starts[direction + 1])):
                counts[np.uint64(places[entry] - offset)] += weight
        for part in range(len(parts) - 1):
            # With the count above the shift in one number, the loop has no branch and is vectorised.
            best = np.int64(0)
            for shift in range(np.uint64(parts[part]), np.uint64(parts[part + 1])):
                best = max(best, np.int64(counts[shift]) << 32 | np.int64(shift))
                counts[shift] = 0
            out[rotation, part, 0], out[rotation, part, 1] = best >> 32, best & 0xFFFFFFFF
