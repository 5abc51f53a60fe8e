"""Unfolding a field on fine nodes. Its few folds lie along a sliding surface, so only they are visited.

Places are flat indices on the device. A cell has that of its first corner.
"""

import itertools

import numpy as np

from corelib.flow.folding import LEAST_JACOBIAN, jacobian_on
from corelib.flow.layer import Layer
from corelib.geometry import Grid
from corelib.geometry.regridding import samples_between
from corelib.kernels import Stack

_SUSPECT, _SAFE = 0.6, 0.3
_MOST_SMOOTHINGS, _MOST_CHECKS = 200, 20
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_ITSELF_AND_SIDES = _AROUND[abs(_AROUND).sum(axis=1) <= 1]


def finely_unfolded(layer: Layer, voxels: Grid | None) -> Layer:
    """Smoothed only where it all but folds. None skips the check of each voxel. It changes `layer`."""
    kernels, nodes = layer.kernels, layer.nodes
    _smooth(layer, jacobian_on(kernels, layer.vectors, nodes))
    if voxels is None:
        return layer
    for _ in range(_MOST_CHECKS):
        jacobian = jacobian_on(kernels, layer.at(voxels), voxels)
        if not jacobian.min().item() < LEAST_JACOBIAN:
            break
        low = kernels.xp.flatnonzero(jacobian < LEAST_JACOBIAN)
        cells = 0 * low
        for axis, index in zip(samples_between(nodes, voxels)[::-1], _indices(low, voxels), strict=True):
            cell = kernels.xp.clip(axis.first + axis.step * index, 0, axis.input_size - 1).astype(np.int64)
            cells = cells * axis.input_size + cell
        for _ in range(2):
            _average(layer, _spread(layer, cells, _CORNERS))
        suspects = layer.ones()
        suspects.reshape(-1)[_spread(layer, cells, _CORNERS)] = 0
        _smooth(layer, suspects)
    return layer


def _smooth(layer: Layer, jacobian: Stack) -> None:
    layer.kernels.unfold(layer.vectors, jacobian, layer.nodes.spacing_mm, _SUSPECT, _SAFE, _MOST_SMOOTHINGS)


def _average(layer: Layer, places: Stack) -> None:
    layer.vectors.reshape(3, -1)[:, places] = _vectors_at(layer, places, _ITSELF_AND_SIDES).mean(axis=1)


def _vectors_at(layer: Layer, places: Stack, offsets: np.ndarray) -> Stack:
    return layer.vectors.reshape(3, -1).take(_beside(layer, places, offsets), axis=1)


def _spread(layer: Layer, places: Stack, offsets: np.ndarray) -> Stack:
    reached = layer.kernels.xp.zeros(layer.vectors[0].size, bool)
    reached[_beside(layer, places, offsets)] = True
    return layer.kernels.xp.flatnonzero(reached)


def _beside(layer: Layer, places: Stack, offsets: np.ndarray) -> Stack:
    """One row for each offset. Beyond the grid, its faces continue."""
    xp, flat = layer.kernels.xp, 0
    for side, index, steps in zip(layer.nodes.shape, _indices(places, layer.nodes), offsets.T, strict=True):
        flat = flat * side + xp.clip(index[None] + xp.asarray(steps[:, None]), 0, side - 1)
    return flat


def _indices(places: Stack, grid: Grid) -> tuple[Stack, Stack, Stack]:
    _, height, width = grid.shape
    return places // (height * width), places // width % height, places % width
