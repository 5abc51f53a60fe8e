"""The labeller's training comes first, and shares the model's folder and checkpoint with the network's."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from corelib.learned.labelling.labeller import Labeller
from corelib.learned.labelling.recipe import LabellerRecipe
from corelib.learned.model import LABELLER
from corelib.progress import Progress
from corelib.training.folder import Checkpoint, ModelFolder
from corelib.training.loop import Run, best_row
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import Tensors, prefixed, under

_UNFINISHED = "labelling"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Companion:
    """Keeps the network's run, with any finished labeller beside it. `seconds` is what that took before the run."""

    folder: ModelFolder
    labeller: Labeller | None = None
    description: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def path(self) -> Path:
        return self.folder.path

    def save(self, checkpoint: Checkpoint) -> None:
        self.folder.save(Checkpoint(checkpoint.tensors | self._weights(), checkpoint.history))

    def publish(self, weights: Tensors, description: Mapping[str, Any]) -> None:
        self.folder.publish(weights | self._weights(), {**description, **self.description})

    def _weights(self) -> Tensors:
        return prefixed(LABELLER, self.labeller.state_dict()) if self.labeller else {}


@dataclass(frozen=True)
class _Unfinished:
    folder: ModelFolder

    @property
    def path(self) -> Path:
        return self.folder.path

    def save(self, checkpoint: Checkpoint) -> None:
        self.folder.save(Checkpoint(prefixed(_UNFINISHED, checkpoint.tensors), checkpoint.history))

    def publish(self, weights: Tensors, description: Mapping[str, Any]) -> None:
        """A labeller alone is no model."""


def with_labeller(
    recipe: LabellerRecipe,
    folder: ModelFolder,
    checkpoint: Checkpoint | None,
    processes: ProcessGroup,
    progress: Progress,
) -> tuple[Companion, Checkpoint | None]:
    """Trains the labeller, unless the checkpoint has it. Also the checkpoint, if the network's run is to take it."""
    if checkpoint and (finished := under(LABELLER, checkpoint.tensors)):
        recipe.network.load_state_dict(finished)
        with torch.no_grad():
            best, seconds = {"val_dice": recipe.validate()["dice"]}, 0.0
    else:
        _log.info("First, a labeller learns the labels of single scans.")
        history = Run(recipe, recipe.plan, _Unfinished(folder), processes, recipe.optimiser()).fit(
            checkpoint and Checkpoint(under(_UNFINISHED, checkpoint.tensors), checkpoint.history),
            lambda fraction, activity: progress(fraction, f"Learning the labels: {activity.lower()}"),
        )
        best, seconds, checkpoint = best_row(history), history[-1]["seconds"], None
    return Companion(folder, recipe.network.eval(), {LABELLER: recipe.description(best)}, seconds), checkpoint
