"""A small U-Net that tells the labels of one scan. Its beliefs are what the refinement matches."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from corelib.geometry.labels import Labels
from corelib.learned.networks.attention import per_voxel
from corelib.learned.networks.parts import Convolution, cropped, padded
from corelib.learned.warping import voxel_indices
from corelib.preprocessing.prepared_image import PreparedImage

# Stored models depend on these.
_WIDTHS = (32, 64, 96)
_VOXEL_WIDTH = 32
_MOST_CHANNELS = 12
# Sharper borders are matched more exactly.
_SHARPENING = 2
# So many logits are in memory at once, however many labels there are.
MOST_LOGITS = 2**21
MOST_LABELS = 2**15


class Labeller(nn.Module):
    """It convolves only cells of 2 x 2 x 2 voxels and coarser ones, which is what makes it cheap on a CPU.

    Labels count from 1 to `count`. `codes` has a row for each and for the background: what its belief is matched by.
    """

    codes: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count, first = count, _WIDTHS[0]
        self.stem, self.placing = Convolution(1, first, 4, 2), nn.Linear(3, first)
        self.down = nn.ModuleList(Convolution(*widths, 2, 2) for widths in itertools.pairwise(_WIDTHS))
        self.encoder = nn.ModuleList(nn.Sequential(_Residual(width), _Residual(width)) for width in _WIDTHS)
        self.up = nn.ModuleList(nn.Linear(wide, narrow) for narrow, wide in itertools.pairwise(_WIDTHS))
        self.decoder = nn.ModuleList(_Residual(width) for width in _WIDTHS[:-1])
        self.splitting = nn.Sequential(nn.LayerNorm(first), nn.Linear(first, 8 * _VOXEL_WIDTH), nn.ReLU())
        self.head = nn.Linear(_VOXEL_WIDTH, count + 1)
        self.register_buffer("codes", torch.zeros(count + 1, min(count, _MOST_CHANNELS)))

    def forward(self, image: Tensor, places: Tensor, cells: Tensor) -> Tensor:
        """The logits of the chosen cells' voxels, in the order of `in_cells`. `places` are all cells' `body_places`."""
        return self._logits(self._features(image, places)[cells])

    def weigh(self, volumes: Tensor) -> None:
        """Small labels count for more, as they do in a mean Dice. Many labels share channels, in random directions."""
        channels = self.codes.shape[1]
        directions = torch.eye(channels) if self.count == channels else torch.randn(self.count, channels)
        volumes = volumes + 20
        self.codes[1:] = functional.normalize(directions) * (volumes.mean() / volumes)[:, None] ** 0.25

    def labels_of(self, scan: PreparedImage) -> Labels:
        image = torch.from_numpy(scan.intensities)[None].to(self.codes.device)
        return self._of_each_voxel(image, lambda logits: logits.max(1, keepdim=True).indices)[0, 0].cpu().numpy()

    def beliefs(self, image: Tensor) -> Tensor:
        """The codes, mixed by how likely each label is."""
        return self._of_each_voxel(image, lambda logits: (_SHARPENING * logits).softmax(1) @ self.codes)

    @torch.no_grad()
    def _of_each_voxel(self, image: Tensor, summarise: Callable[[Tensor], Tensor]) -> Tensor:
        even = padded(image, (2, 2, 2), mode="replicate")
        places = body_places(image, 2 * voxel_indices(even[..., ::2, ::2, ::2]) + 0.5)
        parts = self._features(even, places).split(MOST_LOGITS // (8 * (self.count + 1)))
        cells = torch.cat([summarise(self._logits(part)) for part in parts]).view(*places.shape[2:], 2, 2, 2, -1)
        return cropped(cells.permute(6, 0, 3, 1, 4, 2, 5).reshape(1, -1, *even.shape[2:]), image)

    def _features(self, image: Tensor, places: Tensor) -> Tensor:
        """A row for each cell."""
        skips = [self.encoder[0](_channels_last(self.stem(4 * image - 2)) + per_voxel(self.placing, places))]
        for down, stage in zip(self.down, self.encoder[1:], strict=True):
            skips.append(stage(_channels_last(down(padded(skips[-1], (2, 2, 2))))))
        stack = skips.pop()
        for up, stage in zip(self.up[::-1], self.decoder[::-1], strict=True):
            skip = skips.pop()
            stack = stage(skip + cropped(functional.interpolate(per_voxel(up, stack), scale_factor=2), skip))
        return stack.movedim(1, -1).flatten(0, 3)

    def _logits(self, features: Tensor) -> Tensor:
        return self.head(self.splitting(features).view(-1, _VOXEL_WIDTH)).float()


class _Residual(nn.Module):
    """Each cell is normalised by itself, so that a patch is treated as the whole scan is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.convolution = nn.LayerNorm(width), Convolution(width, width)

    def forward(self, stack: Tensor) -> Tensor:
        return stack + self.convolution(per_voxel(self.norm, stack).relu())


def body_places(image: Tensor, indices: Tensor) -> Tensor:
    """Voxel indices as deviations from the image's centre of mass. They tell a patch left from right."""
    masses, places = image[0, 0] / image.sum().clamp(min=1e-6), []
    for axis, others in enumerate([(1, 2), (0, 2), (0, 1)]):
        shares, line = masses.sum(others), torch.arange(masses.shape[axis], device=image.device)
        centre = (shares * line).sum()
        places.append((indices[:, axis] - centre) / (shares * (line - centre) ** 2).sum().sqrt().clamp(min=1))
    return torch.stack(places, 1)


def in_cells(labels: Tensor) -> Tensor:
    """From (z, y, x) with even sides to a row of eight voxels for each cell."""
    depth, height, width = (side // 2 for side in labels.shape)
    return labels.view(depth, 2, height, 2, width, 2).permute(0, 2, 4, 1, 3, 5).reshape(-1, 8)


def _channels_last(stack: Tensor) -> Tensor:
    return stack.contiguous(memory_format=torch.channels_last_3d)
