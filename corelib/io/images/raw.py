"""Volumes with no header, as DIR-Lab gives them: little-endian 16-bit integers, x fastest."""

import math
import re
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.io.integrity import check_size

SUFFIXES = (".img", ".raw")

_DTYPE = np.dtype("<i2")
_DIRLAB_SLICE_MM = 2.5
# Side in pixels, number of slices, pixel size in mm.
_DIRLAB_CASES = {
    "case1": (256, 94, 0.97),
    "case2": (256, 112, 1.16),
    "case3": (256, 104, 1.15),
    "case4": (256, 99, 1.13),
    "case5": (256, 106, 1.10),
    "case6": (512, 128, 0.97),
    "case7": (512, 136, 0.97),
    "case8": (512, 128, 0.97),
    "case9": (512, 128, 0.97),
    "case10": (512, 120, 0.97),
    "copd1": (512, 121, 0.625),
    "copd2": (512, 102, 0.645),
    "copd3": (512, 126, 0.652),
    "copd4": (512, 126, 0.590),
    "copd5": (512, 131, 0.647),
    "copd6": (512, 119, 0.633),
    "copd7": (512, 112, 0.625),
    "copd8": (512, 115, 0.586),
    "copd9": (512, 116, 0.664),
    "copd10": (512, 135, 0.742),
}


def read_raw(path: Path, grid: Grid | None) -> Volume:
    grid = grid or _dirlab_grid(path)
    expected, found = math.prod(grid.shape) * _DTYPE.itemsize, path.stat().st_size
    if found != expected:
        size = " x ".join(map(str, grid.shape[::-1]))
        raise ChronoRegError(
            f"It has {found:,} bytes, but {size} voxels of 16 bits take {expected:,}. "
            "The file is truncated, or --raw-size (raw_grid in Python) has to give its true size."
        )
    check_size(grid.shape, _DTYPE.itemsize)
    return Volume(np.fromfile(path, _DTYPE).reshape(grid.shape), grid)


def write_raw(volume: Volume, path: Path) -> None:
    if not holds_int16(volume.array):
        raise ChronoRegError("A raw volume holds only whole numbers from -32768 to 32767.", "Use .nrrd for this image.")
    volume.array.astype(_DTYPE).tofile(path)


def holds_int16(array: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return np.array_equal(array.astype(_DTYPE), array)


def _dirlab_grid(path: Path) -> Grid:
    named = re.match(r"(case\d+)_t\d0|(copd\d+)_[ie]bhct", path.name.lower())
    case = named and (named[1] or named[2])
    if case not in _DIRLAB_CASES:
        raise ChronoRegError(
            "A raw volume has no header, and this name is not that of a DIR-Lab case.",
            "Give --raw-size and --raw-spacing (raw_grid in Python).",
        )
    side, slices, pixel_mm = _DIRLAB_CASES[case]
    return Grid(shape=(slices, side, side), spacing_mm=(pixel_mm, pixel_mm, _DIRLAB_SLICE_MM))
