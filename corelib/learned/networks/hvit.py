"""H-ViT (Ghahremani et al., CVPR 2024): a feature pyramid, refined by attention within windows of eight voxels.

As in the authors' code, cross attention takes its keys and values from the fine window and its queries from the
coarser map. Unlike there, the queries come from the coarse window that covers the fine one, in the same pair.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from corelib.curriculum.filters import enlarged
from corelib.learned.networks.attention import attend, from_windows, perceptron, to_windows
from corelib.learned.networks.parts import Block, Chain, Convolution, Head, Network, cropped

_WINDOW = (2, 2, 2)


class HViT(Network):
    least = 32

    def __init__(self, encoder: Sequence[int], width: int, heads: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            Chain(*_unit(inputs, outputs, 2 if number else 1), *_unit(outputs, outputs, 1))
            for number, (inputs, outputs) in enumerate(itertools.pairwise((2, *encoder)))
        )
        # From here on, levels run from coarse to fine.
        wide = encoder[:0:-1]
        narrow = [min(channels, width) for channels in wide]
        self.narrowing = nn.ModuleList(Convolution(*widths, 1) for widths in zip(wide, narrow, strict=True))
        self.up = nn.ModuleList(nn.ConvTranspose3d(*widths, 2, 2) for widths in itertools.pairwise(narrow))
        self.widening = nn.ModuleList(Convolution(channels, width) for channels in narrow)
        self.selves = nn.ModuleList(_SelfLayer(width, heads) for _ in narrow[1:])
        self.crosses = nn.ModuleList(
            nn.Sequential(*(_CrossLayer(width, heads, 2 ** (gap + 1)) for gap in range(level)))
            for level in range(1, len(narrow))
        )
        self.head = Head(width)

    def field(self, pair: Tensor) -> Tensor:
        stages = list(itertools.accumulate(self.stages, lambda stack, layer: layer(stack), initial=pair))
        merged = self.narrowing[0](stages.pop())
        refined = [self.widening[0](merged)]
        for level, (up, crosses) in enumerate(zip(self.up, self.crosses, strict=True), start=1):
            lateral = self.narrowing[level](stages.pop())
            merged = lateral + cropped(up(merged), lateral)
            stack = self.selves[level - 1](self.widening[level](merged))
            for cross, coarser in zip(crosses.children(), reversed(refined), strict=True):
                stack = cross(stack, coarser)
            refined.append(stack)
        # The head's vectors are in full-size voxels already.
        return 2 * enlarged(self.displacement(self.head(refined[-1]) / 2), pair.shape[2:])


class _Layer(Block):
    def __init__(self, width: int, heads: int, projections: int) -> None:
        super().__init__()
        self.heads, self.embedding = heads, Convolution(width, width, bias=False)
        self.norm, self.split = nn.LayerNorm(width), nn.Linear(width, projections * width)
        self.join, self.perceptron = nn.Linear(width, width), perceptron(width, 2)
        self.gains = nn.Parameter(torch.full((2, width), 1e-5))

    def mixed(self, stack: Tensor, *queries: Tensor) -> Tensor:
        tokens = to_windows(stack, _WINDOW)
        asking, keys, values = [*queries, *torch.split(self.split(self.norm(tokens)), tokens.shape[-1], -1)]
        tokens = tokens + self.gains[0] * self.join(attend(asking, keys, values, self.heads))
        tokens = tokens + self.gains[1] * self.perceptron(tokens)
        return stack + from_windows(tokens, _WINDOW, stack)


class _SelfLayer(_Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, 3)

    def forward(self, stack: Tensor) -> Tensor:
        return self.embedding(self.mixed(self.embedding(stack)))


class _CrossLayer(_Layer):
    def __init__(self, width: int, heads: int, factor: int) -> None:
        super().__init__(width, heads, 2)
        self.factor = factor

    def forward(self, stack: Tensor, coarser: Tensor) -> Tensor:
        queries = to_windows(self.embedding(coarser), _WINDOW)
        for axis, side in enumerate(stack.shape[2:], start=1):
            queries = queries.index_select(axis, torch.arange((side + 1) // 2, device=stack.device) // self.factor)
        return self.mixed(stack, queries)


def _unit(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [Convolution(inputs, outputs, 3, stride, bias=False), nn.InstanceNorm3d(outputs, affine=True), nn.ReLU()]
