"""A coarse-to-fine network that warps features. It learns in far fewer steps than a U-Net."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from corelib.curriculum.filters import enlarged, local_mean
from corelib.learned.networks.parts import Block, Convolution, Head, Network, leaky, padded
from corelib.learned.warping import composed, integrated, slopes, warp

_CONTRAST_WINDOW = 7
_FORCE_GROUPS = 4
# Each update moves by only a voxel or two of its level.
_SQUARINGS = 3


class Pyramid(Network):
    """`widths` belong to the levels at 1/2, 1/4 and so on. `levels` lists the level of each update, in order."""

    def __init__(self, widths: Sequence[int], levels: Sequence[int]) -> None:
        super().__init__()
        self.levels, self.multiple, self.least = levels, 2, 2 ** (len(widths) + 1)
        self.encoder = nn.ModuleList(
            _Stage(inputs, outputs, 2 if number else 4)
            for number, (inputs, outputs) in enumerate(itertools.pairwise((2, *widths)))
        )
        self.updates = nn.ModuleList(_Update(widths[level], widths[0]) for level in levels)

    def field(self, pair: Tensor) -> Tensor:
        images = pair.transpose(0, 1).flatten(0, 1)[:, None]
        detail = images - local_mean(images, _CONTRAST_WINDOW)
        contrast = detail * (local_mean(detail.square(), _CONTRAST_WINDOW) + 1e-3).rsqrt()
        stack, pyramid = torch.cat([contrast, 2 * images - 1], 1), []
        for stage in self.encoder:
            pyramid.append(stack := stage(stack))

        field = None
        for level, update in zip(self.levels, self.updates, strict=True):
            moving, fixed = pyramid[level].chunk(2)
            if field is not None and field.shape[2:] != fixed.shape[2:]:
                field = 2 * enlarged(field, fixed.shape[2:])
            step = update(moving if field is None else warp(moving, field), fixed)
            step = integrated(step, _SQUARINGS) if self.fold_free else step
            field = step if field is None else composed(field, step)
        assert field is not None
        return 2 * enlarged(field, pair.shape[2:])


class _Stage(Block):
    """Features of half the size, with the same length at each voxel."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*leaky(inputs, outputs, size, 2), Convolution(outputs, outputs))

    def forward(self, stack: Tensor) -> Tensor:
        features = self.layers(padded(stack, (2, 2, 2))).float()
        return features * (features.square().mean(1, keepdim=True) + 1e-8).rsqrt()


class _Update(Block):
    def __init__(self, width: int, last_width: int) -> None:
        super().__init__()
        inputs = 2 * width + 3 * _FORCE_GROUPS
        self.layers = nn.Sequential(*leaky(inputs, width), *leaky(width, last_width), Head(last_width))

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        # Residual times slope is what drives optical flow. Convolutions are slow to learn such a product.
        residual = fixed - moving
        forces = [2 * (residual * slope).unflatten(1, (_FORCE_GROUPS, -1)).mean(2) for slope in slopes(fixed + moving)]
        return self.layers(torch.cat([residual, fixed, *forces], 1))
