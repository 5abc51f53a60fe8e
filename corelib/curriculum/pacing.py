"""A pace that follows the run's own progress, in place of the paper's clock."""

import math

import numpy as np
import torch
from torch import Tensor

_STAGES = 6
# Shares of the run. The last stage thus ends between 30 % and 90 % of it.
_WINDOW, _LONGEST_STAGE = 0.025, 0.15
_FEWEST_COMPARED = 5


class Plateaus:
    """The task gets harder by one stage whenever the similarity has stopped rising."""

    def __init__(self, steps: int) -> None:
        self._window, self._longest = max(round(_WINDOW * steps), _FEWEST_COMPARED), _LONGEST_STAGE * steps
        self._stage = 0
        self._scores: list[float] = []

    @property
    def ease(self) -> float:
        """From 1 at first to 0."""
        return 1 - self._stage / _STAGES

    def add(self, score: float) -> None:
        """One step's mean similarity, which is better when higher."""
        if self.ease and math.isfinite(score):
            self._scores.append(score)
            if len(self._scores) + 1 > self._longest or self._has_stalled():
                self._stage, self._scores = self._stage + 1, []

    def state(self) -> Tensor:
        return torch.tensor([self._stage, *self._scores], dtype=torch.float64)

    def restore(self, state: Tensor) -> None:
        self._stage, self._scores = int(state[0]), state[1:].tolist()

    def _has_stalled(self) -> bool:
        """Whether the last window is within a standard error of the one before, or worse."""
        if len(self._scores) < 2 * self._window or len(self._scores) % self._window:
            return False
        earlier, later = np.reshape(self._scores[-2 * self._window :], (2, -1))
        return bool(later.mean() - earlier.mean() <= math.sqrt((earlier.var() + later.var()) / self._window))
