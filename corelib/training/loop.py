"""Epochs, validation, checkpoints and resuming."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from corelib.errors import ChronoRegError
from corelib.progress import Progress
from corelib.training.folder import Checkpoint, History
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import Tensors, copied, prefixed, under

_WARM_UP_STEPS = 30
# Short epochs are validated in groups of about this many steps.
_STEPS_BETWEEN_CHECKS = 100
_FEWEST_CHECKS = 10

_log = logging.getLogger(__name__)


class Recipe(Protocol):
    """What is particular to one kind of training."""

    @property
    def network(self) -> nn.Module: ...

    def batches(self, random: np.random.Generator) -> Iterable[Any]:
        """This process's share of one epoch."""

    def loss(self, network: nn.Module, batch: Any) -> tuple[Tensor, Mapping[str, float | None]]:
        """Also what else to average for the history."""

    def validate(self) -> dict[str, Any]:
        """With a "score", which is better when higher, and a "loss". It is the same in each process."""

    def summary(self, row: Mapping[str, Any]) -> str: ...

    def description(self, best: Mapping[str, Any]) -> dict[str, Any]:
        """What model.json says of the weights from this row of the history."""

    def state_dict(self) -> Tensors: ...

    def load_state_dict(self, state: Tensors) -> None: ...


class Keeper(Protocol):
    """Where a run leaves its checkpoints and its best weights."""

    @property
    def path(self) -> Path: ...

    def save(self, checkpoint: Checkpoint) -> None: ...

    def publish(self, weights: Tensors, description: Mapping[str, Any]) -> None: ...


class DivergedError(ChronoRegError):
    """The learning rate was too high."""


@dataclass(frozen=True)
class Plan:
    """A loss above `loss_limit` has diverged.

    The run stops after `patience` validations without a better score. What is validated and kept is the moving
    average of the weights over `averaged_steps`. A run that is `charted` sends its rows to a panel's live chart.
    """

    epochs: int
    steps_per_epoch: int
    learning_rate: float
    seed: int
    loss_limit: float
    patience: int | None = None
    averaged_steps: int | None = None
    charted: bool = True

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int) -> float:
        warming = (step + 1) / max(min(_WARM_UP_STEPS, self.steps / 10), 1)
        return self.learning_rate * min(warming, (1 - step / self.steps) ** 0.9)

    def is_checked(self, epoch: int) -> bool:
        steps = min(_STEPS_BETWEEN_CHECKS, self.steps / _FEWEST_CHECKS)
        return epoch == self.epochs or epoch % math.ceil(steps / self.steps_per_epoch) == 0


def best_row(history: History) -> dict[str, Any]:
    """The first row is from before any training, and cannot win."""
    return max(history[1:], key=lambda row: row["val_score"])


@contextmanager
def seeded(device: torch.device, *seed: int) -> Iterator[np.random.Generator]:
    """Seeds torch too, and leaves the caller's random state as it was."""
    random = np.random.default_rng(seed)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(value := int(random.integers(2**63)))
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(value)
        yield random


