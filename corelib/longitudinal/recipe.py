"""What PaIRNet is taught: the order of a subject's images, or the change in a target between them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn
from torch.nn import functional

from corelib.longitudinal.augmentation import disturbed
from corelib.longitudinal.dataset import VisitDataset
from corelib.longitudinal.model import description_of, scores_of
from corelib.longitudinal.networks import build_network
from corelib.progress import silent
from corelib.quality.ordering import ordered_pairs, right_share
from corelib.training.devices import mixed_precision
from corelib.training.loop import Plan, seeded
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import Tensors

# With more of one subject, a batch's statistics would be that subject's.
_MOST_VISITS_IN_A_BATCH = 5
_AVERAGED_STEPS = 100
_LOSS_LIMIT = 1e6
# The order says nothing more about pairs that are clearly right, so their scores would grow unchecked.
_RESTRAINT = 1e-4

Batch = tuple[list[int], list[int]]
"""Rows, and for each a number that it shares with the rows of its subject."""


class ComparisonRecipe:
    """Each image of a batch is scored once, and serves in all of its subject's pairs.

    `start` has the backbone's first weights, or none. The network learns what each row's `offsets` leave unexplained.
    """

    def __init__(
        self,
        dataset: VisitDataset,
        fold: int,
        learning_rate: float,
        processes: ProcessGroup,
        start: Tensors,
        offsets: np.ndarray,
    ) -> None:
        self._offsets = offsets
        self._dataset, self._settings, self._processes = dataset, dataset.settings, processes
        self._training = dataset.subjects(fold, "train")
        self._validation = dataset.subjects(fold, "val") or self._training
        self._batch_size = self._settings.batch_size or 0
        with seeded(processes.device, self._settings.seed, fold) as random:
            self.network = build_network(self._settings, len(dataset.viewport.shape), dataset.viewport.channels).to(
                processes.device
            )
            seed = int(random.integers(2**32))
        self.network.backbone.load_state_dict(start, strict=False)
        trained = dataset.truth[np.concatenate(self._training)]
        self._mean, self._unit = trained.mean(), 1.0
        if dataset.supervised:
            within = math.sqrt(np.mean([2 * (dataset.truth - offsets)[rows].var() for rows in self._training]))
            self._unit = float((trained.std() if self._settings.baseline else within) or 1)
            self.network.gain *= self._unit
        steps = math.ceil(len(trained) / self._batch_size / processes.size)
        epochs, patience = self._settings.epochs or 0, self._settings.patience
        self.plan = Plan(epochs, steps, learning_rate, seed, _LOSS_LIMIT, patience, _AVERAGED_STEPS)

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """All of one size: the CPU's convolutions are prepared anew for each shape."""
        most = min(_MOST_VISITS_IN_A_BATCH, self._batch_size)
        waiting: list[int] = []
        for _ in range(self.plan.steps_per_epoch):
            rows: list[int] = []
            subjects: list[int] = []
            while len(rows) < self._batch_size:
                waiting = waiting or random.permutation(len(self._training)).tolist()
                visits = random.permutation(self._training[waiting.pop()])[:most].tolist()
                subjects += [len(rows)] * len(visits)
                rows += visits
            yield rows[: self._batch_size], subjects[: self._batch_size]

    def loss(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Mapping[str, float | None]]:
        rows, subjects, device = np.array(batch[0]), np.array(batch[1]), self._processes.device
        images = disturbed(
            self._dataset.images[rows].to(device), torch.as_tensor(subjects, device=device), self._settings
        )
        with mixed_precision(device, self._settings.mixed_precision):
            scores = network(images)
        scores = scores + torch.from_numpy(self._offsets[rows]).to(scores)
        loss = self._loss(scores, self._dataset.truth[rows], subjects)
        return loss, {"loss": loss.item()}

    def validate(self) -> dict[str, Any]:
        rows = np.concatenate(self._validation)
        subjects = np.repeat(np.arange(len(self._validation)), list(map(len, self._validation)))
        scores, truth = self.scores(rows.tolist()) + self._offsets[rows], self._dataset.truth[rows]
        loss = float(self._loss(torch.from_numpy(scores), truth, subjects))
        later, earlier = ordered_pairs(subjects, truth)
        changes = scores[later] - scores[earlier]
        accuracy = float(right_share(changes).mean()) if len(changes) else None
        # One confident mistake would rule the cross-entropy of a few subjects, and stop the run far too early.
        score = -loss if self._dataset.supervised else float(special.expit(changes).mean())
        return {"score": score, "loss": loss, "accuracy": accuracy}

    def scores(self, rows: Sequence[int]) -> np.ndarray:
        def score(part: Sequence[int]) -> np.ndarray:
            images = self._dataset.images[list(part)].to(self._processes.device)
            return scores_of(self.network, images, flip=self._settings.flip)

        parts = [rows[first : first + self._batch_size] for first in range(0, len(rows), self._batch_size)]
        return np.concatenate([np.empty(0), *self._processes.map(score, parts, silent, "Scoring")])

    def summary(self, row: Mapping[str, Any]) -> str:
        ordered = "" if row["val_accuracy"] is None else f", with {row['val_accuracy']:.1%} of pairs in order"
        return f"loss {row['loss']:.3f}; validation loss {row['val_loss']:.3f}{ordered}."

    def description(self, best: Mapping[str, Any]) -> dict[str, Any]:
        member = {"epoch": best["epoch"], "learning_rate": self.plan.learning_rate}
        return description_of(self._settings, self._dataset.viewport, [member], supervised=self._dataset.supervised)

    def state_dict(self) -> Tensors:
        return {}

    def load_state_dict(self, state: Tensors) -> None:
        """There is nothing to restore."""

    def _loss(self, scores: Tensor, truth: np.ndarray, subjects: np.ndarray) -> Tensor:
        """The truth stays in float64 until it is a difference: a time may be seconds since 1970."""

        def like_scores(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(scores)

        if self._settings.baseline:
            return functional.mse_loss(scores / self._unit, like_scores((truth - self._mean) / self._unit))
        later, earlier = ordered_pairs(subjects, truth, with_ties=True)
        predicted, change = scores[later] - scores[earlier], truth[later] - truth[earlier]
        if self._dataset.supervised:
            return functional.mse_loss(predicted / self._unit, like_scores(change / self._unit))
        order = functional.binary_cross_entropy_with_logits(predicted, like_scores(np.where(change > 0, 1, 0.5)))
        return order + _RESTRAINT * predicted.square().mean()
