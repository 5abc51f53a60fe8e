"""`assess`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from corelib.api.fields import FieldLike, field_from
from corelib.api.pairs import LandmarksLike, pair_from, points_from, structures_on
from corelib.api.structures import StructuresLike
from corelib.api.wording import listing
from corelib.errors import ChronoRegError
from corelib.geometry.volume import ImageLike
from corelib.progress import Progress, silent
from corelib.quality.landmark_error import pair_landmarks
from corelib.quality.structures import paired
from corelib.registration.assessment import Assessment, assess_pair
from corelib.registration.result import Registration
from corelib.settings.checking import check_options, checked
from corelib.settings.declaring import options_of
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings


@listing({name: one for name, one in options_of(QualitySettings).items() if name != "show_patient"}, "register")
@checked
def assess(
    fixed: ImageLike,
    moving: ImageLike,
    result: FieldLike,
    *,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    fixed_landmarks: LandmarksLike | None = None,
    moving_landmarks: LandmarksLike | None = None,
    fixed_structures: StructuresLike | None = None,
    moving_structures: StructuresLike | None = None,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
    **options: Any,
) -> Assessment:
    """Say how far to trust what `register` or `tune` returned for these images and masks, or any other field.

    `options` are the command's, such as `min_dice=0.9` or `uncertainty=False`.

        assessment = corelib.assess(fixed, moving, corelib.register(fixed, moving))
        print(assessment.verdict, *assessment.reasons)
    """
    check_options(options, options_of(QualitySettings))
    settings = QualitySettings(**options)
    if (fixed_landmarks is None) != (moving_landmarks is None):
        raise ChronoRegError("Give both fixed_landmarks and moving_landmarks.")
    pair = pair_from(fixed, moving, fixed_mask, moving_mask)
    first, second = points_from(pair, fixed_landmarks, moving_landmarks)
    if first is not None and second is not None:
        pair = replace(pair, landmarks=pair_landmarks(first, second, pair.fixed.grid, pair.moving.grid))
    structures = paired(
        structures_on(pair, "fixed", "fixed_structures", fixed_structures),
        structures_on(pair, "moving", "moving_structures", moving_structures),
    )
    given = result if isinstance(result, Registration) else field_from(result, "result", pair.fixed.grid)
    return assess_pair(replace(pair, structures=structures), given, settings, device, progress or silent)
