"""The slice viewer's size, time and memory as a CT grows: python -m Testing.benchmarks.viewer.

It needs `chest-ct-dicom`, which it stretches to each size. Beside two images, it adds a dose and 21 structures.
"""

import time
import tracemalloc

import numpy as np

import corelib
from corelib.geometry.grid import centred_grid, respaced
from corelib.geometry.structures import Structure, usual_colour
from corelib.geometry.volume import resampled
from corelib.reports.viewer import slice_viewer
from Testing.benchmarks.tables import print_header, print_row
from Testing.scenes import data_folder

SIDES = ((256, 256, 100), (512, 512, 100), (512, 512, 300))


def falling(grid):
    """From 1 in the middle to 0 at the faces."""
    z, y, x = np.ix_(*(np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in grid.shape))
    return 1 - np.sqrt(z + y + x)


def plan(ct):
    """A body, and balls of 20 to 160 mm."""
    grid, random = ct.grid, np.random.default_rng(0)
    coverages = {"Body": corelib.Volume((ct.array > -950).astype(np.float32), grid)}
    for number, size_mm in enumerate(np.geomspace(20, 160, 20)):
        box = centred_grid(grid.centre_mm + random.uniform(-70, 70, 3), np.full(3, size_mm), grid.spacing_mm, np.eye(3))
        coverages[f"Organ {number}" if number else "GTV"] = corelib.Volume((falling(box) * size_mm / 2).clip(0, 1), box)
    structures = [
        Structure(name=name, number=number, colour=usual_colour(number), coverage=coverage)
        for number, (name, coverage) in enumerate(coverages.items(), 1)
    ]
    coarse = respaced(grid, np.full(3, 2.5))
    return {"structures": structures, "dose": ("Dose, Gy", corelib.Volume(60 * falling(coarse).clip(0), coarse))}


def measured(images, **more):
    began = time.process_time()
    size = len(slice_viewer(images, **more))
    seconds = time.process_time() - began
    tracemalloc.start()
    slice_viewer(images, **more)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size / 1e6, seconds, peak / 1e6


if __name__ == "__main__":
    chest = corelib.read_volume(data_folder() / "lung/chest-ct-dicom")
    slice_viewer([("Loading the kernels", chest)])
    print_header(("Voxels", "Shown", "File (MB)", "CPU (s)", "Peak memory (MB)"))
    for sides in SIDES:
        grid = respaced(chest.grid, chest.grid.extent_mm / sides)
        ct = corelib.Volume(resampled(chest, grid, outside=None).array.astype(np.int16), grid)
        for shown, more in (("Two images", {}), ("With a dose and 21 structures", plan(ct))):
            size, seconds, peak = measured([("One", ct), ("Two", ct)], **more)
            print_row((" x ".join(map(str, sides)), shown, f"{size:.1f}", f"{seconds:.2f}", f"{peak:.0f}"))
