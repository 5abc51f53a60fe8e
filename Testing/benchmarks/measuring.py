"""One method on one pair, in a process of its own, so that its peak memory is its own."""

import multiprocessing
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from corelib.quality.landmark_error import landmark_errors
from corelib.quality.overlap import dice_by_label, resampled_labels
from Testing.benchmarks import methods
from Testing.scenes import awkward_grid, swirl, textured

# A method is repeated until it has had this long, so that quick ones are not judged by one run.
_PATIENCE_SECONDS = 12


@dataclass(frozen=True)
class Measurement:
    """A pair has either errors at its landmarks, or the mean Dice of its labels."""

    errors_mm: np.ndarray | None
    dice: float | None
    folded_in_lungs: int | None
    folded: int
    seconds: float
    runs: int
    bytes_per_voxel: float


def mean_dice(fixed, moving, through):
    found = dice_by_label(
        fixed.array, resampled_labels(moving, fixed.grid, through), np.unique(fixed.array)[1:].tolist()
    )
    return statistics.mean(found.values())


def measure(name, pair, device, repeats):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, name, pair, device, repeats).result()


def _measure(name, pair, device, repeats):
    run, small = methods.method(name, device, pair.kind), (textured(awkward_grid(), swirl), textured(awkward_grid()))
    # A small pair first loads the libraries and kernels, which are part of the interpreter's own memory.
    methods.ready_peer(name, pair.kind, *small) if name in methods.PEERS else run(*small)
    images = pair.fixed.array.nbytes + pair.moving.array.nbytes
    with _peak_growth() as growth:
        make_field, seconds = run(pair.fixed, pair.moving)
    field, times = make_field(), [seconds]
    while len(times) < repeats and sum(times) < _PATIENCE_SECONDS:
        times.append(run(pair.fixed, pair.moving)[1])
    folded = field.jacobian().array <= 0
    return Measurement(
        errors_mm=pair.landmarks and landmark_errors(field, pair.landmarks).after_mm,
        dice=mean_dice(*pair.labels, field) if pair.labels else None,
        folded_in_lungs=pair.lungs and int(folded[pair.lungs.array > 0].sum()),
        folded=int(folded.sum()),
        seconds=statistics.median(times),
        runs=len(times),
        bytes_per_voxel=(growth[0] + images) / pair.fixed.array.size,
    )


@contextmanager
def _peak_growth():
    """A list that afterwards holds how far the resident memory rose. Exact on Linux; sampled elsewhere."""
    process, growth, done = psutil.Process(), [0], threading.Event()
    before = process.memory_info().rss
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")
        yield growth
        status = Path("/proc/self/status").read_text()
        growth[0] = 1024 * int(status.partition("VmHWM:")[2].split()[0]) - before
        return

    def watch():
        while not done.wait(0.005):
            growth[0] = max(growth[0], process.memory_info().rss - before)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield growth
    finally:
        done.set()
