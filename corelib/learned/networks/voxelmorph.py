"""VoxelMorph (Balakrishnan et al., IEEE TMI 2019): a U-Net without normalisation."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from corelib.curriculum.filters import enlarged
from corelib.learned.networks.parts import Chain, Head, Network, cropped, leaky


class VoxelMorph(Network):
    """With no `full_widths`, the field is predicted at half the size."""

    def __init__(
        self, encoder: Sequence[int], width: int, half_widths: Sequence[int], full_widths: Sequence[int]
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(leaky(*widths, stride=2) for widths in itertools.pairwise((2, *encoder)))
        inputs = (encoder[-1], *(width + skip for skip in encoder[-2:0:-1]))
        self.up = nn.ModuleList(leaky(channels, width) for channels in inputs)
        self.half_size = _chain(width + encoder[0], *half_widths)
        self.full_size = _chain(half_widths[-1] + 2, *full_widths)
        self.head = Head((*half_widths, *full_widths)[-1])

    def field(self, pair: Tensor) -> Tensor:
        skips = list(itertools.accumulate(self.down, lambda stack, layer: layer(stack), initial=pair))
        stack = skips.pop()
        for layer in self.up:
            stack = _joined(layer(stack), skips.pop())
        stack = self.half_size(stack)
        if len(self.full_size):
            return self.displacement(self.head(self.full_size(_joined(stack, pair))))
        return 2 * enlarged(self.displacement(self.head(stack)), pair.shape[2:])


def _chain(*widths: int) -> Chain:
    return Chain(*itertools.starmap(leaky, itertools.pairwise(widths)))


def _joined(coarse: Tensor, skip: Tensor) -> Tensor:
    return torch.cat([cropped(functional.interpolate(coarse, scale_factor=2), skip), skip], 1)
