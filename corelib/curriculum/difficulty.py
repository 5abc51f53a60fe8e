"""How hard each voxel of an image is to register: the variance of gradients, equations 5 and 6."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from corelib.errors import ChronoRegError

Predict = Callable[[Tensor, Tensor], Tensor]

# Larger images are averaged over cubes, so that the moments of a whole cohort stay small.
_MOST_CELLS = 2**15


def cell_side(shape: tuple[int, ...]) -> int:
    return math.ceil((math.prod(shape) / _MOST_CELLS) ** (1 / 3) - 1e-9)


def sensitivity(network: nn.Module, predict: Predict, fixed: Tensor) -> Tensor:
    """How strongly the sum of the field depends on each voxel of one fixed image, averaged over cells.

    That is a vector-Jacobian product with ones: each voxel's own derivative would take a backward pass for each.
    The moving image is the fixed one shifted by a voxel, so that every checkpoint sees the same pair.
    """
    with _evaluating(network), torch.enable_grad():
        image = fixed.detach().requires_grad_()
        field = predict(image.detach().roll((1, 1, 1), (2, 3, 4)), image)
        if not isinstance(field, Tensor):
            raise ChronoRegError(
                f"The network returns a {type(field).__name__}.", "Give a predict that returns its field."
            )
        (gradient,) = torch.autograd.grad(field.sum(), image)
    cell = [min(cell_side(fixed.shape[2:]), side) for side in fixed.shape[2:]]
    return functional.avg_pool3d(gradient.float().abs().mean(1), cell, ceil_mode=True)[0].cpu()


@dataclass(frozen=True)
class Moments:
    """Running sums over checkpoints, as one tensor: their number, the mean, and the squared deviations."""

    sums: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Moments":
        return cls(torch.stack([torch.ones_like(values), values, torch.zeros_like(values)]))

    def including(self, values: Tensor) -> "Moments":
        count, mean, squares = self.sums
        moved = mean + (values - mean) / (count + 1)
        return Moments(torch.stack([count + 1, moved, squares + (values - mean) * (values - moved)]))

    @property
    def difficulty(self) -> Tensor | None:
        count, _, squares = self.sums
        return (squares / count).relu().sqrt() if count.max() > 1 else None


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    """Dropout would pass for difficulty, and batch statistics must not learn from a probe."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
