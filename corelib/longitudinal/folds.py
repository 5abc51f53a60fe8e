"""Training one fold, whose validation chooses the learning rate, the intensities and what joins the network."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles
from corelib.longitudinal.dataset import VisitDataset, on_one_window
from corelib.longitudinal.mixing import Mixer
from corelib.longitudinal.recipe import ComparisonRecipe
from corelib.longitudinal.registering import CohortDeformations
from corelib.progress import Progress, portion, silent
from corelib.training.folder import History
from corelib.training.loop import best_row
from corelib.training.process_group import ProcessGroup
from corelib.training.run_sequence import RunSequence
from corelib.training.tensor_files import Tensors

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fold:
    """`member` and `mix` are its entries in model.json. Scores are those of the test rows, and NaN elsewhere."""

    member: dict[str, Any]
    mix: dict[str, Any]
    weights: Tensors
    scores: Doubles
    network_scores: Doubles
    offsets: Doubles


@dataclass(frozen=True)
class _Run:
    recipe: ComparisonRecipe
    best: dict[str, Any]
    weights: Tensors
    window: tuple[float, float] | None = None

    def scores(self, kept: np.ndarray) -> Doubles:
        scores = np.full(len(kept), np.nan)
        scores[kept] = self.recipe.scores(np.flatnonzero(kept).tolist())
        return scores


class FoldTrainer:
    """What it runs next depends only on the runs so far, so a resumed training asks for the same ones."""

    def __init__(self, dataset: VisitDataset, start: Tensors, sequence: RunSequence, processes: ProcessGroup) -> None:
        self._dataset, self._start, self._sequence, self._processes = dataset, start, sequence, processes
        self.history, self.deformations = History(), CohortDeformations(dataset, processes)

    def trained(self, fold: int, progress: Progress) -> Fold:
        dataset, settings, mixer = self._dataset, self._dataset.settings, Mixer(self._dataset, fold)
        tested, cues = np.array(dataset.splits[fold]) == "test", {}
        run = self._best_run(dataset, fold, mixer.offsets, portion(progress, 0, 0.8))
        network, values = run.scores(~tested), {"brightness": dataset.brightness[:, None], "covariates": dataset.terms}
        may_be_calibrated = settings.intensities != "image" and not settings.baseline
        if may_be_calibrated and mixer.rivals(brightness := mixer.cue(values["brightness"]), network):
            cues["brightness"] = brightness
            if settings.intensities == "auto":
                _log.info("Mean brightness rivals the network, so it is trained again on calibrated intensities.")
                other = self._best_run(self._calibrated, fold, mixer.offsets, portion(progress, 0.8, 0.9))
                if other.best["val_score"] > run.best["val_score"]:
                    run, network = replace(other, window=self._calibrated.viewport.window), other.scores(~tested)
        if self._tries_deformation(mixer, network):
            self.deformations.register(subjects := self.deformations.learned_from(fold), portion(progress, 0.9, 0.98))
            is_used = np.isin(np.arange(len(tested)), np.concatenate(subjects))
            deformation = mixer.cue(np.where(is_used[:, None], self.deformations.features, np.nan))
            if settings.deformation == "on" or mixer.rivals(deformation, network):
                self.deformations.register(dataset.subjects(fold, "test"), portion(progress, 0.98, 1))
                cues["deformation"], values["deformation"] = deformation, self.deformations.features
        weights, values["network"] = mixer.mix(network, cues), run.scores(tested)[:, None]
        if cues:
            _log.info("Validation adds %s to the score of network %d.", " and ".join(cues), fold + 1)
        member = run.recipe.description(run.best)["networks"][0]
        scores = np.sum([values[name] @ own for name, own in weights.items()], 0)
        offsets = np.where(tested, mixer.offsets, np.nan)
        return Fold(
            member, {"window": run.window, "weights": weights}, run.weights, scores, values["network"][:, 0], offsets
        )

    @cached_property
    def _calibrated(self) -> VisitDataset:
        return on_one_window(self._dataset, self._processes, silent)

    def _tries_deformation(self, mixer: Mixer, network: Doubles) -> bool:
        settings = self._dataset.settings
        if settings.deformation != "auto" or settings.baseline or mixer.is_settled(network):
            return settings.deformation == "on"
        if not self.deformations.are_affordable:
            _log.info("Deformation is not tried: registering would take longer than this training. Turn it on to try.")
        return self.deformations.are_affordable

    def _best_run(self, dataset: VisitDataset, fold: int, offsets: Doubles, progress: Progress) -> _Run:
        """Of one run for each learning rate."""
        rates, runs = dataset.settings.rates, []
        labels = {"fold": fold + 1, "intensities": "cohort" if dataset.viewport.window else "image"}
        for number, rate in enumerate(rates):
            if len(rates) * len(dataset.splits) > 1:
                _log.info("Fold %d of %d, at a learning rate of %g.", fold + 1, len(dataset.splits), rate)
            recipe = ComparisonRecipe(dataset, fold, rate, self._processes, self._start, offsets)
            share = portion(progress, number / len(rates), (number + 1) / len(rates))
            outcome = self._sequence.fit(recipe, recipe.plan, share, may_diverge=len(rates) > 1)
            self.history += [{**labels, "learning_rate": rate, **row} for row in outcome.history]
            if outcome.weights:
                runs.append(_Run(recipe, best_row(outcome.history), outcome.weights))
            else:
                _log.info("The loss diverged at a learning rate of %g.", rate)
        if not runs:
            raise ChronoRegError("The loss diverged at every learning rate.", "Check the images and the targets.")
        run = max(runs, key=lambda run: run.best["val_score"])
        run.recipe.network.eval().load_state_dict(run.weights)
        return run
