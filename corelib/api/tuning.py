"""`tune`."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from corelib.api.fields import FieldLike
from corelib.api.pairs import LandmarksLike, pair_from, points_from, remember_images, start_from
from corelib.api.wording import listing
from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry.volume import ImageLike
from corelib.progress import Progress, silent
from corelib.quality.landmark_error import pair_landmarks
from corelib.registration.pair import check_grids
from corelib.registration.tuning import Tuning
from corelib.registration.tuning.tuning import tune_pair
from corelib.settings.checking import check_options, checked
from corelib.settings.declaring import options_of
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, Vary, check_lung

_log = logging.getLogger(__name__)


@listing(options_of(TuningSettings), "tune")
@checked
def tune(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    fixed_landmarks: LandmarksLike | None = None,
    moving_landmarks: LandmarksLike | None = None,
    preset: str = RegistrationSettings.preset,
    params: Mapping[str, Any] | None = None,
    vary: Vary | str | None = (),
    search: str = TuningSettings.search,
    evaluations: int = TuningSettings.evaluations,
    seed: int = TuningSettings.seed,
    objective: str = TuningSettings.objective,
    lung: str | None = None,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    init: str | ArrayLike | FieldLike = RegistrationSettings.init,
    device: str = RegistrationSettings.device,
    checkpoint: AnyPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Tuning:
    """Find the flow parameters that suit this pair, and register with them.

    `preset` and `params` are the untuned setting. `lung`, "left" or "right", crops to that lung. Trials are kept
    in the file `checkpoint`, and the same call resumes from it. The other arguments are those of `register`,
    but `init` must be rigid or affine.

        result = corelib.tune(fixed, moving, evaluations=50)
        again = corelib.register(fixed, moving, params=result.params)
    """
    check_options(options, options_of(RegistrationSettings))
    settings = RegistrationSettings(preset=preset, params=params or {}, device=device, **options)
    tuning = TuningSettings(search=search, evaluations=evaluations, seed=seed, objective=objective, vary=vary or ())
    check_lung(lung)
    if (fixed_landmarks is None) != (moving_landmarks is None):
        raise ChronoRegError("fixed_landmarks and moving_landmarks must both be given.")
    pair = pair_from(fixed, moving, fixed_mask, moving_mask)
    check_grids(pair.fixed.grid, pair.moving.grid)
    (name, start), (first, second) = start_from(init, pair), points_from(pair, fixed_landmarks, moving_landmarks)
    if first is not None and second is not None:
        pair = replace(pair, landmarks=(landmarks := pair_landmarks(first, second, pair.fixed.grid, pair.moving.grid)))
        if landmarks.outside and not lung:
            _log.warning("%d landmark pairs lie outside an image, and are left out.", len(landmarks.outside))
    path = None if checkpoint is None else checked_path(checkpoint)
    result = tune_pair(replace(pair, start=start), replace(settings, init=name), tuning, lung, path, progress or silent)
    remember_images(result, pair)
    return result
