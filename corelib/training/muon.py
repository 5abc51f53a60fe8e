"""Muon (Jordan et al., 2024), with which a small network learns in a fraction of Adam's steps."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM, _VARIANCE_MEMORY = 0.9, 0.99
_ADAM_RATE_SHARE = 0.2
_WEIGHT_DECAY = 0.03
# The published polynomial, which brings singular values near to 1 in five rounds.
_LINEAR, _CUBIC, _QUINTIC, _ROUNDS = 3.4445, -4.775, 2.0315, 5


class Muon(torch.optim.Optimizer):
    """Each hidden layer steps along its momentum's nearest orthogonal matrix. Biases and `outer` layers take Adam's.

    torch's own takes no convolutions, and computes in bfloat16, which is very slow on most CPUs.
    """

    def __init__(self, network: nn.Module, outer: Iterable[nn.Module]) -> None:
        super().__init__(network.parameters(), {"lr": 0.0})
        self._outer = {parameter for layer in outer for parameter in layer.parameters()}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for parameter in self.param_groups[0]["params"]:
            state, gradient = self.state[parameter], parameter.grad.contiguous()
            momentum = state.setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 1 - _MOMENTUM)
            if parameter.ndim > 1 and parameter not in self._outer:
                direction = orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1))
                size = rate * max(len(direction) / direction.shape[1], 1) ** 0.5
                parameter.mul_(1 - rate * _WEIGHT_DECAY).sub_(direction.view_as(gradient), alpha=size)
            else:
                variance = state.setdefault("variance", gradient.square())
                variance.lerp_(gradient.square(), 1 - _VARIANCE_MEMORY)
                # With the newest gradient in it, no step is larger than ten times the rate.
                parameter.addcdiv_(momentum, variance.sqrt() + 1e-8, value=-rate * _ADAM_RATE_SHARE)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton and Schulz's iteration, on the small square of the matrix and not on the wide matrix itself."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    square = matrix @ matrix.T
    total = identity = torch.eye(len(square), device=matrix.device)
    for _ in range(_ROUNDS):
        factor = torch.addmm(square, square, square, beta=_CUBIC, alpha=_QUINTIC) + _LINEAR * identity
        total, square = factor @ total, factor @ square @ factor
    return total @ matrix
