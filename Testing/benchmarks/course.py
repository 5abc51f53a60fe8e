"""Courses with known motion, through the command: python -m Testing.benchmarks.course FOLDER [--growth].

FOLDER keeps the simulated courses and their results. --growth measures memory and time from 3 to 30 fractions.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage, special

import corelib
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.samples.course import treatment_course
from Testing import motions
from Testing.benchmarks.dose_bands import at
from Testing.benchmarks.known_motions import scan
from Testing.benchmarks.tables import print_header, print_row
from Testing.cbct import simulated_cbct
from Testing.radiotherapy.courses import by_plastimatch, eqd2, save_table
from Testing.radiotherapy.tools import chronoreg, table, voxels
from Testing.scenes import rotation

FRACTION_GY = 7
CHEST, ABDOMEN = "lung/chest-ct-dicom", "multimodal/pancreas/planning_ct.nii.gz"
# The scan, whether its daily images are CBCTs, and a seed.
COURSES = {
    "Chest CT": (CHEST, False, 1),
    "Chest CBCT": (CHEST, True, 2),
    "Abdominal CT": (ABDOMEN, False, 3),
    "Abdominal CBCT": (ABDOMEN, True, 4),
}
MOTIONS = motions.billows, motions.knots, motions.sines, motions.bumps, motions.twist
FIGURES = {"mean": np.mean, **{f"d{x}": lambda doses, x=x: np.percentile(doses, 100 - x) for x in (95, 2)}}


def planned_gy(points_mm, centre_mm):
    """Of one fraction. It falls from 80 to 20 % within 10 mm, from 5 mm beyond a target of 20 mm."""
    beyond = np.linalg.norm(points_mm - centre_mm, axis=-1) - 30
    return FRACTION_GY * (0.85 * special.expit(-beyond / 3) + 0.15 * special.expit(-beyond / 15))


def labels_round(grid, centre_mm):
    """The target, an organ that touches it, a rod like a cord, and an organ in the low dose."""
    offsets, labels = voxel_centres_mm(grid) - centre_mm, np.zeros(grid.shape, np.uint8)
    labels[np.linalg.norm(offsets - (0, -30, 35), axis=-1) < 20] = 4
    labels[(np.linalg.norm(offsets[..., :2] - (0, 36), axis=-1) < 5) & (abs(offsets[..., 2]) < 35)] = 3
    labels[np.linalg.norm(offsets - (-42, 0, 0), axis=-1) < 22] = 2
    labels[np.linalg.norm(offsets, axis=-1) < 20] = 1
    return corelib.Volume(labels, grid)


def simulate(folder, name, is_cbct, seed):
    """It stores each fraction's true dose in the structures' voxels: at their centres, then at random places."""
    real, random = scan(name, 1.9), np.random.default_rng(seed)
    grid = real.grid
    # The scan's own noise would otherwise move along, and mark the flat places.
    clean = corelib.Volume(ndimage.gaussian_filter(real.array, 1.5 / grid.spacing_mm[::-1]), grid)
    centre = grid.to_world(np.array(ndimage.center_of_mass(clean.array > -300))[::-1]) + np.array([-40, 0, 0])
    labels, lattice = labels_round(grid, centre), centred_grid(centre, np.full(3, 200.0), np.full(3, 2.5), np.eye(3))
    indices, truths, rows = np.argwhere(labels.array)[:, ::-1], [], []
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (6, *indices.shape))
    points = grid.to_world(np.vstack([indices, *(indices + jitter)]))
    corelib.write_volume(
        corelib.Volume(random.normal(clean.array, 15).astype(np.int16), grid), folder / "planning.nrrd"
    )
    corelib.write_volume(labels, folder / "labels.nrrd")
    for number, motion in enumerate(MOTIONS):
        vectors = motion(motions.Body(clean, random), random.uniform(5, 10))
        shift_mm, degrees = random.normal(0, 4, 3), random.normal(0, 1, 3)

        def deformed(places, vectors=vectors):
            flat = places.reshape(-1, 3)
            return places + np.transpose([at(vectors[..., axis], grid, flat) for axis in range(3)]).reshape(
                places.shape
            )

        to_planning = affine(turn := rotation(*degrees), centre + shift_mm - turn @ centre)
        if is_cbct:
            setup = {"shift_mm": shift_mm, "degrees": degrees, "isocentre_mm": centre, "spacing_mm": (1.5, 1.5, 2)}
            image = simulated_cbct(clean, **setup, deformation=deformed, seed=number).volume
        else:
            sources = apply_affine(to_planning, deformed(voxel_centres_mm(grid))).reshape(-1, 3)
            image = corelib.Volume(
                random.normal(at(clean.array, grid, sources), 15).astype(np.int16).reshape(grid.shape), grid
            )
        # The beams are aimed at the target as it lies that day, to within a millimetre or two.
        aim = random.normal(undone(deformed, apply_affine(np.linalg.inv(to_planning), centre[None]))[0], 1.0)
        dose = planned_gy(voxel_centres_mm(lattice), aim).astype(np.float32)
        truths.append(at(dose, lattice, undone(deformed, apply_affine(np.linalg.inv(to_planning), points))))
        rows.append((image, corelib.Volume(dose, lattice)))
    save_table(folder, rows)
    np.save(folder / "truths.npy", np.reshape(truths, (len(truths), -1, len(indices))))


def undone(deformed, targets):
    found = targets.copy()
    for _ in range(40):
        found += 0.8 * (targets - deformed(found))
    return found


def accuracy(home):
    print_header(["Course", "Structure", "Dose: mean, 95th percentile, largest", "EQD2", "Worst figure", "Held"])
    for title, (name, is_cbct, seed) in COURSES.items():
        folder = home / title.replace(" ", "_")
        if not (folder / "truths.npy").exists():
            simulate(folder, name, is_cbct, seed)
        out, labels, truths = folder / "out", voxels(folder / "labels.nrrd"), np.load(folder / "truths.npy")
        chronoreg(
            "course",
            folder / "planning.nrrd",
            folder / "fractions.csv",
            "--structures",
            folder / "labels.nrrd",
            "--out",
            out,
        )
        inside, wanted = labels > 0, {"": truths.sum(axis=0), "eqd2_": eqd2(truths, 3)}
        found = {"": voxels(out / "accumulated.nrrd")[inside], "eqd2_": voxels(out / "eqd2.nrrd")[inside]}
        for row in table(out / "structure_doses.csv"):
            own, cells, worst, held = labels[inside] == int(row["name"]), [], [], []
            for kind, truth in wanted.items():
                errors = 100 * abs(found[kind] - truth[0])[own] / truth.max()
                cells.append(f"{errors.mean():.2f}, {np.percentile(errors, 95):.2f}, {errors.max():.2f} %")
                for figure, of in FIGURES.items():
                    value, key = of(truth[1:, own]), kind + figure
                    worst.append(100 * abs(float(row[key]) - value) / truth.max())
                    held.append(float(row[f"{key}_low"]) <= value <= float(row[f"{key}_high"]))
            kind = ("Target", "Organ beside it", "Rod", "Organ in the low dose")[int(row["name"]) - 1]
            print_row([title, kind, *cells, f"{max(worst):.2f} %", f"{sum(held)} of {len(held)}"])
        theirs = by_plastimatch(folder, out)[:, inside]
        apart = [
            100 * abs(found[kind] - other).max() / other.max()
            for kind, other in (("", theirs.sum(axis=0)), ("eqd2_", eqd2(theirs, 3)))
        ]
        verdicts = ", ".join(row["verdict"] for row in table(out / "summary.csv"))
        print_row([title, "From plastimatch, at most", *(f"{value:.4f} %" for value in apart), "", verdicts])


def measured_run(*arguments):
    """The CPU seconds and the peak memory of the command, in a process of its own."""
    child = subprocess.Popen(
        [sys.executable, "-m", "corelib", "course", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def growth(home):
    folder = home / "growth"
    if not (folder / "31/fractions.csv").exists():
        subprocess.run(
            [sys.executable, "-c", f"import Testing.benchmarks.course as c; c.generate({str(folder)!r})"], check=True
        )
    given = "--structures", folder / "labels.nrrd"
    runs = {
        count: measured_run(
            folder / "planning.nrrd",
            folder / f"{count}/fractions.csv",
            *given,
            "--out",
            folder / f"out{min(count, 30)}",
            *["--overwrite"] * (count < 31),
        )
        for count in (1, 3, 30, 31)
    }
    print_header(["Memory, 30 over 3 fractions", "Time, 30 over 3", "Time to add the 31st, over a course of one"])
    print_row([f"{runs[30][1] / runs[3][1]:.2f}", f"{runs[30][0] / runs[3][0]:.1f}", f"{runs[31][0] / runs[1][0]:.2f}"])


def generate(folder):
    """In another process: a child's peak memory starts from its parent's."""
    folder, course = Path(folder), treatment_course(31, spacing_mm=3)
    corelib.write_volume(course.planning, folder / "planning.nrrd")
    labels = np.zeros(course.planning.grid.shape, np.uint8)
    for structure in course.structures:
        labels[structure.on(course.planning.grid) > 0.5] = structure.number
    corelib.write_volume(corelib.Volume(labels, course.planning.grid), folder / "labels.nrrd")
    lines = save_table(folder, [(one.image, one.dose) for one in course.fractions]).read_text().splitlines()
    for count in (1, 3, 30, 31):
        (folder / str(count)).mkdir()
        listed = [lines[0], *(f"../{line.replace(',', ',../')}" for line in lines[1 : count + 1])]
        (folder / f"{count}/fractions.csv").write_text("\n".join(listed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--growth", action="store_true")
    asked = parser.parse_args()
    (growth if asked.growth else accuracy)(asked.folder.absolute())
