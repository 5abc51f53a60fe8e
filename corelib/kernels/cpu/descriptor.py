"""Self-similarity: D = patch mean of (I(x + a) - I(x + b))^2 for the 12 perpendicular pairs of a and b,
then 1 / (1 + (D - min D) / (mean D - min D + floor^2)).

The first kernel takes the mean along x and y: it reads 4 bytes per voxel and writes 48 per pooled voxel. The second
takes it along z, and moves 96 per pooled voxel.
"""

from numba import int64

from corelib.kernels.cpu.compiling import (
    BAND,
    CONSTANTS,
    NUMBER,
    OUTPUT,
    STACK,
    Floats,
    Pointer,
    Starts,
    Tickets,
    inlined,
    kernel,
)
from corelib.kernels.cpu.lanes import (
    WIDTH,
    least,
    load,
    load_continued,
    load_whole,
    pointer,
    prefetch,
    spread,
    store,
    store_whole,
)
from corelib.kernels.cpu.loops import rolled
from corelib.kernels.cpu.rows import band_blocks, blend_rows, filter_rows, padded, scratch
from corelib.kernels.cpu.threads import claimed
from corelib.kernels.interface import DESCRIPTOR_CHANNELS

# As many as `filter_rows` takes at once.
_ROWS = 4


@inlined
def _copy_neighbours(image: Floats, reach: Floats, z: int, y: int, out: Pointer) -> None:
    """The six of each voxel in a row, side by side for each register."""
    _, nz, ny, nx = image.shape
    dx, dy, dz, row = int64(reach[0]), int64(reach[1]), int64(reach[2]), (z * ny + y) * nx
    others = (
        row - min(dy, y) * nx,
        row + min(dy, ny - 1 - y) * nx,
        row - min(dz, z) * ny * nx,
        row + min(dz, nz - 1 - z) * ny * nx,
    )
    for x in rolled(0, nx, WIDTH):
        store_whole(out, 6 * x, load_continued(image, row, x - dx, nx))
        store_whole(out, 6 * x + WIDTH, load_continued(image, row, x + dx, nx))
        for side in range(4):
            prefetch(image, others[side] + x + 2 * nx)
            store_whole(out, 6 * x + (2 + side) * WIDTH, load(image, others[side], x, nx))


@inlined
def _pool_row(ring: Floats, nx: int, first: int, shares: Pointer, taps: int, out: Pointer) -> None:
    """Along y. Differences are quicker to take again for each pooled row than to store."""
    room = padded(6 * (nx + WIDTH))
    begin, end = first % taps * room, taps * room
    for x in rolled(0, nx, WIDTH):
        ac = ad = ae = af = bc = bd = be = bf = ce = cf = de = df = spread(0)
        row = begin
        for k in rolled(0, taps, 1):
            at, share = pointer(ring, row + 6 * x), spread(shares[k])
            a, b, c = load_whole(at, 0), load_whole(at, WIDTH), load_whole(at, 2 * WIDTH)
            d, e, f = load_whole(at, 3 * WIDTH), load_whole(at, 4 * WIDTH), load_whole(at, 5 * WIDTH)
            ac, ad = ac + share * (a - c) * (a - c), ad + share * (a - d) * (a - d)
            ae, af = ae + share * (a - e) * (a - e), af + share * (a - f) * (a - f)
            bc, bd = bc + share * (b - c) * (b - c), bd + share * (b - d) * (b - d)
            be, bf = be + share * (b - e) * (b - e), bf + share * (b - f) * (b - f)
            ce, cf = ce + share * (c - e) * (c - e), cf + share * (c - f) * (c - f)
            de, df = de + share * (d - e) * (d - e), df + share * (d - f) * (d - f)
            row = row + room if row + room < end else 0
        sums = ac, ad, ae, af, bc, bd, be, bf, ce, cf, de, df
        for channel in range(DESCRIPTOR_CHANNELS):
            store_whole(out, channel * padded(nx) + x, sums[channel])


@kernel(STACK, CONSTANTS, *BAND, *BAND, OUTPUT)
def patch_distances(
    tickets: Tickets, image: Floats, reach: Floats, x_starts: Starts, x_weights: Floats, y_starts: Starts,
    y_weights: Floats, out: Floats,
) -> None:  # fmt: skip
    (_, nz, rows, columns), nx, taps = out.shape, image.shape[3], y_weights.shape[1]
    room, stride = padded(6 * (nx + WIDTH)), DESCRIPTOR_CHANNELS * padded(nx)
    blocks, ring, pooled = band_blocks(x_starts, x_weights), scratch(taps * room), scratch(_ROWS * stride)
    for z in claimed(tickets, nz, 1):
        done = 0
        for first in rolled(0, rows, _ROWS):
            count = min(_ROWS, rows - first)
            for j in rolled(first, first + count, 1):
                for y in rolled(max(done, y_starts[j]), y_starts[j] + taps, 1):
                    _copy_neighbours(image, reach, z, y, pointer(ring, y % taps * room))
                done = y_starts[j] + taps
                _pool_row(
                    ring, nx, y_starts[j], pointer(y_weights, j * taps), taps, pointer(pooled, (j - first) * stride)
                )
            for c in rolled(0, DESCRIPTOR_CHANNELS, 1):
                target = pointer(out, ((c * nz + z) * rows + first) * columns)
                filter_rows(pointer(pooled, c * padded(nx)), count, nx, stride, x_starts, blocks, target)


@kernel(STACK, *BAND, NUMBER, OUTPUT)
def normalise_distances(
    tickets: Tickets, distances: Floats, starts: Starts, weights: Floats, floor_squared: float, out: Floats
) -> None:
    (_, nz, ny, nx), depth = out.shape, distances.shape[1]
    size, room = ny * nx, (ny * nx // WIDTH + 1) * WIDTH
    planes, lowest, scales = scratch(DESCRIPTOR_CHANNELS * room), scratch(room), scratch(room)
    for z in claimed(tickets, nz, 1):
        for c in rolled(0, DESCRIPTOR_CHANNELS, 1):
            blend_rows(pointer(distances, c * depth * size), size, starts, weights, z, pointer(planes, c * room))
        for i in rolled(0, size, WIDTH):
            low = total = load_whole(planes, i)
            for c in range(1, DESCRIPTOR_CHANNELS):
                low, total = least(load_whole(planes, c * room + i), low), total + load_whole(planes, c * room + i)
            store_whole(lowest, i, low)
            store_whole(scales, i, total * spread(1 / DESCRIPTOR_CHANNELS) - low + spread(floor_squared))
        for c in rolled(0, DESCRIPTOR_CHANNELS, 1):
            for i in rolled(0, size, WIDTH):
                scale, excess = load_whole(scales, i), load_whole(planes, c * room + i) - load_whole(lowest, i)
                store(out, (c * nz + z) * size, i, size, scale / (scale + excess))
