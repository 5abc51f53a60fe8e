"""What the cycle gains, the mid-position and the energy: python -m Testing.benchmarks.cycle [PART ...]."""

import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

import corelib
from corelib.io.phases import find_phases
from corelib.radiotherapy.breathing import lungs_of
from corelib.samples.breathing_study import breathing_study
from Testing.cycles import chest_cycle, fields_of, joules, missorted, noisy, off_mean_mm, tissue_noise
from Testing.radiotherapy.tools import chronoreg, voxels
from Testing.scenes import data_folder

# The peak in mm, the seed, the phases, the noise in HU, and whether a phase is missorted. Seeds 1 and 2 set the filter.
_CASES = (15, 3, 10, 20, False), (30, 4, 10, 50, True), (25, 5, 6, 20, False)


def _slab(grid, points_mm, thickness_mm=20):
    """Through the lower lungs: its slices, and which of the points lie in it."""
    low = np.percentile(points_mm[:, 2], 15)
    first, last = np.sort(grid.to_index([[0, 0, low], [0, 0, low + thickness_mm]])[:, 2]).round().astype(int)
    return slice(first, last), (points_mm[:, 2] > low) & (points_mm[:, 2] < low + thickness_mm)


def _both_ways(phases, reference):
    for name, cycle in (("by itself", False), ("in the cycle", True)):
        began = time.process_time()
        fields = fields_of(phases, reference, cycle=cycle)
        yield f"  {name} ({time.process_time() - began:.0f} s):", fields


def _errors(fields, points_mm, places_mm):
    return {at: np.linalg.norm(field.to_moving(points_mm) - places_mm[at], axis=1) for at, field in fields.items()}


def known_motion():
    for peak_mm, seed, count, noise_hu, is_missorted in _CASES:
        case = chest_cycle(peak_mm, seed=seed, phases=count)
        lung = case.tissues["lung"]
        slices, in_slab = _slab(case.phases[0].grid, case.points_mm[lung])
        phases = missorted(case.phases, 3, 0, slices) if is_missorted else case.phases
        print(f"A breath of {peak_mm} mm in {count} phases, {noise_hu} HU of noise{', missorted' * is_missorted}")
        for name, fields in _both_ways(noisy(phases, noise_hu, seed), case.reference):
            errors = _errors(fields, case.points_mm, case.places_mm)
            pooled = np.array(list(errors.values()))
            print(
                name,
                *(f"{tissue} {pooled[:, inside].mean():.2f}," for tissue, inside in case.tissues.items()),
                f"lung at inhale {errors[0][lung].mean():.2f},",
                *([f"in the slab {errors[3][lung][in_slab].mean():.2f},"] if is_missorted else []),
                f"folded {sum((field.jacobian().array <= 0).sum() for field in fields.values())}",
                flush=True,
            )


def popi():
    """Its motion is unknown. Spoiled copies are held against the fields that its own phases give by themselves."""
    phases = [phase.load()[0] for phase in find_phases(data_folder() / "lung/popi-4dct")]
    grid, lungs = phases[6].grid, lungs_of(phases[6]).array > 0
    points, places = grid.to_world(np.argwhere(lungs)[:, ::-1]), None
    print("POPI")
    for name, fields in _both_ways(phases, 6):
        places = places or {at: field.to_moving(points) for at, field in fields.items()}
        left = [(field.warp(phases[at]).array - phases[6].array)[lungs] for at, field in fields.items()]
        apart = np.array(list(_errors(fields, points, places).values()))
        print(name, f"{np.std(left):.1f} HU left in the lungs; moved by {apart.mean():.2f} mm", flush=True)
    slices, in_slab = _slab(grid, points, 24)
    print("POPI with 40 HU of noise, missorted")
    for name, fields in _both_ways(noisy(missorted(phases, 4, 1, slices), 40, 0), 6):
        errors = _errors(fields, points, places)
        print(
            name, f"lung {np.mean(list(errors.values())):.2f}, in the slab {errors[4][in_slab].mean():.2f}", flush=True
        )


def files():
    study = breathing_study(spacing_mm=4, seed=1)
    for name, volume in study.phases.items():
        corelib.write_volume(volume, f"study/{name}.nrrd")
    corelib.write_volume(study.dose, "dose.nrrd")
    chronoreg("phases", "study", "--reference", study.reference, "--out", "run")
    lungs = study.structures[1].on(study.dose.grid) > 0.5
    for path in ("run/mid_position.nrrd", "run/average.nrrd", f"study/{study.reference}.nrrd"):
        image = corelib.read_volume(path)
        off_mm = off_mean_mm(image, study)
        print(f"{path}: the tumour is {off_mm:.2f} mm from its mean position; noise {tissue_noise(image):.1f} HU")
    held = [
        (np.linalg.norm(corelib.read_field(f"run/{name}").vectors_mm - motion.vectors_mm, axis=-1)
        <= voxels(f"run/{name}/uncertainty.nrrd"))[lungs].mean()
        for name, motion in study.motions.items() if name != study.reference
    ]  # fmt: skip
    print(f"The radius holds {np.mean(held):.1%} of the lungs' true points, and {min(held):.1%} in the worst phase")
    chronoreg("accumulate", "run", "dose.nrrd", "--mapping", "energy-mass", "--out", "dose")
    absorbed = np.mean([joules("dose.nrrd", f"study/{name}.nrrd", 0.6) for name in study.phases])
    arrived = (voxels("dose/accumulated.nrrd") * voxels("dose/density.nrrd")).sum(dtype=float) * 4**3 / 1e6
    own = joules("dose/accumulated.nrrd", f"study/{study.reference}.nrrd", 0.6)
    print(
        f"Energy: {arrived / absorbed - 1:+.2%} in the transferred mass, {own / absorbed - 1:+.2%} in the reference's"
    )


if __name__ == "__main__":
    os.environ["CHRONOREG_DATA"] = str(data_folder().absolute())
    with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
        for part in (known_motion, popi, files):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part()
