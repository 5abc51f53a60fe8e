"""Unfolding a field on fine nodes. Its few folds lie along a sliding surface, so only they are visited."""

import itertools

import numpy as np
from numpy.typing import NDArray

from corelib.flow.folding import LEAST_JACOBIAN
from corelib.flow.layer import Layer
from corelib.geometry import Grid
from corelib.geometry.regridding import samples_between

Places = NDArray[np.intp]
"""The z, y and x indices of nodes, one in each column. A cell has those of its first corner."""

_SUSPECT, _SAFE = 0.6, 0.3
_MOST_SMOOTHINGS, _MOST_CHECKS = 200, 20
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3))).T
_AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3))).T
_SIDES = np.hstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])


def finely_unfolded(layer: Layer, voxels: Grid | None) -> Layer:
    """Smoothed only where it all but folds. None skips the check of each voxel."""
    kernels, nodes = layer.kernels, layer.nodes
    vectors = kernels.download(layer.vectors).copy()
    _smooth(vectors, nodes, _spread(_below(layer, layer.vectors, nodes, _SUSPECT), -_CORNERS, nodes.shape))
    for _ in range(_MOST_CHECKS if voxels else 0):
        assert voxels
        low = _below(layer, layer.holding(kernels.upload(vectors)).at(voxels), voxels, LEAST_JACOBIAN)
        if not low.size:
            break
        axes = zip(samples_between(nodes, voxels)[::-1], low, strict=True)
        cells = np.floor([samples.first + samples.step * indices for samples, indices in axes]).astype(np.intp)
        for _ in range(2):
            _average(vectors, _spread(cells, _CORNERS, nodes.shape))
        _smooth(vectors, nodes, _spread(cells, _AROUND, nodes.shape))
    return layer.holding(kernels.upload(vectors))


def _below(layer: Layer, vectors: np.ndarray, grid: Grid, least: float) -> Places:
    jacobian = layer.kernels.download(layer.kernels.jacobian(vectors, np.diag(1 / grid.spacing_mm)))
    return np.array(np.unravel_index(np.flatnonzero(jacobian < least), grid.shape))


def _smooth(vectors: NDArray[np.float32], nodes: Grid, cells: Places) -> None:
    for _ in range(_MOST_SMOOTHINGS):
        low = cells[:, _cell_jacobians(vectors, nodes, cells) < _SAFE]
        if not low.size:
            return
        _average(vectors, _spread(low, _CORNERS, nodes.shape))
        cells = _spread(low, _AROUND, nodes.shape)


def _cell_jacobians(vectors: NDArray[np.float32], nodes: Grid, cells: Places) -> NDArray[np.float32]:
    """In the middle of each cell, where the spline's slopes are steepest."""
    corners = vectors.reshape(3, -1).take(_flat(cells, _CORNERS, nodes.shape), axis=1).reshape(3, 2, 2, 2, -1)
    x, y, z = (
        np.diff(corners, axis=3 - axis).mean(axis=(1, 2, 3)) / step_mm + np.eye(3, dtype=np.float32)[:, [axis]]
        for axis, step_mm in enumerate(nodes.spacing_mm.tolist())
    )
    return (x * np.cross(y, z, axis=0)).sum(axis=0)


def _average(vectors: NDArray[np.float32], places: Places) -> None:
    neighbours = vectors.reshape(3, -1).take(_flat(places, _SIDES, vectors.shape[1:]), axis=1)
    vectors[:, *places] = (vectors[:, *places] + neighbours.sum(axis=1)) / 7


def _spread(places: Places, offsets: Places, shape: tuple[int, ...]) -> Places:
    reached = np.zeros(shape, bool)
    reached.ravel()[_flat(places, offsets, shape)] = True
    return np.array(np.unravel_index(np.flatnonzero(reached), shape))


def _flat(places: Places, offsets: Places, shape: tuple[int, ...]) -> NDArray[np.intp]:
    """One row for each offset. Beyond the grid, its faces continue."""
    return np.asarray(np.ravel_multi_index(tuple(places[:, None] + offsets[..., None]), shape, mode="clip"))
