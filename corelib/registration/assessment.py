"""`assess`: the command's checks, radius and verdict, for a field in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Landmarks, Volume
from corelib.geometry.field import field_on
from corelib.geometry.structures import from_labels
from corelib.progress import Progress, silent
from corelib.quality.landmark_error import landmark_errors, pair_landmarks
from corelib.quality.structures import paired
from corelib.registration.methods import Solution, method_of
from corelib.registration.methods.imported import ImportedField
from corelib.registration.pair import ImagePair
from corelib.registration.qa import assessing
from corelib.registration.result import Registration
from corelib.registration.tuning import Tuning
from corelib.settings.flow import FeatureParameters, LinearParameters, NetworkParameters, PaperParameters
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import INITS, RegistrationSettings


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """`verdict` is "good", "check" or "failed", for these `reasons`. `notes` do not lower it.

    `radius` holds the true point of each fixed voxel with a probability of 95 %, in millimetres, or is None.
    `uncertainty` and `quality` are those blocks of result.json.
    """

    verdict: str
    reasons: Sequence[str]
    notes: Sequence[str]
    radius: Volume | None
    uncertainty: Mapping[str, Any]
    quality: Mapping[str, Any]


def assess(
    fixed: Volume,
    moving: Volume,
    result: Registration | DisplacementField,
    *,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    fixed_landmarks: Landmarks | None = None,
    moving_landmarks: Landmarks | None = None,
    fixed_structures: Volume | None = None,
    moving_structures: Volume | None = None,
    device: str = RegistrationSettings.device,
    progress: Progress | None = None,
    **options: Any,
) -> Assessment:
    """Say how far to trust what `register` or `tune` returned for these images and masks, or any other field.

    Structures are label maps. `options` are the command's, such as `min_dice=0.9` or `uncertainty=False`.

        assessment = corelib.assess(fixed, moving, corelib.register(fixed, moving))
        print(assessment.verdict, *assessment.reasons)
    """
    settings, pair = QualitySettings(**options), ImagePair(fixed, moving, fixed_mask, moving_mask)
    points, labels = (fixed_landmarks, moving_landmarks), (fixed_structures, moving_structures)
    if isinstance(fixed_landmarks, Landmarks) and isinstance(moving_landmarks, Landmarks):
        pair = replace(pair, landmarks=pair_landmarks(fixed_landmarks, moving_landmarks, fixed.grid, moving.grid))
    elif any(side is not None for side in points):
        raise ChronoRegError("Give both fixed_landmarks and moving_landmarks, as corelib.Landmarks.")
    if not all(side is None or isinstance(side, Volume) for side in labels):
        raise ChronoRegError("Structures must be label maps, as corelib.Volume.", "See read_volume.")
    pair = replace(pair, structures=paired(*(list(from_labels(side)) if side else [] for side in labels)))
    found = assessing.assess(_solution(pair, result, device, settings.consistency), settings, progress or silent)
    return Assessment(
        verdict=found.verdict["grade"],
        reasons=found.verdict["reasons"],
        notes=found.verdict["notes"],
        radius=found.radius,
        uncertainty=found.uncertainty,
        quality=found.quality,
    )


def _solution(pair: ImagePair, result: Registration | DisplacementField, device: str, both_ways: bool) -> Solution:
    if not isinstance(result, Registration | DisplacementField):
        raise ChronoRegError(
            f"result must be what register returns or a corelib.DisplacementField, not {type(result).__name__}.",
            "For a file or a result folder, pass what corelib.read_field returns.",
        )
    field, grid = result.field if isinstance(result, Registration) else result, pair.fixed.grid
    if field.grid != grid or pair.moving.grid.ndim != grid.ndim:
        raise ChronoRegError(
            "The field does not lie on the fixed image's grid, or the images are not both 2D or both 3D.",
            "Check that the images are not swapped. chronoreg import takes a field on another grid.",
        )
    if not isinstance(result, Registration):
        result = ImportedField(field_on(field, grid)).register(pair, silent)
    name = result.params.get("method")
    if name in (FeatureParameters.method, PaperParameters.method):
        settings = RegistrationSettings(params=result.params, device=device)
    elif name == LinearParameters.method:
        settings = RegistrationSettings(transform=result.transform, device=device)
    else:
        foreign = ImportedField(field)
        foreign.settings, foreign.is_for_one_patient = (
            RegistrationSettings(device=device),
            name != NetworkParameters.method,
        )
        return Solution(foreign, pair, result)
    if result.init in INITS:
        method = method_of(replace(settings, init=result.init))
    else:
        method, pair = method_of(replace(settings, init="none")), replace(pair, start=field.initial_matrix)
    reverse = (lambda progress: method.solve(pair.swapped(), progress).result.field) if both_ways else None
    solution = Solution(method, pair, result, reverse if result.supported else None)
    if isinstance(result, Tuning) and result.objective == "landmarks" and result.error and pair.landmarks:
        # The landmarks that it was tuned on are known by their errors.
        now, then = landmark_errors(field, pair.landmarks).after_mm, result.error.field_mm
        if now.shape == then.shape and np.allclose(now, then, atol=0.01):
            return replace(solution, saw_landmarks=True, held_out_mm=result.error.held_out_mm)
    return solution
