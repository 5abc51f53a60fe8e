"""One trial: how far a setting misses the targets, and whether it folds."""

import time
from dataclasses import dataclass

import numpy as np

from corelib.flow import Flow, SolverContext, dense_field, optical_flow, working_bytes
from corelib.geometry import DisplacementField
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import corners_mm
from corelib.geometry.regridding import blurring_bands, filtered
from corelib.geometry.volume import occupied_corners_mm
from corelib.progress import Progress
from corelib.registration.tuning.case import Case
from corelib.registration.tuning.targets import Targets
from corelib.settings.flow import FlowParameters, PaperParameters

# The part of the memory that a flow leaves free, and the most in all, in which trials keep what they share.
_SPARE_SHARE = 0.4
_MOST_SPARE_BYTES = 6 * 2**30


@dataclass(frozen=True)
class Outcome:
    """The error at each target, infinite where the solver diverged, and the folded voxels of the case's region."""

    errors_mm: Doubles
    folded: int
    seconds: float


class TrialRunner:
    def __init__(self, case: Case, targets: Targets, largest: FlowParameters, *, hasty: bool) -> None:
        """`largest` is the setting that needs the most memory."""
        self._case, self._targets, self._kernels = case, targets, case.pair.kernels
        fixed, moving = case.pair.scans.fixed.grid, case.pair.scans.moving.grid
        self._region = case.region and self._kernels.upload(case.region.array[None])
        focus_mm = targets.fixed_mm
        # The other method unfolds its own field, so it need not be solved where no target lies.
        if isinstance(largest, PaperParameters):
            focus_mm = np.vstack([focus_mm, occupied_corners_mm(case.region) if case.region else corners_mm(fixed)])
        spare = _SPARE_SHARE * (self._kernels.free_bytes() - working_bytes(fixed, moving, largest))
        self._shortcuts = SolverContext(min(max(spare, 0), _MOST_SPARE_BYTES), focus_mm, rough=True, hasty=hasty)

    def quickly(self, parameters: FlowParameters, progress: Progress) -> Outcome:
        began = time.perf_counter()
        flow = optical_flow(self._kernels, self._case.pair.scans, parameters, self._shortcuts, progress)
        mapped = flow.to_moving(self._kernels, self._targets.fixed_mm, self._case.pair.scans.fixed.grid)
        errors = self._targets.errors_mm(mapped)
        if not np.isfinite(errors).all():
            return Outcome(np.full_like(errors, np.inf), 0, time.perf_counter() - began)
        return Outcome(errors, self._folded(flow), time.perf_counter() - began)

    def in_full(self, parameters: FlowParameters, progress: Progress) -> tuple[Outcome, DisplacementField]:
        """Exactly what `register` gives."""
        began, case = time.perf_counter(), self._case
        flow = optical_flow(self._kernels, case.pair.scans, parameters, SolverContext(), progress)
        field = dense_field(self._kernels, flow, case.fixed.grid)
        mapped = self._targets.fixed_mm.copy()
        mapped[:, : field.grid.ndim] = field.to_moving(mapped[:, : field.grid.ndim])
        folded = field.jacobian().array.ravel() <= 0
        count = np.count_nonzero(folded & (case.region.array.ravel() > 0) if case.region else folded)
        return Outcome(self._targets.errors_mm(mapped), int(count), time.perf_counter() - began), field

    def _folded(self, flow: Flow) -> int:
        """Counted on the nodes, which for the paper's method are the voxels."""
        kernels, grid = self._kernels, self._case.pair.scans.fixed.grid
        folded = kernels.jacobian(flow.vectors, np.diag(1 / flow.nodes.spacing_mm)) < 1e-30
        if self._region is None or not folded.any():
            return int(folded.sum().item())
        inside = filtered(kernels, self._region, blurring_bands(grid, flow.nodes, 0))
        return round((inside * folded).sum().item())
