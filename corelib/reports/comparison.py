"""The reports of training PaIRNet, and of comparing images with it."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from corelib.longitudinal import Comparison, Prediction, Training
from corelib.longitudinal.comparing import compare_pictures
from corelib.longitudinal.model import of_fold, viewport_of
from corelib.longitudinal.scoring import viewed
from corelib.preprocessing.picture import Picture
from corelib.progress import silent
from corelib.quality.ordering import ordered_pairs, right_share
from corelib.reports import comparison_figures as figures
from corelib.reports.figures import data_uri
from corelib.reports.pages import page
from corelib.results.records import ComparisonRecord, PairnetRecord
from corelib.settings.comparison import ComparisonUse

_MOST_SHOWN = 24
_MOST_OF_AN_EXAMPLE = 5


def comparison_report(record: ComparisonRecord, pictures: Sequence[Picture], comparison: Comparison) -> str:
    shown = _spread(len(pictures), _MOST_SHOWN)
    panels = [(f"{k + 1}: score {comparison.scores[k]:+.3g}", pictures[k], comparison.maps[k]) for k in shown]
    return page(
        "comparison.html",
        result=record,
        model=Path(record.inputs["model"]).name,
        trajectory=data_uri(figures.scores_figure(comparison.scores)),
        maps=data_uri(figures.maps_figure(panels)),
        shown=len(shown),
    )


def comparison_training_report(record: PairnetRecord, training: Training) -> str:
    subjects = [list(visits) for _, visits in itertools.groupby(training.predictions, lambda one: one.row.subject)]
    inputs = record.inputs
    labels = {"time": inputs["time_column"] or "time", "target": inputs["target"], "measure": inputs["measure"]}
    return page(
        "comparison_training.html",
        result=record,
        cohort=Path(inputs["cohort"]).name,
        curves=data_uri(figures.curves_figure(training.history, record.folds)),
        trajectories=subjects and data_uri(figures.trajectories_figure(subjects, labels)),
        examples=list(_examples(training, subjects, record.device)),
    )


def _examples(training: Training, subjects: list[list[Prediction]], device: str) -> Iterator[tuple[str, str, str]]:
    """The best, the middle and the worst subject, each seen by the network that was tested on it."""
    ranked = sorted(subjects, key=_merit, reverse=True)
    places = {(len(ranked) - 1) // 2: "A middling", len(ranked) - 1: "The worst", 0: "The best"} if ranked else {}
    for place in sorted(places):
        visits = [ranked[place][k] for k in _spread(len(ranked[place]), _MOST_OF_AN_EXAMPLE)]
        model = of_fold(training.model, visits[0].fold - 1)
        seen = viewed(viewport_of(model), [one.row.image for one in visits], [str(one.row) for one in visits])
        known = [one.row.covariates or {} for one in visits]
        covariates = {name: [values[name] for values in known] for name in known[0]}
        maps = compare_pictures(model, seen, covariates, ComparisonUse(device=device), silent, warn=False).maps
        name = "time" if visits[0].row.target is None else "target"
        titles = [f"{name} {getattr(one.row, name):g}\nscore {one.score:+.3g}" for one in visits]
        figure = figures.maps_figure(list(zip(titles, (one.picture for one in seen), maps, strict=True)))
        yield places[place], visits[0].row.subject, data_uri(figure)


def _merit(visits: Sequence[Prediction]) -> tuple[float, float]:
    truth = np.array([one.row.time if one.row.target is None else one.row.target for one in visits])
    scores = np.array([one.score for one in visits])
    later, earlier = ordered_pairs(np.zeros(len(visits)), truth)
    changes = scores[later] - scores[earlier]
    return (float(right_share(changes).mean()), float(changes.min())) if len(changes) else (0.5, 0)


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
