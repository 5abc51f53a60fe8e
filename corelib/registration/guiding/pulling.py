"""Bending a field u by d, so that it passes the guides.

    minimise  |H d + f H u|^2 + weight |u + d - wanted|^2 at the guides,   with d = 0 out of reach

H takes second differences, as in a thin plate. Where d is large the field was wrong, and so was its shape: there f
rises from 0 to 1, and the field becomes the smoothest that joins the guides to its surroundings. f and d are found
in turns, so a failure is undone as far as it extends, although the guides mark only a few of its points.
"""

import itertools
import math
from functools import reduce
from typing import Any

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.registration.guiding.region import Floats, Region, ramp, sampled

_TURNS, _MOST_STEPS = 8, 300
# Keeps the equations solvable where the whole image is within reach.
_DAMPING = 1e-4
# As parts of the reach: the pulls between which the field's shape is given up.
_DOUBTED_FROM, _FORGOTTEN_AT = 0.01, 0.03


def pulled(region: Region, vectors: Floats, fixed_mm: Doubles, moving_mm: Doubles, weights: Doubles) -> Floats:
    from scipy import sparse

    nodes, free = region.nodes, (region.distances_mm < region.reach_mm).ravel()
    coarse = sampled(vectors, region.grid, nodes).reshape(3, -1).T
    bending, reading = _second_differences(nodes), _interpolation(nodes, fixed_mm)
    bending = bending[abs(bending) @ free > 0]
    spread, curvature = abs(bending), bending @ coarse
    bends, reads = bending[:, free], reading[:, free]
    pushes = reads.T @ sparse.diags(weights)
    system = (bends.T @ bends + pushes @ reads + _DAMPING * sparse.identity(free.sum())).tocsr()
    misses = moving_mm - region.mapped(vectors, fixed_mm)
    # Where the shape is given up, so is the detail between the nodes, and the pull must make up for it.
    between_nodes = moving_mm - fixed_mm - reading @ coarse - misses

    pull, forgotten = np.zeros(coarse.shape), np.zeros(len(coarse))
    for turn in range(_TURNS):
        if turn:
            doubt = ramp(np.linalg.norm(pull, axis=1) / region.reach_mm, _DOUBTED_FROM, _FORGOTTEN_AT)
            if abs(doubt - forgotten).max() < 0.05:
                break
            forgotten = doubt
        wanted = misses + (reading @ forgotten)[:, None] * between_nodes
        given_up = (spread @ forgotten / (spread @ np.ones(len(coarse))))[:, None] * curvature
        pull[free] = _solved(system, pushes @ wanted - bends.T @ given_up, pull[free])

    def on_voxels(columns: np.ndarray) -> Floats:
        return sampled(columns.T.reshape(-1, *nodes.shape), nodes, region.grid)

    change = on_voxels(pull) + on_voxels(forgotten) * (on_voxels(coarse) - vectors)
    # The pull ends by itself at the last free node. This only trims what is interpolated beyond it.
    return np.asarray(vectors + np.minimum(4 * region.weights, 1) * change, np.float32)


def _second_differences(nodes: Grid) -> Any:
    """A sparse matrix with a row for each that fits into the lattice, so that its faces are free."""
    from scipy import sparse

    steps, blocks = nodes.spacing_mm[::-1] / nodes.spacing_mm.max(), []
    for axes in itertools.combinations_with_replacement(range(3), 2):
        factors = [
            sparse.csr_matrix(np.diff(np.eye(side), axes.count(axis), axis=0) / steps[axis] ** axes.count(axis))
            for axis, side in enumerate(nodes.shape)
        ]
        blocks.append(math.sqrt(len(set(axes))) * reduce(sparse.kron, factors))
    return sparse.vstack(blocks, format="csr")


def _interpolation(nodes: Grid, points_mm: Doubles) -> Any:
    """A sparse matrix with a row of linear weights for each point."""
    from scipy import sparse

    places = nodes.to_index(points_mm)[:, ::-1].clip(0, np.array(nodes.shape) - 1)
    corners = places.astype(int) + np.array(list(np.ndindex(2, 2, 2)))[:, None]
    weights = (1 - abs(corners - places)).prod(axis=-1)
    columns = np.ravel_multi_index(tuple(np.moveaxis(corners, -1, 0)), nodes.shape, mode="clip")
    rows = np.broadcast_to(np.arange(len(places)), columns.shape)
    return sparse.csr_matrix((weights.ravel(), (rows.ravel(), columns.ravel())), (len(places), math.prod(nodes.shape)))


def _solved(system: Any, right: Doubles, guess: Doubles) -> Doubles:
    """Conjugate gradients, for all columns at once."""
    scale, residual = 1 / system.diagonal()[:, None], right - system @ guess
    direction = scale * residual
    size, enough = _dot(residual, direction), 1e-9 * _dot(right, scale * right)
    for _ in range(_MOST_STEPS):
        if size <= enough:
            break
        image = system @ direction
        step = size / _dot(direction, image)
        guess, residual, before = guess + step * direction, residual - step * image, size
        size = _dot(residual, scale * residual)
        direction = scale * residual + size / before * direction
    return guess


def _dot(first: Doubles, second: Doubles) -> float:
    """Not by BLAS, whose threads wait long for each other on a busy machine."""
    return float(np.einsum("ij,ij", first, second))
