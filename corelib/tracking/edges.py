"""Where the rays from a lesion's middle leave it."""

import math
from typing import NamedTuple

import numpy as np

from corelib.geometry.arrays import Doubles
from corelib.tracking.stacks import Marks, Singles, middle, spread
from corelib.tracking.stars import Star

# Of the contrast. The tissue round a lesion is not all alike, so a lesser fall makes an edge too.
_LEAST_FALL, _FULL_FALL = 0.35, 0.8
# Of its wall's contrast: a core that is darker is hollow, or dead.
_HOLLOW = 0.6


class Edges(NamedTuple):
    """Where each ray falls halfway from `inside` to what lies beyond it, and whether it falls at all.

    `blur_mm2` is the variance of the edge's blur. `clutter` is the part of the rays that do not fall to `outside`.
    """

    distances: Doubles
    open: Marks
    blur_mm2: float
    inside: float
    outside: float
    noise: float
    clutter: float


def edges_in(profiles: Singles, steps: Doubles, star: Star, voxel_mm: Doubles, level: float | None) -> Edges | None:
    """Of a bright lesion that is roughly the star. `steps` are the profiles' distances, and `level` its intensity."""
    shares, rows, step = steps / star.radii_mm[:, None], np.arange(len(profiles)), steps[:, 1]
    if not np.isfinite(core := profiles[shares <= 0.4]).all():
        return None
    inside, count = middle(core) if level is None else level, profiles.shape[1]
    profiles = np.where(np.isfinite(profiles), profiles, inside)
    outside = middle(profiles[::2][shares[::2] > 1.2], 0.3)
    start, inner = np.zeros_like(rows), profiles[rows, (0.4 * star.radii_mm / step).astype(int)]
    crest = np.where((shares > 0.3) & (shares < 1.2), profiles, -np.inf).argmax(axis=1)
    wall = middle(profiles[rows, crest], 0.35)
    if wall > outside and middle(profiles[shares <= 0.25]) < outside + _HOLLOW * (wall - outside):
        inside, start, inner = wall if level is None else level, crest, profiles[rows, crest]
    ahead = np.where(np.arange(count) >= start[:, None], profiles, np.inf)
    voxels_wide = 1.0
    for _ in range(2):
        limit = inside - _LEAST_FALL * (inside - outside)
        across = np.ceil((voxels_wide * voxel_mm + 0.05 * star.radius_mm) / step).astype(int)
        past = (first := (ahead < limit).argmax(axis=1)) + across
        beyond = profiles[rows, np.minimum(past, count - 1)]
        is_open = (first > start) & (past < count) & (beyond < limit)
        if inside <= outside or is_open.sum() < 0.2 * len(rows):
            return None
        outside = middle(beyond[is_open])
        # A blurred edge takes longer to reach what lies beyond it.
        slopes = (profiles[rows, first - 1] - profiles[rows, np.minimum(first + 1, count - 1)]) / (2 * step)
        voxels_wide = np.clip(0.9 * (inside - outside) / max(middle((slopes * voxel_mm)[is_open]), 1e-9), 1, 3)
    # Each ray falls to what lies beyond it: in brighter surroundings, a common level would be crossed too late.
    half = (inside + np.where(is_open, beyond, outside)) / 2
    first = np.where(is_open, (ahead < half[:, None]).argmax(axis=1), first)
    above, below = profiles[rows, first - 1], profiles[rows, first]
    fall = np.maximum(above - below, 1e-9)
    widths = ((inside - beyond) * step / fall)[is_open]
    further = profiles[rows, np.minimum(past + across, count - 1)]
    is_clear = is_open & (np.maximum(beyond, further) < inside - _FULL_FALL * (inside - outside))
    return Edges(
        distances=step * (first - (half - below) / fall),
        open=is_open,
        blur_mm2=float(np.mean(np.minimum(widths, 2 * middle(widths)) ** 2)) / (2 * np.pi),
        inside=inside,
        outside=outside,
        noise=math.hypot(spread(inner - middle(inner)), spread((further - beyond)[is_open])) / math.sqrt(2),
        clutter=1 - float(is_clear.mean()),
    )
