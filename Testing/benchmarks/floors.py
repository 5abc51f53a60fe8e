"""How far each kernel is from its floor: python -m Testing.benchmarks.floors [--device cuda] [--pair NAME].

The floor is the time that copying would take to move the kernel's arrays once.
"""

import argparse
import time
from collections import Counter
from functools import partial
from unittest import mock

import numba
import numpy as np

import corelib
from corelib.geometry.field import components_of
from corelib.geometry.regridding import bands_between, blurring_bands, coarsened, regridded
from corelib.kernels import Kernels, cpu_kernels, select_kernels
from corelib.kernels.bands import pooling_band, spline_band
from corelib.memory import reuse_freed_memory
from Testing.benchmarks import pairs
from Testing.benchmarks.tables import print_header, print_row

_READ_AND_WRITTEN = ("jacobi", "rescale")
_BYTES_PER_SWEEP = 84
_COPIED_VALUES = 2**26


def seconds_of(kernels, action):
    """Until the device has finished."""
    wait = kernels.xp.cuda.runtime.deviceSynchronize if kernels.device == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    action()
    wait()
    return time.perf_counter() - began


@numba.njit(parallel=True)
def _copy_on_all_threads(target, source):
    for i in numba.prange(len(source)):
        target[i] = source[i]


def copy_bytes_per_second(kernels):
    """Read plus written, between arrays that fit no cache."""
    source, target = kernels.xp.ones(_COPIED_VALUES, np.float32), kernels.empty(_COPIED_VALUES)
    copy = kernels.xp.copyto if kernels.device == "cuda" else _copy_on_all_threads
    return 2 * source.nbytes / min(seconds_of(kernels, lambda: copy(target, source)) for _ in range(7))


def least_bytes(kernels, name, arguments):
    """Each array once, or twice if it is updated. What is marked to be skipped does not count."""
    stacks = [own for own in arguments if getattr(own, "ndim", 0) == 4]
    if name == "relax":
        _, steps, first, stop, field, _ = arguments
        return _BYTES_PER_SWEEP * len(steps) // 2 * (stop - first) * field[0, 0].size
    if name == "unfold":
        return stacks[0].nbytes
    marks = stacks.pop(2) if name == "warp" else stacks[1] if name == "motion_tensor" else ()
    share = kernels.xp.isfinite(marks[0]).mean().item() if len(marks) else 1
    read = {id(own): own.nbytes for own in stacks[:-1]}
    return round(share * (sum(read.values()) + stacks[-1].nbytes * (1 + (name in _READ_AND_WRITTEN))))


def traffic(kernels, action):
    """By kernel: the calls, seconds and bytes that `action` takes."""
    calls, seconds, moved, run = Counter(), Counter(), Counter(), type(kernels).run

    def timed(self, name, *arguments):
        if self.device != kernels.device:
            return run(self, name, *arguments)
        calls[name] += 1
        moved[name] += least_bytes(kernels, name, arguments)
        seconds[name] += seconds_of(kernels, lambda: run(self, name, *arguments))

    # One kernel at a time, so that each has all threads.
    with mock.patch.multiple(type(kernels), run=timed, meanwhile=Kernels.meanwhile):
        action()
    return calls, seconds, moved


def print_floors(pair, device, preset="default"):
    kernels = select_kernels(device)

    def register():
        corelib.register(pair.fixed, pair.moving, preset=preset, device=device)

    runs, bandwidth = [traffic(kernels, register) for _ in range(5)], copy_bytes_per_second(kernels)
    solve = min(seconds_of(kernels, register) for _ in range(5))
    print(f"\n{kernels.description}; copying moves {bandwidth / 1e9:.1f} GB/s; the solve takes {solve:.2f} s\n")
    print_header(("Kernel", "Calls", "Time (ms)", "% of the solve", "Moved (MB)", "Time / floor"))
    calls, seconds, moved = min(runs, key=lambda run: run[1].total())
    for name, own in seconds.most_common():
        figures = (
            f"{1000 * own:.1f}",
            f"{100 * own / solve:.0f}",
            f"{moved[name] / 1e6:.0f}",
            f"{own * bandwidth / moved[name]:.1f}",
        )
        print_row((f"`{name}`", calls[name], *figures))


def print_bounds(pair):
    """A kernel that is as slow on a few slices, which stay in the cache, is not bound by memory."""
    kernels, grid = cpu_kernels(), pair.fixed.grid
    field, middle = components_of(corelib.register(pair.fixed, pair.moving, device="cpu").field), grid.shape[0] // 2
    times = []
    for part in (slice(None), slice(middle, middle + 6)):
        fixed, moving = (kernels.copy_of(own.array[None, part]) for own in (pair.fixed, pair.moving))
        slab = corelib.Grid(shape=fixed.shape[1:], spacing_mm=grid.spacing_mm)
        nodes = coarsened(slab, (5.6, 5.6, 0))
        vectors, up = (
            regridded(kernels, kernels.copy_of(field[:, part]), slab, nodes),
            bands_between(nodes, slab, spline_band),
        )
        patch = blurring_bands(slab, coarsened(slab, (2.8, 2.8, 0)), (1.4, 1.4, 0))
        pooling, to_voxels = bands_between(slab, nodes, pooling_band), np.diag(1 / grid.spacing_mm)
        distances = kernels.empty(12, len(fixed[0]), patch[1].size, patch[0].size)
        actions = {
            "warp": partial(
                kernels.warp, moving, slab.shape, np.eye(4), field=vectors, bands=up, vector_to_image=to_voxels
            ),
            "motion_tensor": partial(kernels.motion_tensor, fixed, moving, slab.spacing_mm, pooling, 1, 1),
            "patch_distances": partial(
                kernels.run, "patch_distances", fixed, np.float32([4, 4, 2]), *patch[:2], distances
            ),
        }
        times.append(
            {name: min(seconds_of(kernels, own) for _ in range(15)) / fixed.size for name, own in actions.items()}
        )
    print()
    print_header(("Kernel", "Nanoseconds for a voxel", "On six slices"))
    for name in times[0]:
        print_row((f"`{name}`", *(f"{1e9 * own[name]:.2f}" for own in times)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--pair", choices=pairs.NAMES, default="breathing-pair")
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()
    # As in the command. Otherwise the kernels' times would include the system's clearing of new pages.
    reuse_freed_memory(0)
    print_floors(chosen := pairs.load(options.pair), options.device, options.preset)
    if options.device == "cpu":
        print_bounds(chosen)
