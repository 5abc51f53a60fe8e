"""Target registration error: unrounded distances in millimetres, in the moving image."""

from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Landmarks
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.results.measures import Tre

FEWEST_FOR_INTERVAL = 10
_RESAMPLES = 10_000
_MOST_RESAMPLED = 1000


@dataclass(frozen=True)
class LandmarkPairs:
    """Corresponding points that lie in both images, and the labels of those that do not."""

    labels: tuple[str, ...]
    fixed_mm: Doubles
    moving_mm: Doubles
    outside: tuple[str, ...]


@dataclass(frozen=True)
class LandmarkErrors:
    """For each pair: the error as stored, after the initial alignment, and after the registration."""

    pairs: LandmarkPairs
    before_mm: Doubles
    aligned_mm: Doubles
    after_mm: Doubles

    def summary(self) -> Tre:
        return {
            "before": float(self.before_mm.mean()),
            "after_init": float(self.aligned_mm.mean()),
            "mean": float(self.after_mm.mean()),
            "sd": float(self.after_mm.std(ddof=1)) if len(self.after_mm) > 1 else None,
            "p95": float(np.percentile(self.after_mm, 95)),
            "max": float(self.after_mm.max()),
        }


def pair_landmarks(fixed: Landmarks, moving: Landmarks, fixed_grid: Grid, moving_grid: Grid) -> LandmarkPairs:
    """By label where both lists hold the same distinct labels, and otherwise by order."""
    if len(fixed) != len(moving):
        raise ChronoRegError(
            f"There are {len(fixed)} fixed landmarks but {len(moving)} moving ones. Each needs its partner, in order."
        )
    partners = moving.points_mm
    rows = {label: row for row, label in enumerate(moving.labels)}
    if len(rows) == len(moving) and rows.keys() == set(fixed.labels):
        partners = partners[[rows[label] for label in fixed.labels]]
    in_fixed, in_moving = fixed_grid.contains(fixed.points_mm), moving_grid.contains(partners)
    inside, labels = in_fixed & in_moving, np.array(fixed.labels, object)
    if not inside.any():
        raise ChronoRegError(
            f"No landmark pair lies inside both images ({in_fixed.sum()} of {len(fixed)} are in the fixed image, "
            f"{in_moving.sum()} in the moving one).",
            "Check that the files are not swapped, and their coordinates.",
        )
    return LandmarkPairs(tuple(labels[inside]), fixed.points_mm[inside], partners[inside], tuple(labels[~inside]))


def landmark_errors(field: DisplacementField, pairs: LandmarkPairs) -> LandmarkErrors:
    mapped = (pairs.fixed_mm, apply_affine(field.initial_matrix, pairs.fixed_mm), field.to_moving(pairs.fixed_mm))
    return LandmarkErrors(pairs, *(np.linalg.norm(points - pairs.moving_mm, axis=1) for points in mapped))


def mean_interval(values: Doubles, *, seed: int = 0) -> tuple[float, float]:
    """A 95 % interval of the mean. Given the differences between two methods, it is the paired interval."""
    if len(values) > _MOST_RESAMPLED:
        reach = 1.96 * values.std(ddof=1) / np.sqrt(len(values))
        return float(values.mean() - reach), float(values.mean() + reach)
    means = np.random.default_rng(seed).choice(values, (_RESAMPLES, len(values))).mean(axis=1)
    low, high = np.percentile(means, (2.5, 97.5))
    return float(low), float(high)
