"""Candidates for the rigid transform, from all rotations and shifts: a generalised Hough transform.

Whatever the contrast, matching edges are parallel. Under each rotation, each pair of parallel edges votes for the shift
that joins them.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from corelib.alignment.motions import turns_less_than
from corelib.alignment.pyramid import Pyramid
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import respaced, voxel_centres_mm
from corelib.geometry.regridding import blurring_bands, filtered, long_axes, regridded
from corelib.kernels import cpu_kernels

UPRIGHT_DEGREES = 30
EDGE_PARTS = 3
"""Slopes are taken on a level that is this many times finer than the vote."""
_ROTATIONS_IN_PLANE = 72
_DIRECTIONS = 200
_PARALLEL = np.cos(np.radians(20))
_PEAKS = 4
_ROUNDING = 12
# A slope above this part of the mean one counts in full.
_WEAK = 0.1


@dataclass(frozen=True)
class Effort:
    """`edges` is the part of the voxels that count as such."""

    rotations: int
    edges: float
    voters: int
    candidates: int


QUICK = Effort(rotations=1500, edges=0.5, voters=160, candidates=80)
THOROUGH = Effort(rotations=3000, edges=0.8, voters=480, candidates=320)


@dataclass(frozen=True)
class _Edges:
    """At voxels of `grid`. A normal's sign means nothing."""

    grid: Grid
    points_mm: Doubles
    normals: Doubles
    strengths: Doubles


