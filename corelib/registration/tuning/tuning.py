"""A tuning, from all that the user gave."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField
from corelib.progress import Progress, portion
from corelib.registration.methods import method_of
from corelib.registration.methods.flow import FlowMethod
from corelib.registration.pair import ImagePair, check_grids
from corelib.registration.start_checks import checked_start
from corelib.registration.tuning.case import Case, landmarks_in, lung_case, lung_masks, whole_case
from corelib.registration.tuning.checkpoint import Checkpoint, begun_with, fingerprint
from corelib.registration.tuning.search import Tuning, tune_case
from corelib.results.resuming import Identity
from corelib.settings.flow import given_values
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings
from corelib.tuning.parzen import require_optuna

_log = logging.getLogger(__name__)


def tune_pair(
    pair: ImagePair,
    settings: RegistrationSettings,
    tuning: TuningSettings,
    lung: str | None,
    checkpoint: Path | None,
    progress: Progress,
) -> Tuning:
    problem = TuningProblem(settings.as_begun(begun_with([checkpoint] if checkpoint else [])), tuning, pair)
    stored = problem.checkpoint(checkpoint, lung)
    (case,) = problem.cases([lung], portion(progress, 0, 0.02))
    return tune_case(case, tuning, stored, portion(progress, 0.02, 1))[0]


@dataclass(frozen=True)
class TuningProblem:
    """All that the user gave. A lung of None is the whole image."""

    settings: RegistrationSettings
    tuning: TuningSettings
    pair: ImagePair

    def __post_init__(self) -> None:
        self.tuning.space(self.settings.parameters)
        if self.tuning.search == "tpe":
            require_optuna()
        if self.pair.guides or self.settings.keep_rigid or isinstance(self.pair.start, DisplacementField):
            raise ChronoRegError(
                "Tuning takes no guides, and as a start only a matrix.", "Tune first, and register with its parameters."
            )
        if (start := self.pair.start) is not None:
            vars(self)["pair"] = replace(self.pair, start=checked_start(start, self.pair.fixed, self.pair.moving))
        if self.tuning.objective == "landmarks" and not self.pair.landmarks:
            raise ChronoRegError("The objective 'landmarks' needs fixed and moving landmarks.")

    def checkpoint(self, path: Path | None, lung: str | None, *, overwrite: bool = False) -> Checkpoint:
        if path is None:
            return Checkpoint(None, Identity())
        untuned, pair = self.settings.parameters, self.pair
        identity = Identity(
            self.settings,
            self.tuning,
            images=fingerprint([pair.fixed, pair.moving]),
            masks=fingerprint([pair.fixed_mask, pair.moving_mask]),
            landmarks=pair.landmarks and fingerprint([pair.landmarks.fixed_mm, pair.landmarks.moving_mm]),
            parameters=given_values(untuned),
            lung=lung,
            init="given" if isinstance(pair.start, np.ndarray) else self.settings.init,
            start=fingerprint([1000 * pair.start]) if isinstance(pair.start, np.ndarray) else None,
            vary=self.tuning.space_record(untuned),
        )
        return Checkpoint(path, identity, overwrite=overwrite)

    def cases(self, lungs: Sequence[str | None], progress: Progress) -> list[Case]:
        check_grids(self.pair.fixed.grid, self.pair.moving.grid)
        whole, landmarks = (
            whole_case(cast(FlowMethod, method_of(self.settings)), self.pair, progress),
            self.pair.landmarks,
        )
        masks = lung_masks(whole, self.pair.fixed_mask, [*filter(None, lungs)]) if any(lungs) else {}
        cases = [lung_case(whole, masks, lung) if lung else whole for lung in lungs]
        for lung, case in zip(lungs, cases, strict=True):
            if landmarks and not case.landmarks:
                if self.tuning.objective == "landmarks":
                    raise ChronoRegError(f"No landmark lies in the {lung} lung.", "Add some, or tune it on keypoints.")
                _log.warning("No landmark lies in the %s lung, so it is tuned on keypoints.", lung)
        if landmarks and any(lungs):
            given = len(landmarks.labels) + len(landmarks.outside)
            if stray := given - sum(
                len(in_lung.labels) for side in masks if (in_lung := landmarks_in(landmarks, masks, side))
            ):
                _log.warning(
                    "%d of %d landmark pairs lie in neither lung or outside an image, and are left out.", stray, given
                )
        return cases
