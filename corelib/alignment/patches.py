"""Matching by local correlation. Each patch has its own gain, of either sign, so contrast and shading do not matter."""

import itertools
from collections import deque

import numpy as np

from corelib.alignment.motions import cayley, frame_of, generators_for
from corelib.alignment.pyramid import Pyramid
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.kernels import cpu_kernels

# As a part of the range of intensities.
_NOISE = 0.003
# No patch counts as a perfect match, or a few would outweigh the rest.
_TRUST = 0.95
# A patch that has been fitted to a wrong place scores about this many times as much as a shuffled one.
_CHANCE = 1.7
# As the kernel takes them: the patches of a register, and the registers of one thread's turn.
_GROUP, _GROUPS_PER_BLOCK = 16, 32
_REMEMBERED_STEPS = 5


class Patches:
    """Small cubes of the template, to be found in the target. Matrices map template to target points."""

    def __init__(self, template: Pyramid, target: Pyramid, spacing_mm: float, *, count: int, side: int) -> None:
        level, self._target = template.level(spacing_mm), target.level(spacing_mm)
        self.grid, self.spacing_mm, self._chance = level.grid, spacing_mm, 0.0
        # A flat patch is wider, so that it has about as many samples.
        sides = np.minimum(side if long_axes(self.grid).all() else round(side**1.5), self.grid.shape[::-1])
        lattice = np.array(list(itertools.product(*map(range, sides[::-1]))))[:, ::-1] - (sides - 1) / 2
        offsets = (lattice * np.maximum(self.grid.spacing_mm, spacing_mm)) @ self.grid.direction.T

        centres = _spread_points(level, 2 * count)
        # Flat patches say nothing, and their corners are enough to tell them.
        corners = _values_round(level, centres, offsets[(abs(lattice) == abs(lattice).max(axis=0)).all(axis=1)])
        centres = centres[np.fmax.reduce(corners) - np.fmin.reduce(corners) > 3 * _NOISE]
        self._count = min(count, len(centres)) // _GROUP * _GROUP or _GROUP * bool(len(centres))
        centres = centres[np.linspace(0, len(centres) - 1, self._count).astype(int)]

        self._frame = frame_of(self.grid, centres.mean(axis=0) if self._count else self.grid.centre_mm)
        places = np.vstack([apply_affine(np.linalg.inv(self._frame), centres).T, np.ones(self._count)])
        self._moments = np.einsum("an,bn->ab", places, places) / max(self._count, 1)
        self._centres, self._values = _grouped(places), _grouped(_values_round(level, centres, offsets))
        self._offsets = (offsets @ self._frame[:3, :3]).astype(np.float32)

    @property
    def uncertainty(self) -> float:
        """By how much a score may be lucky. In a small image the patches overlap, and so repeat each other."""
        return float(np.clip(np.prod(self.grid.shape) / len(self._offsets), 1, max(self._count, 1)) ** -0.5)

    def calibrate(self, matrices: Doubles) -> None:
        """Learn what patches score by chance at such places, so that mere overlap earns nothing."""
        shuffled = np.roll(self._values, len(self._values) // 3, axis=0)[..., ::-1].copy()
        total, count = self._sums(self._to_index(matrices[:: len(matrices) // 8 + 1]), shuffled)[:, 13, :2].sum(axis=0)
        self._chance = _CHANCE * total / max(count, 1)

    def scores(self, matrices: Doubles) -> Doubles:
        """About 0 by chance, exactly 0 without overlap, and up to 3 for a copy."""
        return self._matched(matrices, np.zeros((1, 4, 4)))[0]

    def fitted(self, matrices: Doubles, *, rigid: bool, steps: int, tolerance: float) -> tuple[Doubles, Doubles]:
        """Each matrix at its nearest maximum, to within `tolerance` voxels, and its score."""
        generators, matrices = generators_for(self.grid, rigid=rigid), np.array(matrices)
        # The mean square of the distance that the generators move the patches, in voxels.
        metric = np.einsum("gab,bc,hac->gh", generators, self._moments, generators) / self.spacing_mm**2
        scores, slopes, inverses = self._matched(matrices, generators)
        reaches, history = np.ones(len(matrices)), deque[tuple[Doubles, Doubles]](maxlen=_REMEMBERED_STEPS)
        for _ in range(steps):
            moves = _quasi_newton_steps(slopes, inverses, history)
            lengths = np.sqrt(abs(np.einsum("ng,gh,nh->n", moves, metric, moves))) + 1e-30
            moves *= np.minimum(reaches / lengths, 1)[:, None]
            lengths = np.minimum(lengths, reaches)
            if not len(active := np.flatnonzero(lengths > tolerance)):
                break
            motions = self._frame @ cayley(np.tensordot(moves[active], generators, 1)) @ np.linalg.inv(self._frame)
            tried = matrices[active] @ motions
            new_scores, new_slopes, new_inverses = self._matched(tried, generators)
            history.append((moves, np.zeros_like(moves)))
            history[-1][1][active] = slopes[active] - new_slopes
            better = new_scores > scores[active]
            reaches[lengths <= tolerance] = 0
            reaches[active] = np.where(better, np.minimum(2 * reaches[active], 1), lengths[active] / 3)
            taken = active[better]
            matrices[taken], scores[taken] = tried[better], new_scores[better]
            slopes[taken], inverses[taken] = new_slopes[better], new_inverses[better]
        return matrices, scores

    def _matched(self, matrices: Doubles, generators: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """Each matrix's score, its slopes along the generators, and the inverse of its damped curvature."""
        to_index = self._to_index(matrices)
        sums = self._sums(to_index, self._values)
        effects = (to_index[:, None] @ generators).reshape(len(matrices), -1, 12)
        curvatures = effects @ sums[:, :12] @ effects.transpose(0, 2, 1)
        damping = 1e-3 * abs(curvatures) + 1e-9 * abs(curvatures).max(axis=(1, 2), keepdims=True) + 1e-20
        inverses = np.linalg.inv(curvatures + np.eye(len(generators)) * damping)
        scores = (sums[:, 13, 0] - self._chance * sums[:, 13, 1]) / max(self._count, 1)
        return scores, np.einsum("nge,ne->ng", effects, sums[:, 12]), inverses

    def _to_index(self, matrices: Doubles) -> Doubles:
        return (self._target.grid.world_to_index @ matrices @ self._frame)[:, :3]

    def _sums(self, to_index: Doubles, values: Doubles) -> Doubles:
        out = np.zeros((len(to_index), len(values) // _GROUPS_PER_BLOCK + 1, 14, 12), np.float32)
        arrays = to_index.reshape(-1, 12).astype(np.float32), self._centres, self._offsets, values
        cpu_kernels().run("match_patches", self._target.array[None], *arrays, _NOISE**2, _TRUST, out)
        return out.sum(axis=1, dtype=np.float64)


def _quasi_newton_steps(slopes: Doubles, inverses: Doubles, history: deque[tuple[Doubles, Doubles]]) -> Doubles:
    """L-BFGS from Gauss-Newton's curvature, which is too high by whatever the images do not share."""

    def dot(first: Doubles, second: Doubles) -> Doubles:
        return (first * second).sum(axis=1, keepdims=True)

    steps, parts, stretch = slopes.copy(), [], np.full((len(slopes), 1), 2.0)
    for move, change in reversed(history):
        scale = np.divide(1, bend := dot(move, change), out=np.zeros_like(bend), where=bend > 1e-12)
        parts.append((move, change, scale, scale * dot(move, steps)))
        steps -= parts[-1][3] * change
    for move, change, scale, _ in parts[:1]:
        expected = dot(change, np.einsum("ngh,nh->ng", inverses, change)) + 1e-30
        stretch = np.where(scale > 0, np.clip(dot(move, change) / expected, 1, 16), 4)
    steps = stretch * np.einsum("ngh,nh->ng", inverses, steps)
    for move, change, scale, part in reversed(parts):
        steps += (part - scale * dot(change, steps)) * move
    return steps


def _values_round(image: Volume, centres_mm: Doubles, offsets_mm: Doubles) -> Doubles:
    """Of shape (offsets, centres)."""
    return values_at_points(image.array[None], image.grid, centres_mm[:, None] + offsets_mm, outside=np.nan)[0].T


def _grouped(rows: Doubles) -> Doubles:
    return np.ascontiguousarray(rows.reshape(len(rows), rows.shape[1] // _GROUP, _GROUP).swapaxes(0, 1), np.float32)


def _spread_points(image: Volume, count: int) -> Doubles:
    """Evenly over what may be matched. They lie between voxels, or interpolation would favour certain shifts."""
    random, usable = np.random.default_rng(0), np.isfinite(image.array)
    stride = max(int((np.count_nonzero(usable) / (30 * count)) ** (1 / 3)), 1)
    thinned = usable[:, ::stride, ::stride]
    places = np.flatnonzero(thinned)
    if not len(places):
        return np.zeros((0, 3))
    chosen = places[((np.arange(count) + random.random(count)) * len(places) / count).astype(int)]
    indices = np.transpose(np.unravel_index(chosen, thinned.shape)[::-1])
    jitter = random.random((count, 3)) * long_axes(image.grid)
    return image.grid.to_world((indices + jitter) * (stride, stride, 1) - long_axes(image.grid) / 2)
