"""Choosing the start."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from corelib.alignment.full_resolution import fit_score, refine_alignment
from corelib.alignment.motions import distances_mm, frame_of, turns_less_than
from corelib.alignment.refinement import refined, refining
from corelib.alignment.search import searched
from corelib.alignment.shift_search import best_shift, merit
from corelib.alignment.thumbnails import Thumbnail, agreement, edge_agreement, spacing_for, thumbnail
from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles, affine, apply_affine
from corelib.geometry.regridding import coarsened, long_axes
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage

_SEARCH_VOXELS = 20**3
_FIT_VOXELS = 32**3
_LEAST_OVERLAP = 0.05
# Stored positions agree if the best rigid start moves the image by less than this many thumbnail voxels.
_AGREES_WITHIN = 0.75
_SMALL_ROTATION_DEGREES = 4
# Of `edge_agreement`. Like contrasts reach 0.6 to 1 where they are aligned, and others under 0.5.
_TRIAL_STEPS, _LEAST_TRIAL_AGREEMENT = 5, 0.45
_LEAST_EDGE_AGREEMENT, _RIVALS_WORSE_BY = 0.52, 1.8
# Of `fit_score`. A couch shift scores over 1. Where organs have moved against bones, a rigid fit only tilts them.
_LEAST_RIGID_SCORE = 0.4


@dataclass(frozen=True)
class Start:
    """`matrix` maps fixed to moving points. `method` is none, centre, translation, rigid, affine or given."""

    method: str
    matrix: Doubles
    was_searched: bool = False


def find_start(
    fixed: PreparedImage,
    moving: PreparedImage,
    init: str,
    *,
    auto_affine: bool = False,
    search: bool = True,
    kernels: Kernels | None = None,
) -> Start:
    """The start that `init` asks for, for two scans on the device of `kernels`. Only a search needs them whole.

    With `auto_affine`, auto is none or affine. Without `search`, the intensities are taken to rise together, and the
    rotation to be moderate.
    """
    smaller = min(fixed.grid, moving.grid, key=lambda grid: spacing_for(grid, _FIT_VOXELS))
    fit_mm, kernels = spacing_for(smaller, _FIT_VOXELS), kernels or cpu_kernels()
    coarse = [scan.on(kernels, coarsened(scan.grid, fit_mm)).downloaded(kernels) for scan in (fixed, moving)]
    pair = thumbnail(coarse[0], fit_mm), thumbnail(coarse[1], fit_mm)
    stored = Start("none", np.eye(4))
    centred = Start("centre", affine(np.eye(3), coarse[1].grid.centre_mm - coarse[0].grid.centre_mm))
    wants_affine = init == "affine" or (init == "auto" and auto_affine)
    if init in ("none", "centre"):
        start = stored if init == "none" else centred
    else:
        best, is_trusted = _rough_fit(coarse, pair, spacing_for(smaller, _SEARCH_VOXELS), centred.matrix, doubt=search)
        if not is_trusted:
            found = searched(fixed.downloaded(kernels), moving.downloaded(kernels), best)
            start = Start("rigid", found.matrix, was_searched=True)
            may_stay = init == "auto" and agreement(*pair, stored.matrix)[1] >= _LEAST_OVERLAP
            if may_stay and (not found.beats_stored or _is_slight(pair, found.matrix, fit_mm)):
                start = stored
            elif wants_affine:
                start = Start("affine", refine_alignment(coarse[0], coarse[1], found.matrix, rigid=False))
        else:
            start = Start("rigid", refined(*pair, best, rigid=True))
            if init == "auto" and _stored_positions_agree(pair, start.matrix, fit_mm):
                start = stored
            elif wants_affine:
                start = Start("affine", refined(*pair, start.matrix, rigid=False))
            elif init == "auto":
                start = _simplest(start, coarse[0].grid)
    _check_overlap(pair, start)
    return start


def start_of_flow(fixed: PreparedImage, moving: PreparedImage, init: str, kernels: Kernels | None = None) -> Start:
    """Across contrasts the flow leans on its start, and may be no more than that. So there it is refined."""
    kernels = kernels or cpu_kernels()
    start = find_start(fixed, moving, init, kernels=kernels)
    if start.was_searched or (init in ("auto", "rigid") and (fixed.is_cone_beam or moving.is_cone_beam)):
        fixed, moving = fixed.downloaded(kernels), moving.downloaded(kernels)
        # Where nothing is matched at full resolution, the flow's own checks say so.
        with suppress(ChronoRegError):
            matrix = refine_alignment(fixed, moving, start.matrix, rigid=True)
            if start.method != "none" or fit_score(fixed, moving, matrix) > _LEAST_RIGID_SCORE:
                return Start("rigid", matrix)
    return start


def _rough_fit(
    scans: list[PreparedImage], pair: tuple[Thumbnail, Thumbnail], search_mm: float, centred: Doubles, *, doubt: bool
) -> tuple[Doubles, bool]:
    """The best rigid fit for like intensities, and whether to trust it. Without `doubt`, it is always trusted."""
    small = thumbnail(scans[0], search_mm), thumbnail(scans[1], search_mm)
    shifts = [shift for shift in (np.eye(4), best_shift(*small)) if agreement(*small, shift)[1] > 0]
    guesses = _distinct([*shifts, centred], 1.5 * search_mm)
    runs = [refining(*small, guess, rigid=True) for guess in guesses]
    fits = [[guess, *islice(run, _TRIAL_STEPS)][-1] for guess, run in zip(guesses, runs, strict=True)]
    agreement_of = edge_agreement(*small)
    # Unlike contrasts never converge, so they are given up early.
    if is_alike := not doubt or any(agreement_of(fit) > _LEAST_TRIAL_AGREEMENT for fit in fits):
        fits = [[fit, *run][-1] for fit, run in zip(fits, runs, strict=True)]
    best = max(fits, key=lambda fit: _merit(pair, fit))
    return best, not doubt or (is_alike and _is_convincing(small, best, agreement_of))


def _is_convincing(
    pair: tuple[Thumbnail, Thumbnail], matrix: Doubles, agreement_of: Callable[[Doubles], float]
) -> bool:
    """Whether the edges agree, and clearly better than after a half turn: outlines alone agree in many positions."""
    grid, spans, values = pair[0].grid, long_axes(pair[0].grid), pair[0].values[0]
    masses = np.nan_to_num(values - np.fmin.reduce(values, axis=None)) + 1e-9
    indices = np.indices(grid.shape, sparse=True)[::-1]
    frame = frame_of(grid, grid.to_world([(masses * index).sum() / masses.sum() for index in indices]))
    signs = [2 * np.eye(3)[axis] - 1 for axis in range(3) if spans.all() or not spans[axis]]
    turned = [matrix @ frame @ np.diag([*sign, 1]) @ np.linalg.inv(frame) for sign in signs]
    found, *rivals = map(agreement_of, [matrix, *turned])
    # A small overlap agrees by chance.
    is_high = found * agreement(*pair, matrix)[1] ** 0.5 > _LEAST_EDGE_AGREEMENT
    return is_high and 1 - max(rivals, default=0) > _RIVALS_WORSE_BY * (1 - found)


def _distinct(shifts: list[Doubles], tolerance_mm: float) -> list[Doubles]:
    kept: list[Doubles] = []
    for shift in shifts:
        if all(np.linalg.norm(shift - other) > tolerance_mm for other in kept):
            kept.append(shift)
    return kept


def _merit(pair: tuple[Thumbnail, Thumbnail], matrix: Doubles) -> float:
    return float(merit(*agreement(*pair, matrix)))


def _is_slight(pair: tuple[Thumbnail, Thumbnail], matrix: Doubles, voxel_mm: float) -> bool:
    return bool(distances_mm(pair[0].grid, matrix, np.eye(4)) < _AGREES_WITHIN * voxel_mm)


def _stored_positions_agree(pair: tuple[Thumbnail, Thumbnail], best: Doubles, voxel_mm: float) -> bool:
    stored = _merit(pair, np.eye(4))
    return stored > 0 and (_is_slight(pair, best, voxel_mm) or stored >= _merit(pair, best))


def _simplest(rigid: Start, fixed: Grid) -> Start:
    """A small rotation is left to the flow: turning the moving image would blur it."""
    if not turns_less_than(rigid.matrix, _SMALL_ROTATION_DEGREES):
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