class Run:
    """Each epoch draws its randomness from the seed and its own number, so a checkpoint needs no random state."""

    def __init__(
        self,
        recipe: Recipe,
        plan: Plan,
        folder: Keeper,
        processes: ProcessGroup,
        optimiser: torch.optim.Optimizer | None = None,
    ) -> None:
        self._recipe, self._plan, self._folder, self._processes = recipe, plan, folder, processes
        self._optimiser = optimiser or torch.optim.Adam(recipe.network.parameters(), betas=(0.9, 0.99), fused=True)
        self._best: Tensors = {}
        self._history: History = []
        weights = recipe.network.state_dict() if plan.averaged_steps else {}
        self._average = {name: value.clone() for name, value in weights.items() if value.is_floating_point()}

    def fit(self, checkpoint: Checkpoint | None, progress: Progress, seconds_before: float = 0.0) -> History:
        """It leaves the best weights in the network and in the folder."""
        if checkpoint:
            self._restore(checkpoint)
            _log.info("Resuming after epoch %d of %d.", self._history[-1]["epoch"], self._plan.epochs)
        else:
            self._history = [{"epoch": 0, "seconds": seconds_before, **self._validation()}]
        for row in self._history:
            self._chart(row)
        network, began = self._processes.synchronised(self._recipe.network), time.perf_counter()
        values: dict[str, list[float]] = defaultdict(list)
        for epoch in range(self._history[-1]["epoch"] + 1, self._plan.epochs + 1):
            if self._has_stalled():
                _log.info("Stopping early: no gain since epoch %d.", best_row(self._history)["epoch"])
                break
            self._train_epoch(network, epoch, values, progress)
            if self._plan.is_checked(epoch):
                self._check(epoch, values, began)
                values, began = defaultdict(list), time.perf_counter()
        self._publish()
        self._recipe.network.load_state_dict(self._best)
        self._recipe.network.eval()
        return self._history

    def _train_epoch(self, network: nn.Module, epoch: int, values: dict[str, list[float]], progress: Progress) -> None:
        plan, weights = self._plan, self._recipe.network.state_dict()
        network.train()
        with seeded(self._processes.device, plan.seed, epoch, self._processes.rank) as random:
            for step, batch in enumerate(self._recipe.batches(random), (epoch - 1) * plan.steps_per_epoch):
                progress(step / plan.steps, f"Epoch {epoch} of {plan.epochs}")
                self._optimiser.param_groups[0]["lr"] = plan.rate(step)
                self._optimiser.zero_grad()
                loss, others = self._recipe.loss(network, batch)
                # Judged by all processes, so that no process is left waiting for one that has stopped.
                self._require_sane(self._processes.mean(loss), epoch)
                loss.backward()
                self._optimiser.step()
                for name, average in self._average.items():
                    # The window starts short, so that the random first weights are soon forgotten.
                    average.lerp_(weights[name], 1 / min(plan.averaged_steps or 1, 1 + step / 10))
                for name, value in others.items():
                    values[name] += [] if value is None else [value]

    def _check(self, epoch: int, values: dict[str, list[float]], began: float) -> None:
        finite = all(parameter.isfinite().all() for parameter in self._recipe.network.parameters())
        with self._averaged():
            validation = self._validation() if finite else {"val_loss": math.nan}
            validated = copied(self._recipe.network.state_dict())
        self._require_sane(validation["val_loss"], epoch)
        shares = self._processes.gathered(values)
        pooled = {name: [value for share in shares for value in share[name]] for name in values}
        means = {name: float(np.mean(found)) if found else None for name, found in pooled.items()}
        seconds = self._history[-1]["seconds"] + time.perf_counter() - began
        self._history.append(row := {"epoch": epoch, "seconds": seconds, **means, **validation})
        if improved := best_row(self._history) is row:
            self._best = validated
        self._save()
        if improved:
            self._publish()
        self._chart(row)
        _log.info("Epoch %d of %d: %s", epoch, self._plan.epochs, self._recipe.summary(row))

    def _chart(self, row: Mapping[str, Any]) -> None:
        if self._plan.charted:
            _log.debug("Epoch %d", row["epoch"], extra={"point": row})

    def _has_stalled(self) -> bool:
        if self._plan.patience is None or len(self._history) < 2:
            return False
        return len(self._history) - 1 - self._history.index(best_row(self._history)) >= self._plan.patience

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        network = self._recipe.network
        latest = {name: value.clone() for name, value in network.state_dict().items() if name in self._average}
        # Each process has its own batch statistics.
        self._processes.broadcast(self._average.values())
        network.load_state_dict(self._average, strict=False)
        yield
        network.load_state_dict(latest, strict=False)

    def _validation(self) -> dict[str, Any]:
        self._recipe.network.eval()
        with torch.no_grad():
            return {f"val_{name}": value for name, value in self._recipe.validate().items()}

    def _require_sane(self, loss: float, epoch: int) -> None:
        if math.isfinite(loss) and loss <= self._plan.loss_limit:
            return
        kept = "No checkpoint had been reached."
        if len(self._history) > 1:
            kept = (
                f"{self._folder.path} keeps the checkpoint of epoch {self._history[-1]['epoch']}, "
                f"and the model of epoch {best_row(self._history)['epoch']}."
            )
        raise DivergedError(
            f"The loss diverged in epoch {epoch}: it is {loss:.3g}. {kept} "
            f"Train anew with a learning rate below {self._plan.learning_rate:g}."
        )

    def _publish(self) -> None:
        if self._processes.is_main:
            self._folder.publish(self._best, self._recipe.description(best_row(self._history)))

    def _save(self) -> None:
        of_recipe = self._processes.gathered(copied(self._recipe.state_dict()))
        if not self._processes.is_main:
            return
        tensors = prefixed("last", self._recipe.network.state_dict()) | prefixed("best", self._best)
        tensors |= prefixed("average", self._average)
        for name, parameter in self._recipe.network.named_parameters():
            tensors |= prefixed(f"adam/{name}", self._optimiser.state[parameter])
        for rank, state in enumerate(of_recipe):
            tensors |= prefixed(f"process/{rank}", state)
        self._folder.save(Checkpoint(tensors, self._history))

    def _restore(self, checkpoint: Checkpoint) -> None:
        tensors, network = checkpoint.tensors, self._recipe.network
        network.load_state_dict(under("last", tensors))
        state = {number: under(f"adam/{name}", tensors) for number, (name, _) in enumerate(network.named_parameters())}
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
        self._recipe.load_state_dict(under(f"process/{self._processes.rank}", tensors))
        for name, average in self._average.items():
            average.copy_(tensors[f"average/{name}"])
        self._best, self._history = under("best", tensors), checkpoint.history
        # The run may have been stopped between its checkpoint and its model.
        self._publish()
