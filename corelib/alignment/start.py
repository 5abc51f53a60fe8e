"""Choosing the start."""

from dataclasses import dataclass

import numpy as np

from corelib.alignment.refinement import refined
from corelib.alignment.shift_search import best_shift, merit
from corelib.alignment.thumbnails import Thumbnail, agreement, spacing_for, thumbnail
from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, affine, apply_affine
from corelib.geometry.grid import corners_mm
from corelib.geometry.regridding import coarsened
from corelib.kernels import cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage

_SEARCH_VOXELS = 20**3
_FIT_VOXELS = 32**3
_LEAST_OVERLAP = 0.05
# Stored positions agree if the best rigid start moves the image by less than this many thumbnail voxels.
_AGREES_WITHIN = 0.75
_SMALL_ROTATION_DEGREES = 4


@dataclass(frozen=True)
class Start:
    """`matrix` maps fixed to moving points. `method` is none, centre, translation, rigid or affine."""

    method: str
    matrix: Doubles


def find_start(fixed: PreparedImage, moving: PreparedImage, init: str, *, auto_affine: bool = False) -> Start:
    """The start that `init` asks for, for two scans on the host. With `auto_affine`, auto is none or affine."""
    smaller = min(fixed.grid, moving.grid, key=lambda grid: spacing_for(grid, _FIT_VOXELS))
    fit_mm = spacing_for(smaller, _FIT_VOXELS)
    fixed, moving = (scan.on(cpu_kernels(), coarsened(scan.grid, fit_mm)) for scan in (fixed, moving))
    pair = thumbnail(fixed, fit_mm), thumbnail(moving, fit_mm)
    stored = Start("none", np.eye(4))
    centred = Start("centre", affine(np.eye(3), moving.grid.centre_mm - fixed.grid.centre_mm))
    if init in ("none", "centre"):
        start = stored if init == "none" else centred
    else:
        search_mm = spacing_for(smaller, _SEARCH_VOXELS)
        small = thumbnail(fixed, search_mm), thumbnail(moving, search_mm)
        shifts = [shift for shift in (stored.matrix, best_shift(*small)) if agreement(*small, shift)[1] > 0]
        guesses = _distinct([*shifts, centred.matrix], 1.5 * search_mm)
        best = max((refined(*small, guess, rigid=True) for guess in guesses), key=lambda fit: _merit(pair, fit))
        start = Start("rigid", refined(*pair, best, rigid=True))
        if init == "auto" and _stored_positions_agree(pair, start.matrix, fit_mm):
            start = stored
        elif init == "affine" or (init == "auto" and auto_affine):
            start = Start("affine", refined(*pair, start.matrix, rigid=False))
        elif init == "auto":
            start = _simplest(start, fixed.grid)
    _check_overlap(pair, start)
    return start


def _distinct(shifts: list[Doubles], tolerance_mm: float) -> list[Doubles]:
    kept: list[Doubles] = []
    for shift in shifts:
        if all(np.linalg.norm(shift - other) > tolerance_mm for other in kept):
            kept.append(shift)
    return kept


def _merit(pair: tuple[Thumbnail, Thumbnail], matrix: Doubles) -> float:
    return float(merit(*agreement(*pair, matrix)))


def _stored_positions_agree(pair: tuple[Thumbnail, Thumbnail], best: Doubles, voxel_mm: float) -> bool:
    grid = pair[0].grid
    halfway = (corners_mm(grid) + grid.centre_mm) / 2
    moved_mm = np.linalg.norm(apply_affine(best, halfway) - halfway, axis=1).mean()
    stored = _merit(pair, np.eye(4))
    return bool(stored > 0 and (moved_mm < _AGREES_WITHIN * voxel_mm or stored >= _merit(pair, best)))


def _simplest(rigid: Start, fixed: Grid) -> Start:
    """A small rotation is left to the flow: turning the moving image would blur it."""
    if (np.trace(rigid.matrix[:3, :3]) - 1) / 2 < np.cos(np.radians(_SMALL_ROTATION_DEGREES)):
        return rigid
    return Start("translation", affine(np.eye(3), apply_affine(rigid.matrix, fixed.centre_mm) - fixed.centre_mm))


def _check_overlap(pair: tuple[Thumbnail, Thumbnail], start: Start) -> None:
    overlap = agreement(*pair, start.matrix)[1]
    if overlap < _LEAST_OVERLAP:
        apart_mm = np.linalg.norm(pair[0].grid.centre_mm - pair[1].grid.centre_mm)
        remedy = (
            f"Their centres are {apart_mm:.0f} mm apart; set init to 'auto' to find a start."
            if start.method == "none"
            else "Check that they show the same anatomy, and that their spacings and orientations are right."
        )
        raise ChronoRegError(f"The images do not overlap ({overlap:.0%} shared, with init '{start.method}').", remedy)