def voted_matrices(template: Pyramid, target: Pyramid, spacing_mm: float, effort: Effort) -> Doubles:
    """The transforms from template to target points with the most votes, and the best of those that hardly turn."""
    voters, edges = _edges(template, spacing_mm, effort.edges), _edges(target, spacing_mm, effort.edges)
    if not len(voters.normals) or not len(edges.normals):
        return np.zeros((0, 4, 4))
    chosen, rotations = _telling_first(voters)[: effort.voters], _rotations_for(template.grid, effort.rotations)
    centre, grid = voters.points_mm[chosen].mean(axis=0), edges.grid
    steps = np.rint(_turned(grid.world_to_index[:3, :3] @ rotations, voters.points_mm[chosen] - centre))
    margin = abs(steps).max(axis=(0, 2)).astype(int)
    sides = grid.shape[::-1] + 2 * margin
    strides = np.cumprod([1, *sides[:2]])
    rounded = np.rint(_turned(rotations, _ROUNDING * voters.normals[chosen])).astype(int) + _ROUNDING
    directions, nearest = _directions()
    offsets = np.einsum("a,rav->rv", strides, steps.astype(int))
    ballots = np.stack([offsets, nearest[tuple(rounded.transpose(1, 0, 2))]], axis=-1).astype(np.int32, order="C")

    places = ((np.rint(grid.to_index(edges.points_mm)).astype(int) + margin) @ strides).astype(np.int32)
    lists = [places[abs(np.einsum("na,a->n", edges.normals, one)) > _PARALLEL] for one in directions]
    lengths = np.array([len(one) for one in lists])
    # A common direction, such as that of the skin along a limb, says little.
    weights = np.rint(4 * np.log1p(np.prod(grid.shape) / (4 * lengths + 0.04 * len(places))))
    tables = np.cumsum([0, *lengths]), np.concatenate(lists), weights, np.linspace(0, sides.prod(), _PEAKS + 1)
    peaks = np.zeros((len(rotations), _PEAKS, 2), np.int32)
    cpu_kernels().run("vote", ballots, *(table.astype(np.int32) for table in tables), peaks)

    votes, shifts = peaks.reshape(-1, 2).T
    order = np.argsort(-votes, kind="stable")
    upright = order[turns_less_than(rotations, UPRIGHT_DEGREES)[order // _PEAKS]]
    best = np.union1d(order[: effort.candidates], upright[: effort.candidates // 6])
    matrices = np.tile(np.eye(4), (len(best), 1, 1))
    matrices[:, :3, :3] = rotations[best // _PEAKS]
    indices = np.transpose(np.unravel_index(shifts[best], sides[::-1])[::-1]) - margin
    matrices[:, :3, 3] = grid.to_world(indices) - matrices[:, :3, :3] @ centre
    return matrices


def _turned(matrices: Doubles, vectors: Doubles) -> Doubles:
    """Of shape (matrices, 3, vectors)."""
    return np.einsum("rab,bv->rav", matrices.astype(np.float32), vectors.T.astype(np.float32, order="C"))


def _edges(image: Pyramid, spacing_mm: float, part: float) -> _Edges:
    """From the structure tensor of a finer level, in which a thin line is still an edge."""
    kernels, fine = cpu_kernels(), image.level(spacing_mm / EDGE_PARTS)
    slopes = np.zeros((3, *fine.grid.shape), np.float32)
    for axis in np.flatnonzero(long_axes(fine.grid)):
        slopes[axis] = np.gradient(fine.array, axis=2 - axis)
    slopes = np.einsum("ab,a...->b...", fine.grid.world_to_index[:3, :3].astype(np.float32), slopes)
    slopes[np.isnan(slopes)] = 0
    # Shading has a slope too, which would turn the weak edges.
    valid = slopes.any(axis=0)
    means = filtered(
        kernels, np.concatenate([slopes, valid[None]]), blurring_bands(fine.grid, fine.grid, spacing_mm / 2)
    )
    slopes -= valid * means[:3] / (means[3] + 1e-3)
    energy = (slopes**2).sum(axis=0)
    slopes /= np.sqrt(energy + (_WEAK * np.sqrt(energy).mean()) ** 2 + 1e-20)
    grid = respaced(fine.grid, np.where(long_axes(fine.grid), spacing_mm, fine.grid.spacing_mm))
    products = (slopes[:, None] * slopes).reshape(9, *fine.grid.shape)
    tensors = regridded(kernels, products, fine.grid, grid).reshape(3, 3, -1)
    # A high power of the tensor has the main axis in every column.
    power = tensors / (np.trace(tensors) + 1e-9)
    for _ in range(3):
        power = np.einsum("abn,bcn->acn", power, power)
    normals = power[np.einsum("aan->an", power).argmax(axis=0), :, np.arange(power.shape[2])]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
    strengths = 1.5 * np.einsum("na,abn,nb->n", normals, tensors, normals) - 0.5 * np.trace(tensors)
    kept = strengths > min(max(np.quantile(strengths, 1 - part), 0.1), 0.7)
    return _Edges(grid, voxel_centres_mm(grid).reshape(-1, 3)[kept], normals[kept], strengths[kept])


def _telling_first(edges: _Edges) -> np.typing.NDArray[np.intp]:
    """A draw that favours clear edges of rare directions."""
    some = edges.normals[:: len(edges.normals) // _DIRECTIONS + 1]
    commonness = (abs(np.einsum("na,ma->nm", edges.normals, some)) > _PARALLEL).mean(axis=1) + 0.02
    draws = np.random.default_rng(0).random(len(commonness)) ** (commonness / commonness.mean())
    return np.argsort(-edges.strengths * draws)


@cache
def _directions() -> tuple[Doubles, np.typing.NDArray[np.intp]]:
    """A Fibonacci lattice on half the sphere, and the number of the nearest for each rounded vector."""
    heights = (np.arange(_DIRECTIONS) + 0.5) / _DIRECTIONS
    around = np.sqrt(1 - heights**2) * np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(_DIRECTIONS))
    directions = np.column_stack([around.real, around.imag, heights]).astype(np.float32)
    vectors = np.indices((2 * _ROUNDING + 1,) * 3, np.float32) - _ROUNDING
    return directions, abs(np.einsum("da,a...->d...", directions, vectors)).argmax(axis=0)


def _rotations_for(grid: Grid, count: int) -> Doubles:
    if long_axes(grid).all():
        # Alexa's super-Fibonacci spiral, after the quarter turns by which patients' positions differ.
        steps = np.arange(count) + 0.5
        inner = np.sqrt(steps / count) * np.exp(2j * np.pi * steps / 2**0.5)
        outer = np.sqrt(1 - steps / count) * np.exp(2j * np.pi * steps / 1.533751168755204)
        quarters = [one for one in itertools.product((-1, 0, 1), repeat=4) if one > (0,) * 4 and one.count(0) != 1]
        quaternions = np.vstack([quarters, np.column_stack([inner.real, inner.imag, outer.real, outer.imag])])
    else:
        halves = np.pi * np.arange(_ROTATIONS_IN_PLANE) / _ROTATIONS_IN_PLANE
        normal = np.cross(*grid.direction.T[long_axes(grid)])
        quaternions = np.column_stack([np.cos(halves), np.outer(np.sin(halves), normal / np.linalg.norm(normal))])
    quaternions = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    crosses = np.cross(np.eye(3), quaternions[:, None, 1:])
    return np.eye(3) + 2 * quaternions[:, :1, None] * crosses + 2 * crosses @ crosses
