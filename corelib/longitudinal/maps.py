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
from corelib.geometry.picture import Floats
from corelib.geometry.scan import Scan
from corelib.longitudinal.networks import PaIRNet, Regressor
from corelib.quality.similarity import correlation

# How many times finer than the network's last layer the evidence is sampled, by number of dimensions.
_FINER = {2: 4, 3: 2}
# Neighbours lie within this part of the view's side, at this many distances, and differ by about this much.
_REACH = 1 / 7
_DISTANCES = {2: 9, 3: 5}
_ALIKE = 0.2


def evidence(networks: Sequence[PaIRNet], view: Tensor, *, flip: bool) -> Floats:
    """w . F at each pixel. Its mean is the score, but for the network's edge effects."""
    found = np.mean([_evidence(network, view) for network in networks], axis=0)
    return (found + evidence(networks, view.flip(-1), flip=False)[..., ::-1]) / 2 if flip else found


def _evidence(network: PaIRNet, view: Tensor) -> Floats:
    """The network runs on shifted copies, whose cells are then interleaved."""
    shape, stride = np.array(view.shape[1:]), network.stride
    finer, margin = _FINER[len(shape)], 2 * stride
    step, cells = stride // finer, (shape + 2 * margin) // stride
    padded = functional.pad(view[None], [margin, margin + stride] * len(shape), "replicate")
    dense = np.empty(cells * finer, np.float32)
    for offsets in itertools.product(range(finer), repeat=len(shape)):
        window = [
            slice(offset * step, offset * step + count * stride) for offset, count in zip(offsets, cells, strict=True)
        ]
        values = torch.tensordot(network.weights, network.activations(padded[:, :, *window])[0], 1)
        dense[tuple(slice(offset, None, finer) for offset in offsets)] = values.cpu().numpy()
    first = (margin - network.first_centre) / step
    return ndimage.affine_transform(dense, np.eye(len(shape)) / step, first, tuple(shape), order=1, mode="nearest")


@dataclass(frozen=True)
class Motion:
    """`matrix` takes one view's indices to another's. `correlation` is how alike the two then are."""

    matrix: Doubles
    correlation: float

    def gain(self, own: Floats, other: Floats) -> Floats:
        """What the first has more of, at the same anatomy. 0 where the other does not reach."""
        seen = ndimage.affine_transform(other, self.matrix, order=3, mode="nearest")
        return (own - seen) * ndimage.affine_transform(np.ones_like(other), self.matrix, order=1, mode="grid-constant")


def rigid_motion(view: Floats, other_view: Floats) -> Motion:
    fixed, moving = view.mean(0), other_view.mean(0)
    grid = grid_in_3d(Grid(shape=fixed.shape, spacing_mm=np.ones(fixed.ndim)))
    scans = [Scan(grid, np.ascontiguousarray(one.reshape(1, *grid.shape).clip(0, 2) / 2)) for one in (fixed, moving)]
    matrix: Doubles = np.eye(4)
    axes = [*reversed(range(fixed.ndim)), 3]
    # Views that do not overlap stay as they are, and their correlation tells the user.
    with suppress(ChronoRegError):
        matrix = find_start(scans[0], scans[1], "rigid").matrix
    matrix = matrix[np.ix_(axes, axes)]
    return Motion(matrix, correlation(fixed, ndimage.affine_transform(moving, matrix, order=1, mode="nearest")))


def sharpened(change: Floats, view: Floats) -> Floats:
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


def paper_map(networks: Sequence[PaIRNet], view: Tensor, other_view: Tensor) -> Floats:
    """The last layer's channels, weighted by |w (f - f')| and scaled from 0 to 1. For the baseline, by |w f|."""
    maps = []
    for network in networks:
        own, other = (network.activations(one[None])[0] for one in (view, other_view))
        features, others = own.flatten(1).mean(1), other.flatten(1).mean(1)
        weights = network.weights * (features if isinstance(network, Regressor) else features - others)
        maps.append(torch.tensordot(weights.abs(), own, 1))
    mode = "bilinear" if view.ndim == 3 else "trilinear"
    found = functional.interpolate(torch.stack(maps).mean(0)[None, None], view.shape[1:], mode=mode)[0, 0].cpu().numpy()
    return (found - found.min()) / (np.ptp(found) or 1)
