"""The terms of a registration's loss. All run in float32, under mixed precision too."""

import itertools

import torch
from torch import Tensor

from corelib.curriculum.filters import local_mean
from corelib.settings.checking import checked

# The published floor, 1e-5, belongs to sums over 9^3 voxels. This one is for means, and keeps out rounding.
_FLAT = 1e-8


@checked
def local_correlation(first: Tensor, second: Tensor, *, window: int = 9) -> Tensor:
    """LNCC at each voxel: the squared correlation within a cube. It lies in [0, 1], and is 0 where either is flat.

    loss = -local_correlation(warped, fixed).mean()
    """
    first, second = _centred(first), _centred(second)
    mean_first, mean_second = local_mean(first, window), local_mean(second, window)
    covariance = local_mean(first * second, window) - mean_first * mean_second
    spread_first = (local_mean(first.square(), window) - mean_first.square()).relu()
    spread_second = (local_mean(second.square(), window) - mean_second.square()).relu()
    return (covariance.square() / (spread_first * spread_second + _FLAT)).clamp(max=1)


def detail_match(warped: Tensor, fixed: Tensor, usable: Tensor) -> float:
    """Mean LNCC where the fixed image has any detail, so that the amount of background does not matter."""
    found, possible = ((local_correlation(image, fixed, window=5) * usable).sum() for image in (warped, fixed))
    return float((found / possible.clamp(min=1)).clamp(max=1))


@checked
def diffusion(field: Tensor) -> Tensor:
    """Squared forward differences, averaged over voxels, components and axes.

    loss = loss + diffusion(field)
    """
    axes = [axis for axis in (2, 3, 4) if field.shape[axis] > 1]
    # A 2D image's field has only two components.
    return torch.stack([field.float().diff(dim=axis).square().mean() for axis in axes]).mean() * (3 / len(axes))


def soft_dice(fixed_labels: Tensor, moving_labels: Tensor, places: Tensor, count: int) -> Tensor:
    """The mean Dice of one pair's shared labels, 1 to `count`, as if each were warped linearly by itself.

    `places` holds the indices in the moving map that the fixed voxels go to. Only the eight voxels round each point
    are looked up, so memory does not grow with the number of labels, and only where they differ.
    """
    last = torch.tensor(moving_labels.shape, device=places.device)[:, None] - 1
    places = places[0].flatten(1).clamp(torch.zeros_like(last), last)
    low, wanted = places.detach().nan_to_num().long(), fixed_labels.flatten()
    inner = _without_borders(moving_labels, count + 1)[low[0], low[1], low[2]]
    overlaps, volumes = (found.bincount(minlength=count + 2)[:-1].float() for found in (inner[inner == wanted], inner))
    bordering = (inner > count).nonzero()[:, 0]
    places, low, wanted = places.index_select(1, bordering), low[:, bordering], wanted[bordering]
    shares = (1 - (places - low), places - low)
    indices = (low, torch.minimum(low + 1, last))
    for z, y, x in itertools.product((0, 1), repeat=3):
        found = moving_labels[indices[z][0], indices[y][1], indices[x][2]]
        weights = shares[z][0] * shares[y][1] * shares[x][2]
        volumes = volumes.index_add(0, found, weights)
        overlaps = overlaps.index_add(0, found, weights * (found == wanted))
    sizes, available = (labels.flatten().bincount(minlength=count + 1) for labels in (fixed_labels, moving_labels))
    shared = ((sizes > 0) & (available > 0))[1:]
    return ((2 * overlaps / (sizes + volumes).clamp(min=1))[1:] * shared).sum() / shared.sum().clamp(min=1)


def _without_borders(labels: Tensor, border: int) -> Tensor:
    """`border` wherever the cube of a voxel and the seven after it holds several labels."""
    for axis, side in enumerate(labels.shape):
        following = torch.cat([labels.narrow(axis, 1, side - 1), labels.narrow(axis, side - 1, 1)], axis)
        labels = torch.where(labels == following, labels, border)
    return labels


def _centred(image: Tensor) -> Tensor:
    """With a range of 1 round 0, so that the floor and the rounding do not depend on the image's units."""
    values, axes = image.float(), (2, 3, 4)
    known = values.detach()
    span = known.amax(axes, keepdim=True) - known.amin(axes, keepdim=True)
    return (values - known.mean(axes, keepdim=True)) / torch.where(span > 0, span, 1)
