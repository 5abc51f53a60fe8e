"""Agreement with plastimatch and formulas, ventilation, and memory: python -m Testing.benchmarks.radiotherapy."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import psutil

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.phases import find_phases
from corelib.samples import breathing_pair
from Testing.radiotherapy.drawn import circle, heights_of, imported, measured, save_contours, scan, sphere
from Testing.radiotherapy.test_contours import carried, envelope_figures, rigid_errors
from Testing.radiotherapy.test_dose_scoring import dvh_errors
from Testing.radiotherapy.tools import (
    ball,
    chronoreg,
    dice,
    known_ventilation,
    masks_by_plastimatch,
    plastimatch,
    record,
    rt_objects,
    save_series,
    voxels,
)
from Testing.scenes import data_folder, moved, rotation


def popi():
    study = data_folder() / "lung/popi-4dct"
    first = Path(find_phases(study)[0].uids["first_file"]).parent
    (x, y, z), heights = corelib.read_volume(first).grid.centre_mm, heights_of(first)
    drawn = {
        "Tumour": sphere((x - 70, y + 30, z - 40), 15, heights),
        "Cord": [circle(x, y + 70, height, 6) for height in heights[3:-3]],
    }
    chronoreg("phases", study, "--structures", save_contours("drawn.dcm", first, drawn), "--out", "popi")
    for name, held, beyond in envelope_figures(Path("popi"), "drawn.dcm", 6):
        print(f"POPI, envelope of {name}: it holds at least {held:.2%}, and reaches {beyond:.2f} voxels beyond")
    imported(lambda points: points, first, first, "still")
    for name, contours in carried("still", first, drawn).items():
        print(f"POPI, {name} through the zero field: {measured(contours)[0] / measured(drawn[name])[0] - 1:+.3%}")
    found = record(Path("popi"))
    litres = ", ".join(f"{phase['name']}: {phase['lung_litres']:.2f}" for phase in found["phases"])
    print(
        f"POPI: a step of {found['grid']['spacing_mm'][2]:.2f} mm; litres {litres}; {found['seconds']['total']:.0f} s"
    )


def against_plastimatch():
    pair = data_folder() / "lung/breathing-pair"
    fixed, moving = (save_series(corelib.read_volume(pair / f"{n}.nrrd"), Path(n)) for n in ("exhale", "inhale"))
    grid = corelib.read_volume(moving).grid
    centre = corelib.read_landmarks(pair / "inhale_points.txt", grid=grid).points_mm[0]
    masks = {f"ball of {2 * radius} mm": ball(grid, centre, radius) for radius in (10, 25)}
    masks["shell"] = ball(grid, centre, 45) & ~masks["ball of 50 mm"]
    dose = 60 / (1 + np.exp((np.linalg.norm(voxel_centres_mm(grid) - centre, axis=-1) - 30) / 3))
    structures, dose = rt_objects(moving, Path("rt"), masks, corelib.Volume(dose.astype(np.float32), grid))
    chronoreg("register", fixed, moving, "--out", "pair")
    field = "pair/displacement.nrrd"
    chronoreg("apply", "pair", dose, "--out", "ours.mha")
    plastimatch("warp", "--input", dose, "--xf", field, "--fixed", field, "--output-dose-img", "theirs.mha")
    print(f"Dose: at most {abs(voxels('ours.mha') - voxels('theirs.mha')).max() / 60:.4%} of the maximum apart")
    chronoreg("apply", "pair", structures, "--out", "mapped.dcm")
    ours = masks_by_plastimatch("mapped.dcm", fixed, "convert")
    for name, theirs in masks_by_plastimatch(structures, moving, "warp", "--xf", field).items():
        print(f"Contours, {name}: Dice {dice(ours[name], theirs):.3f}")


def against_formulas():
    scan(Path("fixed")), scan(Path("moving"))
    errors = np.abs([own for seed in range(4, 64) for own in rigid_errors(Path(), seed)])
    for size in np.unique(errors[:, 0]):
        _, gain, off_mm = errors[errors[:, 0] == size].max(axis=0)
        print(f"Spheres of {size:.0f} mm in 60 rigid motions: volume within {gain:.2%}, centroid {off_mm:.2f} mm")
    for spacing in ((1, 1, 2), (2, 2, 2.5), (3, 3, 5), (1, 1, 5)):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"DVH on {spacing} mm:", *(f"{name} {error:.2%}" for name, error in dvh_errors(spacing).items()))


def ventilation():
    for seed in range(3):
        pair = breathing_pair(seed=seed)
        for name, degrees in (("supine", 0), ("prone", 180)):
            for number, volume in enumerate((pair.inhale, pair.exhale)):
                corelib.write_volume(moved(volume, rotation(0, 0, degrees)), f"phantom/{number}.nrrd")
            chronoreg("phases", "phantom", "--out", "ventilation", "--overwrite")
            found = voxels("ventilation/ventilation.nrrd")[pair.exhale_lungs.array > 0]
            print(f"Ventilation, seed {seed}, {name}: r {np.corrcoef(known_ventilation(pair), found)[0, 1]:.3f}")


def peak_megabytes(*arguments):
    """Of the command and its children, sampled. The system's own peak would start from this process's."""
    quiet, peak = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL), 0
    process = psutil.Popen([sys.executable, "-m", "corelib", *arguments], **quiet)
    while process.poll() is None:
        time.sleep(0.01)
        with suppress(psutil.Error):
            peak = max(peak, sum(own.memory_info().rss for own in (process, *process.children())))
    assert process.returncode == 0
    return peak / 1e6


def memory():
    pair = breathing_pair()
    for count in (4, 16):
        for number in range(count):
            corelib.write_volume(pair.inhale if number % 2 else pair.exhale, f"many/{number}.nrrd")
        Path("pairs.csv").write_text(
            "name,fixed,moving\n" + "".join(f"{n},many/0.nrrd,many/1.nrrd\n" for n in range(count))
        )
        for command, source in (("phases", "many"), ("batch", "pairs.csv")):
            print(f"{command} of {count}: {peak_megabytes(command, source, '--out', f'{command}{count}'):.0f} MB")


if __name__ == "__main__":
    os.environ["CHRONOREG_DATA"] = str(data_folder().absolute())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in (memory, popi, against_plastimatch, against_formulas, ventilation):
            part()
