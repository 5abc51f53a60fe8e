"""Training PaIRNet on a cohort, and testing it on subjects that it has not seen."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.longitudinal.dataset import VisitDataset, read_dataset
from corelib.longitudinal.model import KIND, Model, assembled, description_of
from corelib.longitudinal.recipe import ComparisonRecipe
from corelib.preprocessing.cohort import CohortRow
from corelib.progress import Progress, portion, silent
from corelib.quality.ordering import doubts, evaluate_order
from corelib.settings.checking import check_options, checked
from corelib.settings.comparison import ComparisonTraining
from corelib.settings.declaring import options_of
from corelib.training.devices import needing_memory
from corelib.training.folder import History, ModelFolder
from corelib.training.loop import best_row
from corelib.training.process_group import ProcessGroup, joined
from corelib.training.rows import require_rows
from corelib.training.run_sequence import Outcome, RunSequence
from corelib.training.splits import unit_of
from corelib.training.tensor_files import Tensors, prefixed

# Activations and their gradients, in floats for each pixel of a batch, rounded up.
_FLOATS_PER_PIXEL = {"small": 120, "resnet18": 300}

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """`score` is relative to the subject's first image. It is from the network of `fold`, which did not see it."""

    row: CohortRow
    fold: int
    score: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Training:
    """`history` has a row for each validation of each run. `evaluation` sums up `predictions`, as in result.json."""

    model: Model
    history: History
    predictions: list[Prediction]
    evaluation: dict[str, Any] | None


@checked
def train(
    cohort: Sequence[CohortRow],
    out: AnyPath,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Training:
    """Train, test on held-out subjects, and write the model to the folder `out`. The same call resumes.

    Rows with a `target` teach its change; rows without teach the order of their times. `settings` are the options of
    `chronoreg train-comparison`. `progress(fraction, activity)` cancels by raising.

        training = corelib.longitudinal.train(corelib.read_visits("visits.csv"), "model")
    """
    check_options(settings, options_of(ComparisonTraining))
    return train_on_visits(cohort, out, ComparisonTraining(**settings), overwrite, progress or silent)[0]


def train_on_visits(
    cohort: Sequence[CohortRow], out: AnyPath, settings: ComparisonTraining, overwrite: bool, progress: Progress
) -> tuple[Training, VisitDataset, ProcessGroup]:
    require_rows(cohort)
    folder = ModelFolder(out, KIND, overwrite=overwrite)
    with joined(settings.device) as processes:
        dataset = read_dataset(cohort, settings, processes, portion(progress, 0, 0.05))
        settings, folds = dataset.settings, len(dataset.splits)
        checkpoint = folder.resume(settings, dataset.digest, processes.size)
        sequence = RunSequence(folder, checkpoint, processes, alone=folds * len(settings.rates) == 1)
        _announce(dataset, processes)
        needed = (
            4 * _FLOATS_PER_PIXEL[settings.backbone] * (settings.batch_size or 0) * math.prod(dataset.viewport.shape)
        )
        scores, history, members, weights = np.full(len(dataset.rows), np.nan), History(), [], Tensors()
        remedy = "Choose a smaller side or batch size."
        with needing_memory(processes.device, needed, "This training", remedy), folder.scratch(processes):
            for fold in range(folds):
                share = portion(progress, 0.05 + 0.93 * fold / folds, 0.05 + 0.93 * (fold + 1) / folds)
                recipe, outcome = _best_run(dataset, fold, sequence, processes, share, history)
                tested = [row for rows in dataset.subjects(fold, "test") for row in rows]
                scores[tested] = recipe.scores(tested)
                members += recipe.description(best_row(outcome.history))["networks"]
                weights |= prefixed(str(fold), outcome.weights)
            progress(0.98, "Testing")
            evaluation = _evaluation(dataset, scores)
            description = description_of(settings, dataset.viewport, members, supervised=dataset.supervised)
            description["doubts"] = list(doubts(evaluation))
            description["usual_change"] = evaluation["usual_change"] if evaluation else 0.0
            if processes.is_main:
                folder.publish(weights, description)
        for doubt in description["doubts"]:
            _log.warning("%s", doubt)
    model, predictions = assembled(description, weights), _predictions(dataset, scores)
    return Training(model=model, history=history, predictions=predictions, evaluation=evaluation), dataset, processes


def _announce(dataset: VisitDataset, processes: ProcessGroup) -> None:
    viewport = dataset.viewport
    _log.info(
        "Training on %s: %d subjects, %d for validation and %d for the test%s. The network sees %s pixels%s.",
        processes.device.type,
        *(len(dataset.subjects(0, split)) for split in ("train", "val", "test")),
        f", in the first of {len(dataset.splits)} folds" if len(dataset.splits) > 1 else "",
        " x ".join(map(str, viewport.shape[::-1])),
        f" of {viewport.pixel_mm:.3g} mm" if viewport.pixel_mm else "",
    )


def _best_run(
    dataset: VisitDataset,
    fold: int,
    sequence: RunSequence,
    processes: ProcessGroup,
    progress: Progress,
    history: History,
) -> tuple[ComparisonRecipe, Outcome]:
    """Of one run for each learning rate. Their rows are added to `history`."""
    rates, runs = dataset.settings.rates, []
    for number, rate in enumerate(rates):
        if len(rates) * len(dataset.splits) > 1:
            _log.info("Fold %d of %d, at a learning rate of %g.", fold + 1, len(dataset.splits), rate)
        recipe = ComparisonRecipe(dataset, fold, rate, processes)
        share = portion(progress, number / len(rates), (number + 1) / len(rates))
        outcome = sequence.fit(recipe, recipe.plan, share, may_diverge=len(rates) > 1)
        history += [{"fold": fold + 1, "learning_rate": rate, **row} for row in outcome.history]
        if outcome.weights:
            runs.append((recipe, outcome))
        else:
            _log.info("The loss diverged at a learning rate of %g.", rate)
    if not runs:
        raise ChronoRegError("The loss diverged at every learning rate.", "Check the images and the targets.")
    recipe, outcome = max(runs, key=lambda run: best_row(run[1].history)["val_score"])
    recipe.network.eval().load_state_dict(outcome.weights)
    return recipe, outcome


def _evaluation(dataset: VisitDataset, scores: np.ndarray) -> dict[str, Any] | None:
    if not len(tested := np.flatnonzero(np.isfinite(scores))):
        return None
    rows = [dataset.rows[number] for number in tested]
    rivals = {"brightness": dataset.brightness[tested], "measure": np.array([row.measure for row in rows], float)}
    subjects, units = [str(row.subject) for row in rows], list(map(unit_of, rows))
    return evaluate_order(subjects, units, dataset.truth[tested], scores[tested], rivals, dataset.settings.seed)


def _predictions(dataset: VisitDataset, scores: np.ndarray) -> list[Prediction]:
    predictions = [
        Prediction(row=dataset.rows[row], fold=fold + 1, score=float(scores[row] - scores[rows[0]]))
        for fold in range(len(dataset.splits))
        for rows in dataset.subjects(fold, "test")
        for row in rows
    ]
    return sorted(predictions, key=lambda prediction: str(prediction.row.subject))
