"""Measuring on the validation pairs which refinement helps a model."""

import logging
from typing import Any

import numpy as np

from corelib.alignment import Start
from corelib.errors import ChronoRegError
from corelib.learned.evaluation import dice_through
from corelib.learned.inference import Prediction, room_for
from corelib.learned.model import Model
from corelib.learned.pairing import Pairs, affordable
from corelib.learned.refinement import NONE, refinements_for
from corelib.learned.store import Store
from corelib.preprocessing.cohort import loaded
from corelib.preprocessing.intensities import prepared
from corelib.progress import Progress, silent
from corelib.training.process_group import ProcessGroup

_log = logging.getLogger(__name__)


def chosen_refinement(
    model: Model, store: Store, pairs: Pairs, processes: ProcessGroup, progress: Progress
) -> dict[str, Any]:
    """What model.json says of it. Only true labels count, and without any the model keeps the kind that it has."""
    kinds = [NONE, *refinements_for(has_labeller=model._labeller is not None)]

    def scores(numbers: tuple[int, int]) -> list[float] | None:
        """On the scans' own grids: labels that were resampled to the network's would hide much of a gain."""
        fixed, moving = (store.members[number].row for number in numbers)
        images, start = [loaded(row.image) for row in (fixed, moving)], Start("given", store.start(*numbers))
        try:
            with room_for(model, images[0].grid, images[1].grid, processes.device):
                scans = [prepared(image, None, "validation", raw=False) for image in images]
                prediction = Prediction(model, scans[0], scans[1], start, processes.device)
                found = dice_through(fixed, moving, (prediction.refined_field(silent, kind) for kind in kinds))
        except ChronoRegError as error:
            _log.warning("%s and %s did not help to choose the refinement. %s", fixed.subject, moving.subject, error)
            return None
        return [float(np.mean([*dice.values()] or 0)) for dice in found]

    labelled = affordable(store, [pair for pair in pairs if store.share_labels(*pair)])
    found = np.array([own for own in processes.map(scores, labelled, progress, "Choosing the refinement") if own])
    if not len(found):
        return dict(model.description["refinement"])
    return {
        "kind": kinds[surest_gain(found)],
        "pairs": len(found),
        "dice": dict(zip(kinds, found.mean(axis=0).tolist(), strict=True)),
    }


def surest_gain(scores: np.ndarray) -> int:
    """The column whose gain over the first is greatest, less its standard error. A gain by luck is not kept."""
    gains = scores - scores[:, :1]
    errors = gains.std(axis=0) / np.sqrt(max(len(gains) - 1, 1))
    return int((gains.mean(axis=0) - errors).argmax())
