"""Every GPU check and benchmark: python -m Testing.benchmarks.gpu [--arrays FILE]. It needs no SimpleITK or VTK.

Each part has a process and a time limit of its own, so that the whole takes under eight minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

import corelib
from corelib.flow import SolverContext
from corelib.geometry.grid import grid_record
from corelib.progress import silent
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.samples import organ_cohort, tumour_visits
from corelib.settings.registration import RegistrationSettings
from Testing.benchmarks import floors, pairs
from Testing.benchmarks.added_time import added_seconds

KERNEL_TESTS = "Testing/kernels/test_against_reference.py"
TESTS = (
    KERNEL_TESTS,
    "Testing/kernels/test_cuda.py",
    "Testing/flow/test_folding.py",
    "Testing/flow/test_result.py",
    "Testing/flow/test_skipping.py",
    "Testing/quality/test_local_correlation.py",
    "Testing/tuning/test_tune.py",
    "Testing/learned/test_training.py",
    "Testing/longitudinal/test_comparing.py",
)
_ROLES = ("fixed", "moving")
# The phantom then has the 256 x 256 x 103 voxels of breathing-pair.
_SPACING_MM = (330 / 256, 250 / 256, 260 / 103)


def save_arrays(pair, path):
    arrays = {f"{role}_points": getattr(pair.landmarks, f"{role}_mm") for role in _ROLES}
    for role in _ROLES:
        volume = getattr(pair, role)
        arrays |= {role: volume.array} | {f"{role}_{key}": value for key, value in grid_record(volume.grid).items()}
    np.savez_compressed(path, **arrays)


def load_pair(path):
    if not path:
        return pairs.phantom(spacing_mm=_SPACING_MM)
    stored, keys = np.load(path), ("shape", "spacing_mm", "origin_mm", "direction")
    grids = [corelib.Grid(**{key: stored[f"{role}_{key}"] for key in keys}) for role in _ROLES]
    volumes = [corelib.Volume(stored[role], grid) for role, grid in zip(_ROLES, grids, strict=True)]
    return pairs.paired(*volumes, *(corelib.Landmarks(stored[f"{role}_points"]) for role in _ROLES), None)


def flow(pair, device, evaluations=100):
    settings = RegistrationSettings(device=device)
    method = method_of(settings)
    ready = method.prepare(ImagePair(pair.fixed, pair.moving), silent)[0]

    def solve():
        found = method.flow(method.kernels, ready.images, settings.parameters, SolverContext(), silent)
        found.displacements(method.kernels, pair.fixed.grid)

    seconds = np.median([floors.seconds_of(method.kernels, solve) for _ in range(7)])
    print(f"default, from aligned images on the device to the field there: {1000 * seconds:.1f} ms")
    whole, added, _ = added_seconds(pair, device, rounds=1)
    print(f"The whole of register: {1000 * whole:.0f} ms; the uncertainty adds {1000 * added:.0f} ms to the checks")
    floors.print_floors(pair, device)
    began, tuned = time.perf_counter(), pairs.tuned(pair, device=device, evaluations=evaluations)
    errors = f"{tuned.error.untuned_mm.mean():.2f} to {tuned.error.held_out_mm.mean():.2f} mm"
    print(f"\nTuning with {len(tuned.trials)} evaluations: {time.perf_counter() - began:.1f} s; {errors}")


def waiting_share(recipe, train):
    """The part of the epochs' time that goes into waiting for the next batch."""
    batches, waited, spans = recipe.batches, [], []

    def timed(self, random):
        began = asked = time.perf_counter()
        for batch in batches(self, random):
            waited.append(time.perf_counter() - asked)
            yield batch
            asked = time.perf_counter()
        spans.append(time.perf_counter() - began)

    with mock.patch.object(recipe, "batches", timed), tempfile.TemporaryDirectory() as folder:
        train(folder)
    return sum(waited) / sum(spans)


def trainers(device, subjects=40, spacing_mm=0.7):
    from corelib.learned.recipe import RegistrationRecipe
    from corelib.longitudinal.recipe import ComparisonRecipe

    organs = organ_cohort(subjects, spacing_mm=spacing_mm)
    visits = [corelib.CohortRow(subject=own.subject, image=own.image, time=own.time) for own in tumour_visits(subjects)]
    for recipe, train in (
        (
            RegistrationRecipe,
            lambda out: corelib.curriculum.train(organs, out, epochs=2, curriculum="all", device=device),
        ),
        (ComparisonRecipe, lambda out: corelib.longitudinal.train(visits, out, epochs=9, folds=1, device=device)),
    ):
        print(f"{recipe.__name__} waits for its data {waiting_share(recipe, train):.1%} of the time")


def run_part(name, seconds, command):
    print(f"\n## {name}", flush=True)
    if not shutil.which(command[0]):
        return f"{command[0]} is not on the path"
    settings = {"CHRONOREG_REQUIRE_GPU": "1", "CHRONOREG_UNPOOLED": "1" if name == "Sanitizer" else ""}
    process = psutil.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | settings)
    try:
        return f"exit code {code}" if (code := process.wait(seconds)) else "passed"
    except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
        for own in (*process.children(recursive=True), process):
            own.kill()
        return f"stopped after {seconds} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arrays", type=Path, help="the pair to time; by default a generated one of that size")
    parser.add_argument("--save", action="store_true", help="only write breathing-pair to --arrays, with SimpleITK")
    parser.add_argument("--part", choices=["flow", "trainers"], help="only this, in this process")
    options = parser.parse_args()
    if options.save:
        return save_arrays(pairs.load("breathing-pair"), options.arrays)
    if options.part:
        return flow(load_pair(options.arrays), "cuda") if options.part == "flow" else trainers("cuda")
    python = [sys.executable, "-m"]
    pytest, own = [*python, "pytest", "-q", "-k", "gpu"], [*python, __spec__.name, "--part"]
    parts = {
        "Tests": (150, [*pytest, *TESTS]),
        "Sanitizer": (90, ["compute-sanitizer", "--error-exitcode", "1", *pytest, KERNEL_TESTS]),
        "Optical flow": (80, [*own, "flow", *(["--arrays", str(options.arrays.absolute())] if options.arrays else [])]),
        "Trainers": (80, [*own, "trainers"]),
        "Full-size networks": (60, [*python, "Testing.benchmarks.full_size_step"]),
    }
    outcomes = {name: run_part(name, *part) for name, part in parts.items()}
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
