"""Where the score changed, in the network's view. Views are (channel, *shape)."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from corelib.alignment import find_start
from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_in_3d
from corelib.longitudinal.networks import PaIRNet, Regressor
from corelib.preprocessing.picture import Floats
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.quality.similarity import correlation

_PATH_STEPS = 8
# In parts of the view's side. Gains and losses this close together cancel: they come from a slight misalignment.
_CANCELLING = 1 / 128
# Neighbours lie within this part of the view's side, at this many distances, and differ by about this much.
_REACH = 1 / 7
_DISTANCES = {2: 9, 3: 5}
_ALIKE = 0.2
_REWEIGHTINGS = 8


def evidence(networks: Sequence[PaIRNet], view: Floats, other: Floats, *, flip: bool) -> Floats:
    """Each pixel's share of score(view) - score(other), by integrated gradients (Sundararajan et al., 2017).

    The last layer would not do: it may hold a lesion's evidence anywhere within its receptive field.
    """
    device = networks[0].gain.device
    start, step = torch.from_numpy(other).to(device), torch.from_numpy(view - other).to(device)
    slopes = torch.zeros_like(step)
    for number, network, axes in itertools.product(range(_PATH_STEPS), networks, [(), (-1,)][: 1 + flip]):
        with torch.enable_grad():
            between = (start + (number + 0.5) / _PATH_STEPS * step).requires_grad_()
            slopes += torch.autograd.grad(network.score(between.flip(axes)[None]).sum(), between)[0]
    return (slopes * step).sum(0).cpu().numpy() / (_PATH_STEPS * len(networks) * (1 + flip))


def outlined(shares: Floats, view: Floats, other: Floats) -> Floats:
    """The positive shares, spread over the thing that changed. It may show in either view."""
    positive = ndimage.gaussian_filter(shares, _CANCELLING * shares.size ** (1 / shares.ndim)).clip(0)
    return np.maximum(_spread(positive, view), _spread(positive, other))


@dataclass(frozen=True)
class Motion:
    """`matrix` takes one view's indices to another's. `correlation` is how alike the two then are."""

    matrix: Doubles
    correlation: float

    def matched(self, view: Floats, other: Floats) -> Floats:
        """`other` in the place and the light of `view`, which also fills in where it does not reach."""
        ones = np.ones_like(other[0])
        reached = ndimage.affine_transform(ones, self.matrix, order=1, mode="grid-constant")
        moved = (ndimage.affine_transform(channel, self.matrix, order=3, mode="nearest") for channel in other)
        return np.stack(
            [channel + reached * (_relit(seen, channel) - channel) for channel, seen in zip(view, moved, strict=True)]
        )


def _relit(values: Floats, wanted: Floats) -> Floats:
    """The gain and offset with the least absolute error, which a lesion does not sway."""
    terms, weights = np.stack([values.ravel(), np.ones_like(values.ravel())], 1), np.ones(values.size, np.float32)
    for _ in range(_REWEIGHTINGS):
        fitted = terms @ np.linalg.lstsq(terms * weights[:, None], wanted.ravel() * weights, rcond=None)[0]
        weights = (abs(wanted.ravel() - fitted) + 0.01) ** -0.5
    return fitted.reshape(values.shape)


def rigid_motion(view: Floats, other_view: Floats) -> Motion:
    fixed, moving = view.mean(0), other_view.mean(0)
    grid = grid_in_3d(Grid(shape=fixed.shape, spacing_mm=np.ones(fixed.ndim)))
    scans = [
        PreparedImage(grid, np.ascontiguousarray(one.reshape(1, *grid.shape).clip(0, 2) / 2)) for one in (fixed, moving)
    ]
    matrix: Doubles = np.eye(4)
    axes = [*reversed(range(fixed.ndim)), 3]
    # Views that do not overlap stay as they are, and their correlation tells the user.
    with suppress(ChronoRegError):
        matrix = find_start(scans[0], scans[1], "rigid", search=False).matrix
    matrix = matrix[np.ix_(axes, axes)]
    return Motion(matrix, correlation(fixed, ndimage.affine_transform(moving, matrix, order=1, mode="nearest")))


def _spread(change: Floats, view: Floats) -> Floats:
    """Each pixel takes the mean of its neighbours that look like it, so that the map follows the image's edges."""
    reach = round(_REACH * change.size ** (1 / change.ndim))
    shifts = np.unique(np.linspace(-reach, reach, 2 * _DISTANCES[change.ndim] + 1).round().astype(int))
    offsets = np.array(list(itertools.product(shifts, repeat=change.ndim)))
    padded, padded_view = np.pad(change, reach), np.pad(view, [(0, 0), *[(reach, reach)] * change.ndim], "edge")
    total, weights = np.zeros_like(change), np.zeros_like(change)
    for offset in offsets[np.linalg.norm(offsets, axis=1) <= reach]:
        window = [slice(reach + shift, reach + shift + side) for shift, side in zip(offset, change.shape, strict=True)]
        weight = np.exp(-np.square((padded_view[:, *window] - view) / _ALIKE).mean(0) / 2)
        total += weight * padded[*window]
        weights += weight
    return ndimage.gaussian_filter(total / weights, 0.5)


def paper_map(networks: Sequence[PaIRNet], views: Sequence[Tensor], other_views: Sequence[Tensor]) -> Floats:
    """The last layer's channels, weighted by |w (f - f')| and scaled from 0 to 1. For the baseline, by |w f|.

    Each network has its own view of each image.
    """
    maps = []
    for network, view, other_view in zip(networks, views, other_views, strict=True):
        active, other = (network.activations(one[None])[0] for one in (view, other_view))
        features, others = active.flatten(1).mean(1), other.flatten(1).mean(1)
        weights = network.weights * (features if isinstance(network, Regressor) else features - others)
        maps.append(torch.tensordot(weights.abs(), active, 1))
    mode = "bilinear" if view.ndim == 3 else "trilinear"
    found = functional.interpolate(torch.stack(maps).mean(0)[None, None], view.shape[1:], mode=mode)[0, 0].cpu().numpy()
    return (found - found.min()) / (np.ptp(found) or 1)
