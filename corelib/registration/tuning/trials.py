"""The trials of a search: how far each setting misses the targets, and whether it folds."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelib.flow import Flow, SolverContext, dense_field
from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import corners_mm
from corelib.geometry.regridding import blurring_bands, filtered
from corelib.geometry.volume import occupied_corners_mm
from corelib.progress import Progress
from corelib.registration.tuning import choosing
from corelib.registration.tuning.case import Case, Targets
from corelib.registration.tuning.checkpoint import Checkpoint, Outcome
from corelib.settings.flow import Parameters, overridden
from corelib.tuning.proposing import Params

# The part of the memory that a flow leaves free, and the most in all, in which trials keep what they share.
_SPARE_SHARE = 0.4
_MOST_SPARE_BYTES = 6 * 2**30

_log = logging.getLogger(__name__)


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


class TrialRunner:
    def __init__(self, case: Case, targets: Targets, largest: Parameters, *, hasty: bool) -> None:
        """`largest` is the setting that needs the most memory."""
        self._case, self._targets, self._kernels = case, targets, case.method.kernels
        fixed, moving = case.pair.images.fixed.grid, case.pair.images.moving.grid
        self._region = case.region and self._kernels.upload(case.region.array[None])
        focus_mm = targets.fixed_mm
        # A method that unfolds its own field need not be solved where no target lies.
        if not case.method.unfolds:
            focus_mm = np.vstack([focus_mm, occupied_corners_mm(case.region) if case.region else corners_mm(fixed)])
        spare = _SPARE_SHARE * (self._kernels.free_bytes() - case.method.working_bytes(fixed, moving, largest))
        self._context = SolverContext(min(max(spare, 0), _MOST_SPARE_BYTES), focus_mm, rough=True, hasty=hasty)

    def quickly(self, parameters: Parameters, progress: Progress) -> Outcome:
        began = time.perf_counter()
        flow = self._case.method.flow(self._kernels, self._case.pair.images, parameters, self._context, progress)
        mapped = flow.to_moving(self._kernels, self._targets.fixed_mm, self._case.pair.images.fixed.grid)
        errors = self._targets.errors_mm(mapped)
        if not np.isfinite(errors).all():
            return Outcome(np.full_like(errors, np.inf), 0, time.perf_counter() - began)
        return Outcome(errors, self._folded(flow), time.perf_counter() - began)

    def in_full(self, parameters: Parameters, progress: Progress) -> tuple[Outcome, DisplacementField]:
        """Exactly what `register` gives."""
        began, case = time.perf_counter(), self._case
        flow = case.method.flow(self._kernels, case.pair.images, parameters, SolverContext(), progress)
        field = dense_field(self._kernels, flow, case.fixed.grid)
        self.data_term, self.supported = flow.data_term, flow.supported
        mapped = self._targets.fixed_mm.copy()
        mapped[:, : field.grid.ndim] = field.to_moving(mapped[:, : field.grid.ndim])
        folded = field.jacobian().array.ravel() <= 0
        count = np.count_nonzero(folded & (case.region.array.ravel() > 0) if case.region else folded)
        return Outcome(self._targets.errors_mm(mapped), int(count), time.perf_counter() - began), field

    def _folded(self, flow: Flow) -> int:
        """Counted on the nodes, which for the paper's method are the voxels."""
        kernels, grid = self._kernels, self._case.pair.images.fixed.grid
        folded = kernels.jacobian(flow.vectors, np.diag(1 / flow.nodes.spacing_mm)) < 1e-30
        if self._region is None or not folded.any():
            return int(folded.sum().item())
        inside = filtered(kernels, self._region, blurring_bands(grid, flow.nodes, 0))
        return round((inside * folded).sum().item())


