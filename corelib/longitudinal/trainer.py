"""Training PaIRNet on a cohort, and testing it on subjects that it has not seen."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from corelib.files import AnyPath
from corelib.longitudinal.dataset import VisitDataset, listed, read_dataset
from corelib.longitudinal.deformation import Aligner
from corelib.longitudinal.familiarity import looks_of
from corelib.longitudinal.folds import Fold, FoldTrainer
from corelib.longitudinal.limits import MOST_PAIRS, limits_of
from corelib.longitudinal.model import KIND, Model, assembled, description_of
from corelib.longitudinal.pretrained import starting_weights
from corelib.preprocessing.cohort import CohortRow
from corelib.progress import Progress, portion, silent
from corelib.quality.ordering import doubts, evaluate_order
from corelib.settings.checking import check_options, checked
from corelib.settings.comparison import ComparisonTraining
from corelib.settings.declaring import options_of
from corelib.training.devices import needing_memory
from corelib.training.folder import History, ModelFolder
from corelib.training.process_group import ProcessGroup, joined
from corelib.training.rows import require_rows
from corelib.training.run_sequence import RunSequence
from corelib.training.splits import unit_of
from corelib.training.tensor_files import prefixed

# Activations and their gradients, in floats for each pixel of a batch, rounded up.
_FLOATS_PER_PIXEL = {"small": 120, "resnet18": 300}
# Measuring a pair takes about as long as a step, and must not hold up a short training.
_STEPS_FOR_EACH_USUAL_PAIR = 10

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
        if settings.intensities == "auto" and folder.begun_with("intensities") == "image":
            # It was the default once.
            dataset = replace(dataset, settings=replace(dataset.settings, intensities="image"))
        settings, count = dataset.settings, len(dataset.splits)
        start = starting_weights(settings, len(dataset.viewport.shape), dataset.viewport.channels)
        checkpoint = folder.resume(settings, dataset.digest, processes.size)
        sequence = RunSequence(folder, checkpoint, processes, alone=count * len(settings.rates) == 1)
        _announce(dataset, processes)
        needed = (
            4 * _FLOATS_PER_PIXEL[settings.backbone] * (settings.batch_size or 0) * math.prod(dataset.viewport.shape)
        )
        trainer = FoldTrainer(dataset, start, sequence, processes)
        remedy = "Choose a smaller side or batch size."
        with needing_memory(processes.device, needed, "This training", remedy), folder.scratch(processes):
            ends = np.linspace(0.05, 0.9, count + 1).tolist()
            folds = [trainer.trained(fold, portion(progress, *ends[fold : fold + 2])) for fold in range(count)]
            untrained = np.full(len(dataset.rows), np.nan)
            if settings.deformation != "off":
                untrained = trainer.deformations.untrained(portion(progress, 0.9, 0.96))
            usual = _what_is_usual(dataset, processes, portion(progress, 0.96, 0.99))
            progress(0.99, "Testing")
            scores = np.fmax.reduce([fold.scores for fold in folds])
            evaluation = _evaluation(dataset, scores, folds, untrained)
            description = _description(dataset, folds, trainer.deformations.aligner, evaluation) | usual
            weights = {
                name: value for k, fold in enumerate(folds) for name, value in prefixed(str(k), fold.weights).items()
            }
            model = assembled(description, weights)
            if processes.is_main:
                folder.publish(weights, description)
        for doubt in description["doubts"]:
            _log.warning("%s", doubt)
        if failed := trainer.deformations.failed:
            _log.warning("Some visits of these subjects could not be registered to each other: %s.", listed(failed))
    training = Training(
        model=model, history=trainer.history, predictions=_predictions(dataset, scores), evaluation=evaluation
    )
    return training, dataset, processes


def _description(
    dataset: VisitDataset, folds: Sequence[Fold], aligner: Aligner, evaluation: dict[str, Any] | None
) -> dict[str, Any]:
    members = [fold.member for fold in folds]
    return description_of(dataset.settings, dataset.viewport, members, supervised=dataset.supervised) | {
        "doubts": list(doubts(evaluation)),
        "usual_change": evaluation["usual_change"] if evaluation else 0.0,
        "mixes": [fold.mix for fold in folds],
        "covariates": list(map(asdict, dataset.covariates)),
        "deformation": aligner.record() if any("deformation" in fold.mix["weights"] for fold in folds) else None,
    }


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


def _evaluation(
    dataset: VisitDataset, scores: np.ndarray, folds: Sequence[Fold], untrained: np.ndarray
) -> dict[str, Any] | None:
    if not len(tested := np.flatnonzero(np.isfinite(scores))):
        return None
    rivals = {
        "brightness": dataset.brightness,
        "measure": np.array([row.measure for row in dataset.rows], float),
        "untrained": untrained,
    }
    if any(len(fold.mix["weights"]) > 1 for fold in folds):
        rivals["network"] = np.fmax.reduce([fold.network_scores for fold in folds])
    if dataset.covariates:
        rivals["covariates"] = np.fmax.reduce([fold.offsets for fold in folds])
    rows, rivals = [dataset.rows[number] for number in tested], {name: own[tested] for name, own in rivals.items()}
    subjects, units = [str(row.subject) for row in rows], list(map(unit_of, rows))
    return evaluate_order(subjects, units, dataset.truth[tested], scores[tested], rivals, dataset.settings.seed)


def _what_is_usual(dataset: VisitDataset, processes: ProcessGroup, progress: Progress) -> dict[str, Any]:
    """For the warnings of a comparison, from the rows that some fold learned or validated on."""
    seen = [number for number, splits in enumerate(zip(*dataset.splits, strict=True)) if set(splits) != {"test"}]
    rows, most = [dataset.rows[row] for row in seen], min(MOST_PAIRS, dataset.steps // _STEPS_FOR_EACH_USUAL_PAIR)
    return {
        "looks": looks_of([dataset.images[row].numpy() for row in seen], [str(row.subject) for row in rows]),
        "limits": limits_of(rows, dataset.viewport, most, processes, progress),
    }


def _predictions(dataset: VisitDataset, scores: np.ndarray) -> list[Prediction]:
    predictions = [
        Prediction(row=dataset.rows[row], fold=fold + 1, score=float(scores[row] - scores[rows[0]]))
        for fold in range(len(dataset.splits))
        for rows in dataset.subjects(fold, "test")
        for row in rows
    ]
    return sorted(predictions, key=lambda prediction: str(prediction.row.subject))
