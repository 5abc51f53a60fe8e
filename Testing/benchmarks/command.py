"""The whole command beside demons' solve, --help, and ten times the voxels: python -m Testing.benchmarks.command."""

import statistics
import subprocess
import sys
import tempfile
import time

import corelib
from corelib.quality.landmark_error import pair_landmarks
from corelib.samples import breathing_pair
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
            "`chronoreg register`": lambda: seconds_of(*register),
            "With `--no-consistency`": lambda: seconds_of(*register, "--no-consistency"),
            "`chronoreg --help`": lambda: seconds_of("--help"),
        }
        rounds = [[timer() for timer in timers.values()] for _ in range(3)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    print_header(("", "Seconds", "Time / demons"))
    for name, seconds in zip(timers, medians, strict=True):
        print_row((name, f"{seconds:.2f}", f"{seconds / medians[0]:.2f}"))


def phantom(spacing_mm):
    made = breathing_pair(spacing_mm=(spacing_mm,) * 3)
    landmarks = pair_landmarks(made.exhale_points, made.inhale_points, made.exhale.grid, made.inhale.grid)
    return pairs.Pair(made.exhale, made.inhale, landmarks, None)


def scaling():
    """Both are coarser than the finest scale, which would otherwise spare the larger one work."""
    print()
    print_header(("Voxels", "Seconds", "Megabytes"))
    rows = []
    for pair in map(phantom, (1.4 * 10 ** (1 / 3), 1.4)):
        found, voxels = measure("default", pair, "cpu", 9), pair.fixed.array.size
        rows.append((voxels, found.seconds, found.bytes_per_voxel * voxels / 1e6))
        print_row("{:,} {:.2f} {:.0f}".format(*rows[-1]).split())
    print_row(f"{large / small:.1f} times" for small, large in zip(*rows, strict=True))


if __name__ == "__main__":
    print(f"ChronoReg {corelib.__version__}\n")
    whole_command()
    scaling()
