"""What the networks share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from corelib.learned.warping import integrated
from corelib.settings.checking import checked


class Network(nn.Module):
    """`network(moving, fixed)` takes two (batch, 1, z, y, x) images of any one size, and returns the field."""

    # The images are padded to a multiple of this many voxels, and to at least that many.
    multiple = 1
    least = 1
    fold_free = False

    @checked
    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        depth, height, width = fixed.shape[2:]
        least = (self.least if depth > 1 else 1, self.least, self.least)
        pair = padded(torch.cat([moving, fixed], 1), [self.multiple] * 3, least, "replicate")
        field = self.field(pair)[..., :depth, :height, :width]
        # Nothing leaves the plane of a 2D image.
        return field if depth > 1 else field * field.new_tensor([0, 1, 1]).view(3, 1, 1, 1)

    def field(self, pair: Tensor) -> Tensor:
        raise NotImplementedError

    def displacement(self, output: Tensor) -> Tensor:
        return integrated(output) if self.fold_free else output

    @checked
    def recompute_activations(self, enabled: bool = True) -> None:
        """Activation checkpointing, which trades time for memory in training."""
        for module in self.modules():
            if isinstance(module, Block):
                module.recompute = enabled


class Block(nn.Module):
    """A part whose activations can be recomputed in the backward pass instead of kept."""

    recompute = False

    def __call__(self, *inputs: Any) -> Tensor:
        call = super().__call__
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(call, *inputs, use_reentrant=False)
        return call(*inputs)


class Chain(Block, nn.Sequential):
    pass


class Convolution(nn.Conv3d):
    """It keeps the size, or divides it by the stride."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, *, bias: bool = True) -> None:
        super().__init__(inputs, outputs, size, stride, (size - 1) // 2, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and torch.is_autocast_enabled("cpu") and min(input.shape[2:]) < self.kernel_size[0]:
            # In bfloat16, oneDNN's gradient of the weights is wrong for an image that is narrower than the kernel.
            with torch.autocast("cpu", enabled=False):
                return self.forward(input.float())
        # For one small volume, torch would choose a routine that is ten times as slow as oneDNN's.
        plain = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if plain and len(input) == 1 and torch.backends.mkldnn.is_available():
            return super().forward(input.to_mkldnn()).to_dense()
        return super().forward(input)


class Head(Convolution):
    """It starts from a field of almost zero, and runs in float32 under mixed precision too."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 3)
        nn.init.normal_(self.weight, std=1e-5)
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def leaky(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Chain:
    return Chain(Convolution(inputs, outputs, size, stride), nn.LeakyReLU(0.2))


def padded(stack: Tensor, multiples: Sequence[int], least: Sequence[int] = (1, 1, 1), mode: str = "constant") -> Tensor:
    """Extended at the far end of each axis."""
    axes = zip(stack.shape[2:], multiples, least, strict=True)
    extra = [max(-side % multiple, fewest - side) for side, multiple, fewest in axes]
    return functional.pad(stack, (0, extra[2], 0, extra[1], 0, extra[0]), mode) if any(extra) else stack


def cropped(stack: Tensor, like: Tensor) -> Tensor:
    return stack[..., : like.shape[2], : like.shape[3], : like.shape[4]]
