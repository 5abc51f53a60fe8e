"""The report of training a registration network."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from corelib.learned.evaluation import STAGES
from corelib.learned.trainer import Training
from corelib.reports import training_figures
from corelib.reports.figures import data_uri
from corelib.reports.pages import page
from corelib.results.records import NetworkRecord
from corelib.settings.networks import curriculum_parts

_WORST_PAIRS = 5
_REFINEMENTS = {
    "none": "None",
    "intensities": "Matching the intensities",
    "labels": "Matching the labeller's labels",
    "close": "Matching the labeller's labels closely",
    "both": "Matching the labeller's labels and the intensities",
}


def training_report(record: NetworkRecord, training: Training) -> str:
    labelled = [score for score in training.test if score.dice["start"]]
    found: dict[int, list[list[float]]] = defaultdict(list)
    for score in labelled:
        for label in score.dice["start"]:
            found[label].append([score.dice[stage][label] for stage in STAGES])
    by_label = {label: np.array(found[label]) for label in sorted(found)}

    pictures = {"curves": training_figures.curves_figure(training)}
    if curriculum_parts(training.model.settings.curriculum):
        pictures["schedules"] = training_figures.schedules_figure(training)
    if by_label:
        pictures["labels"] = training_figures.labels_figure(by_label)
    uris = {name: data_uri(figure) for name, figure in pictures.items()}
    if training._difficulty:
        uris["difficulty"] = training_figures.difficulty_picture(training._example, training._difficulty)
    cohort = Path(record.inputs["cohort"])
    return page(
        "training.html",
        result=record,
        # A folder of DICOM series may bear a patient's name.
        cohort="a folder of scans" if cohort.is_dir() else cohort.name,
        pictures=uris,
        by_label=by_label,
        stages=STAGES,
        refinements=_REFINEMENTS,
        dimensions=training.model._dimensions,
        worst=sorted(labelled, key=lambda score: score.mean_dice("network") or 0)[:_WORST_PAIRS],
    )
