"""Separable filters on (batch, channel, z, y, x) tensors.

Each is three matrix products, which run many times as fast as torch's 3D pooling and interpolation.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor


def local_mean(stack: Tensor, window: int) -> Tensor:
    """The mean over the part of a cube round each voxel that lies inside the image."""
    return _filtered(stack, _box, window // 2)


def blurred(stack: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur, with `sigma` in voxels. Voxels beyond the faces do not count."""
    return _filtered(stack, _gaussian, sigma) if sigma > 0 else stack


def enlarged(stack: Tensor, shape: tuple[int, ...], factor: int = 2) -> Tensor:
    """Linear interpolation onto voxels that are `factor` times as small, cut off at `shape`."""
    return _product(
        stack, *(_linear(*sides, factor, stack.device) for sides in zip(shape, stack.shape[2:], strict=True))
    )


def _filtered(stack: Tensor, kernel: Callable[[Tensor, float], Tensor], width: float) -> Tensor:
    return _product(stack, *(_averaging(side, kernel, width, stack.device) for side in stack.shape[2:]))


def _product(stack: Tensor, z: Tensor, y: Tensor, x: Tensor) -> Tensor:
    with torch.autocast(stack.device.type, enabled=False):
        planes = y @ (stack.float() @ x.T)
        return (z @ planes.flatten(3)).unflatten(3, planes.shape[3:])


def _box(distance: Tensor, radius: float) -> Tensor:
    return (distance <= radius).float()


def _gaussian(distance: Tensor, sigma: float) -> Tensor:
    # The cut keeps out subnormal numbers, which are very slow on a CPU.
    return torch.exp(-0.5 * (distance / sigma) ** 2) * (distance <= 5 * sigma)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _averaging(side: int, kernel: Callable[[Tensor, float], Tensor], width: float, device: torch.device) -> Tensor:
    places = torch.arange(side, dtype=torch.float32, device=device)
    weights = kernel((places[:, None] - places).abs(), width)
    return weights / weights.sum(dim=1, keepdim=True)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _linear(fine: int, coarse: int, factor: int, device: torch.device) -> Tensor:
    places = ((torch.arange(fine, dtype=torch.float32, device=device) + 0.5) / factor - 0.5).clamp(0, coarse - 1)
    return (1 - (places[:, None] - torch.arange(coarse, device=device)).abs()).clamp(min=0)
