"""The whole command beside demons' solve, --help, and ten times the voxels: python -m Testing.benchmarks.command."""

import statistics
import subprocess
import sys
import tempfile
import time

import corelib
from Testing.benchmarks import methods, pairs
from Testing.benchmarks.measuring import measure
from Testing.benchmarks.tables import print_header, print_row
from Testing.scenes import data_folder


def seconds_of(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "corelib", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began


def whole_command():
    """They take turns, so that a busy spell falls on all."""
    folder, pair = data_folder() / "lung/breathing-pair", pairs.load("breathing-pair")
    points = "--fixed-landmarks", folder / "exhale_points.txt", "--moving-landmarks", folder / "inhale_points.txt"
    with tempfile.TemporaryDirectory() as out:
        register = "register", folder / "exhale.nrrd", folder / "inhale.nrrd", *points, "--out", out, "--overwrite"
        timers = {
            "Demons' solve alone": lambda: methods.method("demons", "cpu")(pair.fixed, pair.moving)[1],
            "Our solve alone": lambda: measure("default", pair, "cpu", 5).seconds,
            "`chronoreg register`": lambda: seconds_of(*register),
            "With `--no-uncertainty`": lambda: seconds_of(*register, "--no-uncertainty"),
            "And `--no-consistency`": lambda: seconds_of(*register, "--no-uncertainty", "--no-consistency"),
            "`chronoreg --help`": lambda: seconds_of("--help"),
        }
        rounds = [[timer() for timer in timers.values()] for _ in range(3)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    print_header(("", "Seconds", "Times as fast as demons"))
    for name, seconds in zip(timers, medians, strict=True):
        print_row((name, f"{seconds:.2f}", f"{medians[0] / seconds:.1f}"))


def enlarged(pair, factor):
    """The same voxels, each larger."""

    def volume(own):
        grid = own.grid
        places = {"spacing_mm": factor * grid.spacing_mm, "origin_mm": factor * grid.origin_mm}
        return corelib.Volume(own.array, corelib.Grid(shape=grid.shape, **places))

    volumes = volume(pair.fixed), volume(pair.moving)
    points = (corelib.Landmarks(factor * own) for own in (pair.landmarks.fixed_mm, pair.landmarks.moving_mm))
    return pairs.paired(*volumes, *points, None)


def scaling():
    """Finer voxels add less work than a larger body does, because the solver's scales are in millimetres."""
    factor = 10 ** (1 / 3)
    small, fine = (pairs.phantom(spacing_mm=(side,) * 3) for side in (1.4 * factor, 1.4))
    print()
    print_header(("Phantom", "Voxels", "Seconds", "Megabytes", "Voxels / small", "Time / small", "Memory / small"))
    rows = []
    for name, pair in (("Small", small), ("Finer", fine), ("Larger", enlarged(fine, factor))):
        found, voxels = measure("default", pair, "cpu", 9), pair.fixed.array.size
        rows.append((voxels, found.seconds, found.bytes_per_voxel * voxels / 1e6))
        ratios = (f"{own / first:.1f}" for own, first in zip(rows[-1], rows[0], strict=True))
        print_row((name, *"{:,} {:.2f} {:.0f}".format(*rows[-1]).split(), *ratios))


if __name__ == "__main__":
    print(f"ChronoReg {corelib.__version__}\n")
    whole_command()
    scaling()
