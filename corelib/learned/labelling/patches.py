"""Random patches of a labelled scan, so distorted that a few scans go a long way."""

from dataclasses import dataclass

import torch
from torch import Tensor

from corelib.curriculum.filters import blurred, enlarged
from corelib.learned.labelling.labeller import body_places
from corelib.learned.warping import sampled, voxel_indices

_LONGEST_SIDE = {2: 192, 3: 48}
_SHARE_NEAR_LABELS = 2 / 3
# The others keep their own voxels, as the scans that are labelled later do.
_SHARE_RESAMPLED = 0.8


@dataclass(frozen=True)
class Patch:
    """`places` are the `body_places` of its cells."""

    image: Tensor
    places: Tensor
    labels: Tensor


def patch_shape(usual: tuple[int, ...]) -> tuple[int, ...]:
    """For scans of about this shape. It is the same for all, since each new shape has its convolutions planned anew."""
    longest = _LONGEST_SIDE[sum(side > 1 for side in usual)]
    return tuple(min(side // 8 * 8, longest) if side > 32 else side + side % 2 for side in usual)


def random_patch(image: Tensor, labels: Tensor, shape: tuple[int, ...], strength: float) -> Patch:
    """`image` is (1, 1, z, y, x) and `labels` (z, y, x). All is drawn on the host, from torch's generator."""
    sides, size = torch.tensor(shape), torch.tensor(labels.shape)
    middle, corner = _column((sides - 1) / 2), _column(_corner(labels, sides))
    offsets = voxel_indices(torch.empty(1, 1, *shape)) - middle
    if torch.rand(()) < _SHARE_RESAMPLED:
        offsets = _distorted(offsets, (size > 1).float(), strength)
    indices = offsets + middle + corner
    z, y, x = (line.round().long().clamp(0, side - 1) for line, side in zip(indices[0], labels.shape, strict=True))
    # Undistorted, so that the place alone does not tell the label.
    places = body_places(image, corner + 2 * voxel_indices(offsets[..., ::2, ::2, ::2]) + 0.5)
    places = places * _column(_within(0.05, 3).exp()) + _column(_within(0.1, 3))
    return Patch(_shaded(sampled(image, indices), strength), places, labels[z, y, x].long())


def _corner(labels: Tensor, sides: Tensor) -> Tensor:
    size, tried = torch.tensor(labels.shape), torch.randint(labels.numel(), (4096,))
    room, labelled = size - sides, tried[labels.flatten()[tried] > 0]
    share = (0.5 + _within(0.6, 3)).clamp(0, 1)
    if len(labelled) and torch.rand(()) < _SHARE_NEAR_LABELS:
        centre = torch.stack(torch.unravel_index(labelled[0], labels.shape))
        share = torch.where(room > sides / 2, ((centre - sides / 2) / room).clamp(0, 1), share)
    return (room * share + _within(2, 3)).round() * (size > 1)


def _distorted(offsets: Tensor, long: Tensor, strength: float) -> Tensor:
    """At a strength of 1: turned by up to 16 degrees about each axis, stretched by a tenth, and bent."""
    turn = _within(0.14 * strength, 3, 3) * long * long[:, None]
    matrix = torch.linalg.matrix_exp(turn - turn.T + _within(0.1 * strength, 3).diag())
    bend = _smooth_noise(3, offsets.shape[2:], 8) * _column(0.6 * strength * long)
    return (matrix @ offsets.flatten(2)).view_as(offsets) + bend


def _shaded(image: Tensor, strength: float) -> Tensor:
    """Another gamma, brightness, bias field, sharpness and noise."""
    gain = 0.1 * strength * _smooth_noise(1, image.shape[2:], 16) + _within(0.15 * strength, 1)
    image = image.relu() ** _within(0.3 * strength, 1).exp() * gain.exp()
    image = image + _within(0.6 * strength, 1) * (image - blurred(image, 1.0))
    return image + 0.03 * strength * torch.rand(()) * torch.randn_like(image)


def _smooth_noise(channels: int, shape: tuple[int, ...], period: int) -> Tensor:
    return enlarged(torch.randn(1, channels, *(side // period + 2 for side in shape)), shape, period)


def _within(reach: float, *shape: int) -> Tensor:
    return reach * (2 * torch.rand(shape) - 1)


def _column(values: Tensor) -> Tensor:
    return values.view(1, 3, 1, 1, 1)
