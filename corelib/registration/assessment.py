"""The command's checks, radius and verdict, for a field in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.field import field_on
from corelib.progress import Progress, silent
from corelib.quality.landmark_error import landmark_errors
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


def assess_pair(
    pair: ImagePair,
    result: Registration | DisplacementField,
    settings: QualitySettings,
    device: str,
    progress: Progress,
) -> Assessment:
    found = assessing.assess(_solution(pair, result, device, settings.consistency), settings, progress)
    return Assessment(
        verdict=found.verdict["grade"],
        reasons=found.verdict["reasons"],
        notes=found.verdict["notes"],
        radius=found.radius,
        uncertainty=found.uncertainty,
        quality=found.quality,
    )


def _solution(pair: ImagePair, result: Registration | DisplacementField, device: str, both_ways: bool) -> Solution:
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
