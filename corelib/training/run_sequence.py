"""Several runs, one after the other, that share one folder and one checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from corelib.progress import Progress
from corelib.training.folder import Checkpoint, History, ModelFolder
from corelib.training.loop import DivergedError, Plan, Recipe, Run
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import Tensors, copied, prefixed, under


@dataclass(frozen=True)
class Outcome:
    """A run that diverged has no `weights`."""

    history: History
    weights: Tensors


class RunSequence:
    """After an interruption, ask for the same runs again: those that had finished come back at once.

    With `alone`, there is one run, and its best weights so far are always the folder's model.
    """

    def __init__(
        self, folder: ModelFolder, checkpoint: Checkpoint | None, processes: ProcessGroup, *, alone: bool
    ) -> None:
        self._folder, self._processes, self._alone = folder, processes, alone
        self._finished: list[Outcome] = []
        self._interrupted: Checkpoint | None = None
        self._asked = 0
        if checkpoint:
            count = int(checkpoint.tensors["finished"])
            histories = [_rows_of(checkpoint.history, run) for run in range(count + 1)]
            self._finished = [Outcome(histories[run], under(str(run), checkpoint.tensors)) for run in range(count)]
            self._interrupted = Checkpoint(under(str(count), checkpoint.tensors), histories[count])

    @property
    def path(self) -> Path:
        return self._folder.path

    def fit(self, recipe: Recipe, plan: Plan, progress: Progress, *, may_diverge: bool) -> Outcome:
        if self._asked == len(self._finished):
            checkpoint, self._interrupted = self._interrupted, None
            try:
                history = Run(recipe, plan, self, self._processes).fit(checkpoint, progress)
                self._finished.append(Outcome(history, copied(recipe.network.state_dict())))
            except DivergedError:
                if not may_diverge:
                    raise
                self._finished.append(Outcome([], {}))
        self._asked += 1
        return self._finished[self._asked - 1]

    def save(self, checkpoint: Checkpoint) -> None:
        tensors = {"finished": torch.tensor(len(self._finished))}
        history: History = []
        for run, outcome in enumerate([*self._finished, Outcome(checkpoint.history, checkpoint.tensors)]):
            tensors |= prefixed(str(run), outcome.weights)
            history += [{"run": run, **row} for row in outcome.history]
        self._folder.save(Checkpoint(tensors, history))

    def publish(self, weights: Tensors, description: Mapping[str, Any]) -> None:
        if self._alone:
            self._folder.publish(prefixed("0", weights), description)


def _rows_of(history: History, run: int) -> History:
    return [{name: value for name, value in row.items() if name != "run"} for row in history if row["run"] == run]
