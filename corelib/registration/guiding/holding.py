"""The last step: the field meets each guiding point, keeps the rigid structures rigid, and does not fold."""

from collections.abc import Sequence

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, voxel_centres_mm
from corelib.kernels import cpu_kernels
from corelib.registration.guiding.region import Floats, Region, sampled
from corelib.registration.guiding.rigidity import Body, stiffened

_ROUNDS, _SMOOTHINGS = 12, 40
_LEAST_JACOBIAN = 0.1
# Enough for one low voxel, spread over its neighbourhood, to have an effect.
_SMOOTHING_GAIN = 20.0
# Wendland's function falls by at most 2.1 over its radius, so a pull of a fifth of that cannot fold by itself.
_RADII_PER_MISS = 5.0
# As parts of the reach.
_LEAST_RADIUS, _BLUR, _MET_WITHIN = 0.3, 0.04, 0.002
# Pairs that all but coincide share the difference between them.
_RIDGE = 0.01


def held(
    region: Region, vectors: Floats, before: Floats, fixed_mm: Doubles, moving_mm: Doubles, bodies: Sequence[Body]
) -> Floats:
    """Where the field `before` the guides was already all but folded, it need only not get worse."""
    jacobian = _jacobian(region, before)
    least = np.minimum(jacobian - abs(jacobian) / 10, _LEAST_JACOBIAN)
    vectors, loose = stiffened(region, vectors, bodies, fixed_mm, moving_mm)
    # The pull is narrow, since a small miss is as likely the guide's as the field's, unless that folds the field.
    radius_mm = max(_LEAST_RADIUS * region.reach_mm, 2 * region.grid.spacing_mm.max())
    for _ in range(_ROUNDS):
        met = vectors + loose * _pull(region, vectors, fixed_mm, moving_mm, radius_mm)
        vectors = _unfolded(region, met, least, loose)
        radius_mm *= 1 if vectors is met else 1.5
        misses = np.linalg.norm(region.mapped(vectors, fixed_mm) - moving_mm, axis=1)
        if misses.max(initial=0) < _MET_WITHIN * region.reach_mm:
            break
    if len(folded := np.argwhere((_jacobian(region, vectors) <= 0) & (jacobian > 0))):
        place = ", ".join(f"{value:.0f}" for value in region.grid.to_world(folded[len(folded) // 2, ::-1]))
        raise ChronoRegError(
            f"The guides near ({place}) mm cannot be followed without folding the field.",
            "Check them, add others between them, or let them reach further.",
        )
    return vectors


def _pull(region: Region, vectors: Floats, fixed_mm: Doubles, moving_mm: Doubles, least_mm: float) -> Floats:
    pull, misses = np.zeros_like(vectors), moving_mm - region.mapped(vectors, fixed_mm)
    radius_mm = min(max(_RADII_PER_MISS * np.linalg.norm(misses, axis=1).max(initial=0), least_mm), region.reach_mm)
    overlaps = _wendland(np.linalg.norm(fixed_mm[:, None] - fixed_mm, axis=-1) / radius_mm)
    for point, strength in zip(fixed_mm, np.linalg.solve(overlaps + _RIDGE * np.eye(len(misses)), misses), strict=True):
        box, part = box_round(region.grid, point[None], radius_mm)
        shape = _wendland(np.linalg.norm(voxel_centres_mm(part) - point, axis=-1) / radius_mm)
        pull[:, *box] += strength[:, None, None, None] * shape
    return pull


def _wendland(radii: Doubles) -> Doubles:
    return np.square(np.square((1 - radii).clip(0))) * (4 * radii + 1)


def _unfolded(region: Region, vectors: Floats, least: Floats, loose: Floats) -> Floats:
    grid, sigma_mm = region.grid, np.maximum(_BLUR * region.reach_mm, region.grid.spacing_mm)
    for _ in range(_SMOOTHINGS):
        if not (too_low := _jacobian(region, vectors) < least).any():
            break
        share = np.minimum(_SMOOTHING_GAIN * sampled(too_low[None], grid, grid, sigma_mm), 1) * loose * region.weights
        vectors = vectors + share * (sampled(vectors, grid, grid, sigma_mm) - vectors)
    return vectors


def _jacobian(region: Region, vectors: Floats) -> Floats:
    kernels = cpu_kernels()
    return kernels.jacobian(kernels.upload(vectors), region.grid.world_to_index[:3, :3])[0]
