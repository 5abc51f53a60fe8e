"""Registering a cohort's subjects, each once, and only when they are needed."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.longitudinal.dataset import VisitDataset
from corelib.longitudinal.deformation import FEATURES, Deformations, new_aligner, quietly, registrations
from corelib.preprocessing.picture import Floats, as_picture
from corelib.progress import Progress
from corelib.tracking.comparing import aligned
from corelib.tracking.growth import overall_change
from corelib.training.process_group import ProcessGroup

# More would add time, and little to so few weights.
_MOST_LEARNED_FROM = 150
# Enough for the share in order to be known within a point or two.
_MOST_TRACKED = 600

Subjects = Sequence[list[int]]


class CohortDeformations:
    """`features` has a row for each of the cohort's, which is NaN until its subject is registered.

    A registration takes about as long as a step of training, so the steps set how many are affordable.
    """

    def __init__(self, dataset: VisitDataset, processes: ProcessGroup) -> None:
        self._dataset, self._processes, self.aligner = dataset, processes, new_aligner(dataset.fine_viewport)
        self.features = np.full((len(dataset.rows), FEATURES), np.nan)
        self.failed: list[str] = []

    @property
    def are_affordable(self) -> bool:
        folds = range(len(self._dataset.splits))
        needed = [[*self.learned_from(fold), *self._dataset.subjects(fold, "test")] for fold in folds]
        return (
            sum({rows[0]: registrations(len(rows)) for own in needed for rows in own}.values()) <= self._dataset.steps
        )

    def learned_from(self, fold: int) -> Subjects:
        validation = self._dataset.subjects(fold, "val")[: _MOST_LEARNED_FROM // 2]
        return [*validation, *self._dataset.subjects(fold, "train")][:_MOST_LEARNED_FROM]

    def untrained(self, progress: Progress) -> Doubles:
        """For tested rows, the overall change that `chronoreg track` finds in their views. NaN is unknown.

        Of a very large test, subjects are drawn at random.
        """
        dataset, viewport = self._dataset, self.aligner.viewport
        tested = [rows for fold in range(len(dataset.splits)) for rows in dataset.subjects(fold, "test")]
        tested = [tested[number] for number in np.random.default_rng(0).permutation(len(tested))]
        costs = np.cumsum([len(rows) - 1 for rows in tested])
        tested = tested[: max(int(np.sum(costs <= _MOST_TRACKED)), 1)]
        grid = Grid(shape=viewport.shape, spacing_mm=[viewport.pixel_mm or 1] * len(viewport.shape))

        def measured(rows: list[int]) -> list[float]:
            first, *later = (Volume(view, grid) for view in self._views(rows))
            with suppress(ChronoRegError), quietly():
                pairs = (aligned(first, image, "cpu") for image in later)
                return [0, *(overall_change(pair, pair.alignment.halfway.log_growth()) for pair in pairs)]
            return [math.nan] * len(rows)

        overall, found = np.full(len(dataset.rows), np.nan), self._processes.map(measured, tested, progress, "Tracking")
        for rows, values in zip(tested, found, strict=True):
            overall[rows] = values
        return overall

    def register(self, subjects: Subjects, progress: Progress) -> None:
        def registered(rows: list[int]) -> Deformations:
            return self.aligner.deformations(self._views(rows))

        new = [rows for rows in subjects if np.isnan(self.features[rows]).any()]
        for rows, found in zip(
            new, self._processes.map(registered, new, progress, "Registering the visits"), strict=True
        ):
            self.features[rows] = found.features
            self.failed += [str(self._dataset.rows[rows[0]].subject)] * bool(found.failed)

    def _views(self, rows: list[int]) -> list[Floats]:
        return [self.aligner.view(as_picture(self._dataset.rows[row].image)) for row in rows]
