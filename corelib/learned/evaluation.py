"""Scoring a model on a pair of the test split, just as a user would register it."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField
from corelib.learned.inference import Prediction, room_for
from corelib.learned.model import Model
from corelib.preprocessing.cohort import CohortRow, loaded
from corelib.preprocessing.intensities import prepared
from corelib.progress import silent
from corelib.quality.overlap import dice_by_label, resampled_labels, shared_labels
from corelib.settings.checking import checked

STAGES = ("start", "network", "refined")


@dataclass(frozen=True, kw_only=True)
class PairScore:
    """Each is by stage: start, network and refined. `dice` is then by label, and empty without labels."""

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
    with room_for(model, images[0].grid, images[1].grid, device):
        began = time.perf_counter()
        scans = [prepared(image, None, "test", raw=False) for image in images]
        prediction = Prediction(model, scans[0], scans[1], "auto", device)
        fields, seconds = {"network": prediction.field()}, {"network": time.perf_counter() - began}
        fields["refined"], seconds["refined"] = prediction.refined_field(silent), time.perf_counter() - began
    folded = {stage: 100 * float((field.jacobian().array <= 0).mean()) for stage, field in fields.items()}
    return PairScore(
        fixed=fixed.subject,
        moving=moving.subject,
        dice=_dice(fixed, moving, fields),
        folded_percent=folded,
        seconds=seconds,
    )


def _dice(fixed: CohortRow, moving: CohortRow, fields: dict[str, DisplacementField]) -> dict[str, dict[int, float]]:
    if fixed.label is None or moving.label is None:
        return {stage: {} for stage in STAGES}
    grid, source = fields["network"].grid, loaded(moving.label)
    wanted = resampled_labels(loaded(fixed.label), grid, np.eye(4))
    labels, start = shared_labels(wanted, source.array), fields["network"].initial_matrix
    return {
        stage: dice_by_label(wanted, resampled_labels(source, grid, fields.get(stage, start)), labels)
        for stage in STAGES
    }
