"""The start for images of any contrast, in any position: edges propose transforms, and patches judge them."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from corelib.alignment.edge_votes import EDGE_PARTS, QUICK, THOROUGH, UPRIGHT_DEGREES, voted_matrices
from corelib.alignment.motions import distances_mm, turns_less_than
from corelib.alignment.patches import Patches
from corelib.alignment.pyramid import Pyramid
from corelib.alignment.thumbnails import spacing_for
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import long_axes
from corelib.kernels import cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage

_VOTE_VOXELS, _MOST_VOTE_VOXELS = 16**3, 64**3
# The spacing, in voxels of the vote; the number of patches and their side; the part of the candidates that go on.
_ROUNDS = ((0.8, 150, 3, 0.12), (0.55, 400, 3, 0.25), (0.38, 1000, 4, 1))
_STEPS = 6
# In voxels of the vote.
_NEAR_STORED, _SAME = 1.5, 1
# A score is clearly higher than another if it leads by this part of itself, beyond its uncertainty.
_LEAD = 0.15
# What a wrong place can score, should no rival have been found.
_LEAST_CLEAR = 0.08
# A smaller mask leaves too little context to find its place.
_LEAST_MASKED = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """`matrix` maps fixed to moving points. It `beats_stored` if it is clearly better than the stored positions."""

    matrix: Doubles
    beats_stored: bool


def searched(fixed: PreparedImage, moving: PreparedImage, guess: Doubles) -> Found:
    """Of the fits that are about as good as the best, the one that departs least from the stored positions."""
    cpu_kernels().load(("match_patches", "vote"))
    template, target = (Pyramid(_with_context(image)) for image in (fixed, moving))
    if is_swapped := target.size_mm() < template.size_mm():
        template, target, guess = target, template, np.linalg.inv(guess)
    grid = template.grid
    vote_mm = spacing_for(grid, _VOTE_VOXELS) * min(1.2 * template.size_mm() / spacing_for(grid, 1), 1)
    vote_mm = max(vote_mm, spacing_for(target.grid, _MOST_VOTE_VOXELS)) / (1 if long_axes(grid).all() else 2)
    # The finest level comes first, so that the others are made from it.
    for pyramid in (template, target):
        pyramid.level(vote_mm / EDGE_PARTS)
    rounds = [Patches(template, target, scale * vote_mm, count=count, side=side) for scale, count, side, _ in _ROUNDS]
    matrices, luck = np.array([np.eye(4), guess]), rounds[-1].uncertainty
    for effort in (QUICK, THOROUGH):
        matrices = np.concatenate([matrices, voted_matrices(template, target, vote_mm, effort)])
        for patches, (*_, part) in zip(rounds, _ROUNDS, strict=True):
            patches.calibrate(matrices)
            matrices, scores = patches.fitted(matrices, rigid=True, steps=_STEPS, tolerance=0.05)
            # Without overlap a score is exactly 0, which must not beat a poor one.
            scores[scores == 0] = -np.inf
            kept = _survivors(grid, matrices, scores, vote_mm, part)
            matrices, scores = matrices[kept], scores[kept]
        bar = (1 - _LEAD) * scores[0] - luck
        tiers, is_clear = _tiers(grid, matrices, vote_mm), bar > scores[1:].max(initial=_LEAST_CLEAR)
        _log.debug("The best starts score %s, in the tiers %s.", scores.round(2), tiers)
        if is_clear or (tiers[0] == 0 and bar > 0):
            break
    best = tiers[scores >= bar].argmin()
    stored = rounds[-1].scores(np.eye(4)[None])[0]
    beats_stored = not stored or stored < (1 - _LEAD) * scores[best] - luck
    if beats_stored and tiers[best] and not is_clear:
        _log.warning("No alignment of the images is clearly the best. Check the result, or give a start.")
    return Found(np.linalg.inv(matrices[best]) if is_swapped else matrices[best], bool(beats_stored))


def _with_context(image: PreparedImage) -> PreparedImage:
    return replace(image, region=None) if image.region is not None and image.region.mean() < _LEAST_MASKED else image


def _tiers(grid: Grid, matrices: Doubles, vote_mm: float) -> np.typing.NDArray[np.int_]:
    """0 near the stored positions, 1 if merely shifted, and 2 if turned."""
    is_near = distances_mm(grid, matrices, np.eye(4)) < _NEAR_STORED * vote_mm
    return np.where(is_near, 0, np.where(turns_less_than(matrices, UPRIGHT_DEGREES), 1, 2))


def _survivors(grid: Grid, matrices: Doubles, scores: Doubles, vote_mm: float, part: float) -> list[int]:
    """The best distinct candidates, in order, and the best of each tier."""
    kept: list[int] = []
    tiers, count = _tiers(grid, matrices, vote_mm), max(part * len(scores), 3)
    for index in np.argsort(-scores, kind="stable"):
        is_wanted = len(kept) < count or tiers[index] not in tiers[kept]
        if is_wanted and (distances_mm(grid, matrices[kept], matrices[index]) > _SAME * vote_mm).all():
            kept.append(index)
    return kept


@contextmanager
def unheard() -> Iterator[None]:
    """For a search that only checks a result: its doubts are no warnings about that result."""
    thread = threading.get_ident()

    def is_of_others(record: logging.LogRecord) -> bool:
        return record.thread != thread

    _log.addFilter(is_of_others)
    try:
        yield
    finally:
        _log.removeFilter(is_of_others)
