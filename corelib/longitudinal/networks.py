"""PaIRNet (Kim and Sabuncu, MIDL 2023): R(a, b) = w . (f(a) - f(b)), with no bias."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from corelib.errors import ChronoRegError
from corelib.settings.checking import checked
from corelib.settings.comparison import ComparisonTraining

# A small lesion fills a few hundredths of the pooled features. Adam's steps would take long to make up for that.
_SMALL_GAIN = 30.0
# In standard deviations.
_RAREST = 2.5
_SMALL_WIDTHS = {2: (16, 32, 64, 64), 3: (8, 16, 32, 32)}
_RESNET_WIDTHS = (64, 128, 256, 512)


class PaIRNet(nn.Module):
    """`network(a, b)` is positive where `a` is later or larger. Images are (batch, channel, y, x) or (.., z, y, x).

    >>> network = PaIRNet(backbone="resnet18", dimensions=2, channels=3).eval()
    >>> network(later, earlier)  # equals network.score(later) - network.score(earlier)
    """

    gain: Tensor

    @checked
    def __init__(self, *, backbone: str = "small", dimensions: int = 2, channels: int = 1) -> None:
        super().__init__()
        ComparisonTraining(backbone=backbone)
        if dimensions not in (2, 3):
            raise ChronoRegError(f"dimensions must be 2 or 3, not {dimensions!r}.")
        small = backbone == "small"
        self.backbone = _small(dimensions, channels) if small else _resnet18(dimensions, channels)
        self.head = nn.Linear((_SMALL_WIDTHS[dimensions] if small else _RESNET_WIDTHS)[-1], 1, bias=False)
        self.register_buffer("gain", torch.tensor(_SMALL_GAIN if small else 1.0))
        self._layout = torch.channels_last if dimensions == 2 else torch.channels_last_3d

    @checked
    def forward(self, first: Tensor, second: Tensor | None = None) -> Tensor:
        """Without `second`, each image's own score."""
        return self.score(first) if second is None else self.score(first) - self.score(second)

    @checked
    def score(self, images: Tensor) -> Tensor:
        """One number for each image. Only differences within a subject mean anything."""
        # In float32, and not as a matrix product, which autocast would round: the differences are small.
        return (self.activations(images).flatten(2).mean(2) * self.weights).sum(1)

    def activations(self, images: Tensor) -> Tensor:
        """The last layer, before it is pooled into f."""
        return self.backbone(torch.empty_like(images, memory_format=self._layout).copy_(images)).float()

    @property
    def weights(self) -> Tensor:
        """w, in the units of the score."""
        return self.head.weight[0] * self.gain


class Regressor(PaIRNet):
    """The cross-sectional baseline. Its score is the target itself, less the target's mean."""

    def __init__(self, **architecture: Any) -> None:
        super().__init__(**architecture)
        self.bias = nn.Parameter(torch.zeros(()))

    def score(self, images: Tensor) -> Tensor:
        return super().score(images) + self.bias * self.gain


def build_network(settings: ComparisonTraining, dimensions: int, channels: int) -> PaIRNet:
    kind = Regressor if settings.baseline else PaIRNet
    return kind(backbone=settings.backbone, dimensions=dimensions, channels=channels)


def _layer(name: str, dimensions: int, *arguments: Any, **options: Any) -> nn.Module:
    return getattr(nn, f"{name}{dimensions}d")(*arguments, **options)


def _convolution(dimensions: int, inputs: int, outputs: int, side: int, stride: int = 1) -> list[nn.Module]:
    convolution = _layer("Conv", dimensions, inputs, outputs, side, stride, side // 2, bias=False)
    return [convolution, _layer("BatchNorm", dimensions, outputs)]


def _small(dimensions: int, channels: int) -> nn.Sequential:
    """It averages where ResNet strides: striding aliases, so that a shift of one pixel outweighs a subtle change."""
    layers: list[nn.Module] = []
    for depth, width in enumerate(_SMALL_WIDTHS[dimensions]):
        layers += [*_convolution(dimensions, channels, width, 3), nn.ReLU(inplace=True)]
        layers += [nn.AvgPool2d(2) if dimensions == 2 else _Halving()] if depth < 2 else []
        channels = width
    network = nn.Sequential(*layers)
    # In 2D, making the later layers sparse too only slows the learning.
    _make_sparse(network if dimensions == 3 else network[:2])
    return network


@torch.no_grad()
def _make_sparse(network: nn.Module) -> None:
    """Some channels start by answering only to rare intensities. A lesion is too small to move the rest."""
    network.get_parameter("0.weight")[1::2].abs_()
    for layer in network.children():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.bias.copy_(torch.linspace(0, -_RAREST, len(layer.bias)))


class _Halving(nn.Module):
    """As AvgPool3d(2), which on a CPU leaves the channels-last layout and so doubles the time of a step."""

    def forward(self, values: Tensor) -> Tensor:
        channels = values.shape[1]
        return nn.functional.conv3d(values, values.new_full((channels, 1, 2, 2, 2), 1 / 8), stride=2, groups=channels)


class _Residual(nn.Module):
    def __init__(self, dimensions: int, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(
            *_convolution(dimensions, inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *_convolution(dimensions, outputs, outputs, 3),
        )
        self.shortcut = nn.Sequential(*(_convolution(dimensions, inputs, outputs, 1, 2) if stride == 2 else []))

    def forward(self, values: Tensor) -> Tensor:
        return torch.relu(self.body(values) + self.shortcut(values))


def _resnet18(dimensions: int, channels: int) -> nn.Sequential:
    widths = [_RESNET_WIDTHS[0], *(width for width in _RESNET_WIDTHS for _ in range(2))]
    network = nn.Sequential(
        *_convolution(dimensions, channels, widths[0], 7, 2),
        nn.ReLU(inplace=True),
        _layer("MaxPool", dimensions, 3, 2, 1),
        *(_Residual(dimensions, *pair) for pair in pairwise(widths)),
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return network
