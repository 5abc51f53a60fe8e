"""TransMorph (Chen et al., Medical Image Analysis 2022): a Swin encoder with a convolutional decoder."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from corelib.curriculum.filters import enlarged
from corelib.learned.networks.attention import attend, from_windows, per_voxel, perceptron, to_windows
from corelib.learned.networks.parts import Block, Chain, Convolution, Head, Network, cropped, padded

_LAST_WIDTH = 16


class TransMorph(Network):
    """With `half_size`, the last decoder step is left out, as in the authors' OASIS model."""

    multiple, least = 4, 32

    def __init__(
        self,
        width: int,
        depths: Sequence[int],
        heads: Sequence[int],
        window: Sequence[int],
        *,
        most_skipping: float = 0.3,
        half_size: bool = False,
    ) -> None:
        super().__init__()
        widths = [width * 2**stage for stage in range(4)]
        skipping = (most_skipping * block / (sum(depths) - 1) for block in range(sum(depths)))
        self.embedding, self.embedding_norm = nn.Conv3d(2, width, 4, 4), nn.LayerNorm(width)
        self.stages = nn.ModuleList(
            nn.Sequential(
                *(_SwinBlock(channels, count, window, block % 2 == 1, next(skipping)) for block in range(depth))
            )
            for channels, depth, count in zip(widths, depths, heads, strict=True)
        )
        self.norms = nn.ModuleList(map(nn.LayerNorm, widths))
        self.merges = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(8 * channels), nn.Linear(8 * channels, 2 * channels, bias=False))
            for channels in widths[:3]
        )
        self.up = nn.ModuleList(_Step(2 * channels, channels, channels) for channels in widths[2::-1])
        self.half_skip = _unit(2, width // 2)
        self.half_step = _Step(width, width // 2, _LAST_WIDTH if half_size else width // 2)
        self.full_skip = None if half_size else _unit(2, _LAST_WIDTH)
        self.full_step = None if half_size else _Step(width // 2, _LAST_WIDTH, _LAST_WIDTH)
        self.head = Head(_LAST_WIDTH)

    def field(self, pair: Tensor) -> Tensor:
        stack, skips = per_voxel(self.embedding_norm, self.embedding(pair)), []
        for number, (stage, norm) in enumerate(zip(self.stages, self.norms, strict=True)):
            if number:
                stack = self.merges[number - 1](to_windows(stack, (2, 2, 2)).flatten(4)).movedim(-1, 1)
            stack = stage(stack)
            skips.append(per_voxel(norm, stack))
        stack = skips.pop()
        for step in self.up:
            stack = step(stack, skips.pop())
        stack = self.half_step(stack, self.half_skip(functional.avg_pool3d(pair, 3, 2, 1)))
        if self.full_step and self.full_skip:
            return self.displacement(self.head(self.full_step(stack, self.full_skip(pair))))
        return 2 * enlarged(self.displacement(self.head(stack)), pair.shape[2:])


class _SwinBlock(Block):
    offsets: Tensor

    def __init__(self, width: int, heads: int, window: Sequence[int], shifted: bool, skipping: float) -> None:
        super().__init__()
        self.heads, self.window, self.skipping = heads, window, skipping
        self.shift = [side // 2 * shifted for side in window]
        self.norm, self.split = nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False)
        self.join, self.perceptron = nn.Linear(width, width), perceptron(width, 4)
        spans = [2 * side - 1 for side in window]
        self.position_bias = nn.Parameter(nn.init.trunc_normal_(torch.empty(heads, math.prod(spans)), std=0.02))
        z, y, x = torch.cartesian_prod(*map(torch.arange, window)).T
        places = (z * spans[1] + y) * spans[2] + x
        self.register_buffer("offsets", places[:, None] - places + places[-1], persistent=False)

    def forward(self, stack: Tensor) -> Tensor:
        rolled = padded(per_voxel(self.norm, stack), self.window).roll([-step for step in self.shift], (2, 3, 4))
        # The gradient of plain indexing is summed in no fixed order, which would spoil exact resuming.
        bias = self.position_bias.index_select(1, self.offsets.flatten()).unflatten(1, self.offsets.shape)
        if any(self.shift):
            bias = bias + self._wrapping_penalty(rolled)
        queries, keys, values = self.split(to_windows(rolled, self.window)).chunk(3, -1)
        mixed = from_windows(self.join(attend(queries, keys, values, self.heads, bias)), self.window, rolled)
        stack = stack + self._sometimes(cropped(mixed.roll(self.shift, (2, 3, 4)), stack))
        return stack + self._sometimes(per_voxel(self.perceptron, stack))

    def _wrapping_penalty(self, rolled: Tensor) -> Tensor:
        """For pairs of tokens that only the roll brought together."""
        z, y, x = (
            torch.arange(side, device=rolled.device) >= side - step
            for side, step in zip(rolled.shape[2:], self.shift, strict=True)
        )
        regions = to_windows((4 * z[:, None, None] + 2 * y[:, None] + x)[None, None], self.window)
        return -100.0 * (regions != regions.transpose(-1, -2)).unsqueeze(-3)

    def _sometimes(self, branch: Tensor) -> Tensor:
        """Stochastic depth."""
        return branch * functional.dropout(branch.new_ones(len(branch), 1, 1, 1, 1), self.skipping, self.training)


class _Step(Block):
    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.units = nn.Sequential(*_unit(coarse + skip, outputs), *_unit(outputs, outputs))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.units(torch.cat([enlarged(coarse, skip.shape[2:]).to(skip.dtype), skip], 1))


def _unit(inputs: int, outputs: int) -> Chain:
    return Chain(Convolution(inputs, outputs, bias=False), nn.InstanceNorm3d(outputs), nn.LeakyReLU(0.01))
