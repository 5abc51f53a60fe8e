"""`tune`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry import Landmarks, Volume
from corelib.progress import Progress, portion, silent
from corelib.quality.landmark_error import LandmarkPairs, pair_landmarks
from corelib.registration.requirements import check_grids, check_volumes
from corelib.registration.tuning.case import Case, landmarks_in, lung_case, lung_masks, whole_case
from corelib.registration.tuning.checkpoint import Checkpoint, fingerprint
from corelib.registration.tuning.results import Tuning
from corelib.registration.tuning.searching import tune_case
from corelib.settings.flow import parameter_values
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, Vary, check_lung

_log = logging.getLogger(__name__)


def tune(
    fixed: Volume,
    moving: Volume,
    *,
    fixed_landmarks: Landmarks | None = None,
    moving_landmarks: Landmarks | None = None,
    preset: str = RegistrationSettings.preset,
    params: Mapping[str, Any] | None = None,
    vary: Vary = (),
    search: str = TuningSettings.search,
    evaluations: int = TuningSettings.evaluations,
    seed: int = TuningSettings.seed,
    objective: str = TuningSettings.objective,
    lung: str | None = None,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    init: str = RegistrationSettings.init,
    device: str = RegistrationSettings.device,
    checkpoint: AnyPath | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Find the flow parameters that suit this pair, and register with them.

    `preset` and `params` are the untuned setting. `lung`, "left" or "right", crops to that lung. Trials are kept
    in the file `checkpoint`, and the same call resumes from it. The other arguments are those of `register`.

        result = corelib.tune(fixed, moving, evaluations=50)
        again = corelib.register(fixed, moving, params=result.params)
    """
    settings = RegistrationSettings(preset=preset, params=params or {}, init=init, device=device)
    tuning = TuningSettings(search=search, evaluations=evaluations, seed=seed, objective=objective, vary=vary)
    check_volumes(fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask)
    check_grids(fixed.grid, moving.grid)
    check_lung(lung)
    landmarks = None
    if fixed_landmarks is not None or moving_landmarks is not None:
        if not (isinstance(fixed_landmarks, Landmarks) and isinstance(moving_landmarks, Landmarks)):
            raise ChronoRegError("fixed_landmarks and moving_landmarks must both be corelib.Landmarks.")
        landmarks = pair_landmarks(fixed_landmarks, moving_landmarks, fixed.grid, moving.grid)
        if landmarks.outside and not lung:
            _log.warning("%d landmark pairs lie outside an image, and are left out.", len(landmarks.outside))

    task, report = (
        TuningProblem(settings, tuning, fixed, moving, fixed_mask, moving_mask, landmarks),
        progress or silent,
    )
    stored = task.checkpoint(None if checkpoint is None else checked_path(checkpoint), lung)
    (case,) = task.cases([lung], portion(report, 0, 0.02))
    return tune_case(case, settings.flow, tuning, stored, portion(report, 0.02, 1))[0]


@dataclass(frozen=True)
class TuningProblem:
    """All that the user gave. A lung of None is the whole image."""

    settings: RegistrationSettings
    tuning: TuningSettings
    fixed: Volume
    moving: Volume
    fixed_mask: Volume | None
    moving_mask: Volume | None
    landmarks: LandmarkPairs | None

    def __post_init__(self) -> None:
        self.tuning.space(self.settings.flow)
        if self.tuning.objective == "landmarks" and not self.landmarks:
            raise ChronoRegError("The objective 'landmarks' needs fixed and moving landmarks.")

    def checkpoint(self, path: Path | None, lung: str | None, *, overwrite: bool = False) -> Checkpoint:
        """The device is not part of a search's identity: it may go on elsewhere."""
        if path is None:
            return Checkpoint(None, {})
        untuned, landmarks = self.settings.flow, self.landmarks
        identity = {
            "images": fingerprint([self.fixed, self.moving]),
            "masks": fingerprint([self.fixed_mask, self.moving_mask]),
            "landmarks": landmarks and fingerprint([landmarks.fixed_mm, landmarks.moving_mm]),
            "parameters": parameter_values(untuned),
            "init": self.settings.init,
            "lung": lung,
            **vars(self.tuning),
            "vary": self.tuning.space_record(untuned),
        }
        return Checkpoint(path, identity, overwrite=overwrite)

    def cases(self, lungs: Sequence[str | None], progress: Progress) -> list[Case]:
        whole = whole_case(
            self.settings, self.fixed, self.moving, self.fixed_mask, self.moving_mask, self.landmarks, progress
        )
        masks = lung_masks(whole, self.fixed_mask, [*filter(None, lungs)]) if any(lungs) else {}
        cases = [lung_case(whole, masks, lung) if lung else whole for lung in lungs]
        for lung, case in zip(lungs, cases, strict=True):
            if self.landmarks and not case.landmarks:
                if self.tuning.objective == "landmarks":
                    raise ChronoRegError(f"No landmark lies in the {lung} lung.", "Add some, or tune it on keypoints.")
                _log.warning("No landmark lies in the %s lung, so it is tuned on keypoints.", lung)
        if self.landmarks and any(lungs):
            given = len(self.landmarks.labels) + len(self.landmarks.outside)
            if stray := given - sum(
                len(in_lung.labels) for side in masks if (in_lung := landmarks_in(self.landmarks, masks, side))
            ):
                _log.warning(
                    "%d of %d landmark pairs lie in neither lung or outside an image, and are left out.", stray, given
                )
        return cases
