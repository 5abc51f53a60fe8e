"""Scoring a model, and untrained optical flow, on a pair of the test split, just as a user would register it."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from corelib.alignment import start_of_flow
from corelib.errors import ChronoRegError
from corelib.flow import AlignedPair, SolverContext, dense_field
from corelib.flow.feature_flow import feature_flow
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.volume import volume_in_3d
from corelib.kernels import cpu_kernels, load_for_flow
from corelib.learned.inference import Prediction, room_for
from corelib.learned.model import Model
from corelib.preprocessing.cohort import CohortRow, loaded
from corelib.preprocessing.cone_beam import within_field_of_view
from corelib.preprocessing.intensities import prepared
from corelib.progress import silent
from corelib.quality.overlap import dice_by_label, resampled_labels, shared_labels
from corelib.settings.checking import checked
from corelib.settings.flow import FeatureParameters

STAGES = ("start", "network", "refined", "flow")


@dataclass(frozen=True, kw_only=True)
class PairScore:
    """Each is by stage: start, network, refined, and untrained flow. `dice` is then by label, or empty without any."""

    fixed: str
    moving: str
    dice: dict[str, dict[int, float]]
    folded_percent: dict[str, float]
    seconds: dict[str, float]

    @checked
    def mean_dice(self, stage: str) -> float | None:
        if stage not in self.dice:
            raise ChronoRegError(f"stage must be one of {', '.join(self.dice)}, not {stage!r}.")
        return float(np.mean([*self.dice[stage].values()])) if self.dice[stage] else None


def score_pair(model: Model, fixed: CohortRow, moving: CohortRow, device: torch.device) -> PairScore:
    """On the fixed image's own grid, with nearest-neighbour labels."""
    images = [loaded(row.image) for row in (fixed, moving)]
    load_for_flow(cpu_kernels(), FeatureParameters.method)
    with room_for(model, images[0].grid, images[1].grid, device):
        began = time.perf_counter()
        scans = [prepared(image, None, "test", raw=False) for image in images]
        prediction = Prediction(model, scans[0], scans[1], "auto", device)
        fields, seconds = {"network": prediction.field()}, {"network": time.perf_counter() - began}
        fields["refined"], seconds["refined"] = prediction.refined_field(silent), time.perf_counter() - began
    began = time.perf_counter()
    fields["flow"], seconds["flow"] = untrained_flow(*images), time.perf_counter() - began
    folded = {stage: 100 * float((field.jacobian().array <= 0).mean()) for stage, field in fields.items()}
    dice = dice_through(fixed, moving, [fields.get(stage, fields["network"].initial_matrix) for stage in STAGES])
    return PairScore(
        fixed=fixed.subject,
        moving=moving.subject,
        dice=dict(zip(STAGES, dice, strict=True)),
        folded_percent=folded,
        seconds=seconds,
    )


def untrained_flow(fixed: Volume, moving: Volume) -> DisplacementField:
    """The flow of `register --init affine --device cpu`. That is the start that suits two patients."""
    scans = [within_field_of_view(prepared(image, None, "test", raw=False), image) for image in (fixed, moving)]
    # Its doubts about a start would pass for doubts about the model.
    logger = logging.getLogger("corelib.alignment")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        pair = AlignedPair(scans[0], scans[1], start_of_flow(scans[0], scans[1], "affine").matrix)
    finally:
        logger.setLevel(level)
    flow = feature_flow(cpu_kernels(), pair, FeatureParameters(), SolverContext(), silent)
    return dense_field(cpu_kernels(), flow, grid_in_3d(fixed.grid))


def dice_through(
    fixed: CohortRow, moving: CohortRow, mappings: Iterable[DisplacementField | Doubles]
) -> list[dict[int, float]]:
    """By label, for each field on the fixed image's 3D grid or matrix. It is empty unless both have labels."""
    if fixed.label is None or moving.label is None:
        return [{} for _ in mappings]
    grid, source = grid_in_3d(loaded(fixed.image).grid), volume_in_3d(loaded(moving.label))
    wanted = resampled_labels(volume_in_3d(loaded(fixed.label)), grid, np.eye(4))
    labels = shared_labels(wanted, source.array)
    return [dice_by_label(wanted, resampled_labels(source, grid, mapping), labels) for mapping in mappings]
