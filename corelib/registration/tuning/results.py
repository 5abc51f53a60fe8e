"""What tuning returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corelib.geometry.arrays import Doubles
from corelib.registration.result import Registration


@dataclass(frozen=True, kw_only=True)
class TuningTrial:
    """One setting: the varied `params`, the mean error at the objective's points, and the voxels that it folds.

    `allowed` is False where it folds too many to win. The error is infinite where the solver diverged.
    """

    params: Mapping[str, Any]
    error_mm: float
    folded: int
    allowed: bool
    seconds: float


@dataclass(frozen=True, kw_only=True)
class TunedError:
    """The error at each of the user's landmarks.

    `held_out_mm` is the honest figure: each landmark under a setting that was found without it. It is None with too
    few landmarks to hold any out. `field_mm` is the returned field's, and is optimistic if it was tuned on them.
    """

    labels: tuple[str, ...]
    held_out_mm: Doubles | None
    untuned_mm: Doubles
    field_mm: Doubles


@dataclass(frozen=True, kw_only=True)
class Tuning(Registration):
    """The registration with the best setting, and how that was found. `seconds` covers the whole search.

    `trials` starts with the untuned setting. `objective` is "landmarks" or "keypoints", of which there were
    `points`. `error` is None without landmarks.
    """

    trials: tuple[TuningTrial, ...]
    best: TuningTrial
    objective: str
    points: int
    error: TunedError | None
