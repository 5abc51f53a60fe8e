"""The search on one case, and what it returns."""

import logging
import time
from dataclasses import dataclass

import numpy as np

from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles
from corelib.progress import Progress, portion
from corelib.quality.landmark_error import landmark_errors, mean_interval
from corelib.registration.methods.flow import UNSUPPORTED
from corelib.registration.result import Registration
from corelib.registration.tuning import choosing
from corelib.registration.tuning.case import Case, landmark_targets
from corelib.registration.tuning.checkpoint import Checkpoint
from corelib.registration.tuning.keypoints import keypoint_caution, keypoint_targets
from corelib.registration.tuning.trials import TrialRunner, Trials, TuningTrial
from corelib.settings.flow import overridden, parameter_values
from corelib.settings.tuning import TuningSettings
from corelib.tuning.minimising import run_chains
from corelib.tuning.proposing import Params, planned_evaluations

_log = logging.getLogger(__name__)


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


def tune_case(
    case: Case, settings: TuningSettings, checkpoint: Checkpoint, progress: Progress
) -> tuple[Tuning, DisplacementField]:
    """The result, and the untuned field."""
    untuned = case.method.settings.parameters
    began, space = time.perf_counter(), settings.space(untuned)
    # The smaller each length and factor, the more memory.
    largest = overridden(untuned, {name: min(values.at(0), values.at(1)) for name, values in space.items()})
    case.method.check_memory(case.fixed.grid, case.moving.grid, largest)
    steering = case.landmarks if settings.objective != "keypoints" else None
    if checkpoint.targets:
        _log.info("Resuming after %d trials.", len(checkpoint))
    targets = checkpoint.targets or (
        landmark_targets(steering) if steering else keypoint_targets(case, portion(progress, 0, 0.03))
    )
    checkpoint.begin(targets)

    count = len(targets.fixed_mm)
    holds_out = steering is not None and count >= choosing.FEWEST_TO_HOLD_OUT
    # An adaptive search follows the errors that it sees, so it runs as two chains, each blind to half of the landmarks.
    guides = choosing.halves(count, settings.seed) if holds_out and settings.is_adaptive else [np.full(count, True)]
    start = {name: getattr(untuned, name) for name in space}
    planned = planned_evaluations(space, settings, start)
    # Settings differ far more at keypoints than at landmarks, so haste does not reorder them there.
    runner = TrialRunner(case, targets, largest, hasty=steering is None and "warps" not in space)
    trials = Trials(runner, untuned, checkpoint, planned, strict=case.strict)

    def evaluate(params: Params) -> list[float]:
        trials.add(params, portion(progress, 0.03, 0.97))
        return [trials.latest_cost(guide) for guide in guides]

    visited = run_chains(evaluate, space, settings, start, case.method.annealing_temperature, chains=len(guides))
    caution = None if steering else keypoint_caution(case, targets)
    best, field = trials.confirmed_winner(portion(progress, 0.97, 1), caution)
    rows = trials.rows(best)
    _remark(rows, best, on_keypoints=steering is None)

    if not runner.supported:
        _log.warning(UNSUPPORTED)
    error = None
    if case.landmarks:
        field_mm, untuned_mm = (landmark_errors(f, case.landmarks).after_mm for f in (field, trials.untuned_field))
        held_out = None if steering else field_mm
        if holds_out:
            blind = list(zip(guides, reversed(visited), strict=True))
            held_out = trials.exact_errors(choosing.cross_fitted(trials.errors(), trials.excess(), blind), progress)
        error = TunedError(labels=case.landmarks.labels, held_out_mm=held_out, untuned_mm=untuned_mm, field_mm=field_mm)
        _remark_on(error)
    progress(1, "Tuned")
    result = Tuning(
        field=field,
        params=parameter_values(overridden(untuned, rows[best].params)),
        init=case.pair.init,
        device=case.method.device,
        seconds=case.pair.seconds + time.perf_counter() - began,
        data_term=runner.data_term,
        supported=runner.supported,
        trials=rows,
        best=rows[best],
        objective="landmarks" if steering else "keypoints",
        points=count,
        error=error,
    )
    return result, trials.untuned_field


def _remark(trials: tuple[TuningTrial, ...], best: int, *, on_keypoints: bool) -> None:
    if not trials[best].allowed:
        _log.warning(
            "Every setting that was tried folds in the mask, so none won. The result is the one that folds least. "
            "Try a higher smoothness, or the default preset."
        )
    elif not trials[0].allowed and trials[best].error_mm > trials[0].error_mm:
        _log.warning("The untuned setting has a smaller error, but cannot win: it folds in the mask.")
    elif trials[best].folded:
        _log.warning(
            "Where it counts, the best setting folds in %d voxels and the untuned one in %d. A fixed mask rules out "
            "settings that fold in it.", trials[best].folded, trials[0].folded,
        )  # fmt: skip
    if on_keypoints and not best:
        _log.info("No setting was clearly better than the untuned one, so that is kept.")


def _remark_on(error: TunedError) -> None:
    if error.held_out_mm is None:
        _log.warning(
            "%d landmarks are too few to hold any out; that takes %d. The error is measured on the landmarks that it "
            "was tuned on, so it is optimistic. With the objective 'keypoints', they would only score the result.",
            len(error.labels), choosing.FEWEST_TO_HOLD_OUT,
        )  # fmt: skip
    elif (
        len(error.labels) >= choosing.FEWEST_TO_HOLD_OUT and mean_interval(error.held_out_mm - error.untuned_mm)[0] > 0
    ):
        _log.warning("On landmarks that the search never saw, the untuned setting has the smaller error.")