class Trials:
    """The trials so far. The first is the untuned setting, registered in full."""

    untuned_field: DisplacementField

    def __init__(
        self, runner: TrialRunner, untuned: Parameters, checkpoint: Checkpoint, planned: int, *, strict: bool
    ) -> None:
        self._runner, self._untuned, self._checkpoint = runner, untuned, checkpoint
        self._planned, self._strict = planned, strict
        self._params: list[dict[str, Any]] = []
        self._outcomes: list[Outcome] = []
        self._exact: dict[int, Doubles] = {}
        self._least_mm = np.inf

    def add(self, params: Params, progress: Progress) -> None:
        done, parameters = len(self._outcomes), overridden(self._untuned, params)

        def report(fraction: float, _: str = "") -> None:
            best = f"; best {self._least_mm:.3f} mm" if np.isfinite(self._least_mm) else ""
            progress((done + fraction) / self._planned, f"Trial {done + 1} of {self._planned}{best}")

        self._params.append({name: getattr(parameters, name) for name in params})
        outcome = stored = self._checkpoint.get(params)
        if not done:
            full, self.untuned_field = self._in_full(0, report)
            outcome = stored or full
        outcome = outcome or self._runner.quickly(parameters, report)
        if not stored:
            self._checkpoint.add(params, outcome)
        self._outcomes.append(outcome)
        if not self._excess(outcome) and outcome.errors_mm.mean() < self._least_mm:
            self._least_mm = outcome.errors_mm.mean()
            _log.info("Trial %d of %d: best so far %.3f mm", done + 1, self._planned, self._least_mm)
        point = {"trial": done + 1, "error_mm": outcome.errors_mm.mean(), "best_mm": self._least_mm}
        _log.debug("%s", point, extra={"point": point})
        report(1)

    def latest_cost(self, points: np.typing.NDArray[np.bool_]) -> float:
        latest, untuned = (float(self._outcomes[row].errors_mm[points].mean()) for row in (-1, 0))
        return choosing.penalised(latest, self._excess(self._outcomes[-1]), untuned)

    def confirmed_winner(self, progress: Progress, caution: choosing.Caution | None) -> tuple[int, DisplacementField]:
        """A trial is only an estimate, so the winner must still win once it is registered in full."""
        latest = 0, self.untuned_field
        while (best := choosing.winner(self.errors(), self.excess(), caution)) not in (0, latest[0]):
            full, field = self._in_full(best, lambda *_: progress(0, "Checking the best setting"))
            self._outcomes[best], latest = replace(self._outcomes[best], folded=full.folded), (best, field)
        exact = np.array([self._exact[0], self._exact[best]])
        return latest if choosing.winner(exact, self.excess()[[0, best]], caution) else (0, self.untuned_field)

    def exact_errors(self, choices: np.typing.NDArray[np.intp], progress: Progress) -> Doubles:
        """Each point's error under its own choice of trial, without the trials' approximations."""
        for row in set(choices.tolist()) - self._exact.keys():
            self._in_full(row, lambda *_: progress(1, "Scoring the unseen landmarks"))
        return np.array([self._exact[row][point] for point, row in enumerate(choices.tolist())])

    def errors(self) -> Doubles:
        return np.array([outcome.errors_mm for outcome in self._outcomes])

    def excess(self) -> Doubles:
        return np.array([self._excess(outcome) for outcome in self._outcomes])

    def rows(self, best: int) -> tuple[TuningTrial, ...]:
        return tuple(
            TuningTrial(
                params=params,
                error_mm=float((self._exact[row] if row == best else outcome.errors_mm).mean()),
                folded=outcome.folded,
                allowed=not self._excess(outcome),
                seconds=outcome.seconds,
            )
            for row, (params, outcome) in enumerate(zip(self._params, self._outcomes, strict=True))
        )

    def _in_full(self, row: int, progress: Progress) -> tuple[Outcome, DisplacementField]:
        outcome, field = self._runner.in_full(overridden(self._untuned, self._params[row]), progress)
        self._exact[row] = outcome.errors_mm
        return outcome, field

    def _excess(self, outcome: Outcome) -> int:
        """Without a mask from the user, a setting may fold as much as the untuned one does."""
        return max(outcome.folded - (0 if self._strict else self._outcomes[0].folded), 0)
