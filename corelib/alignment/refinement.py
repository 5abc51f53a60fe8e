"""Gauss-Newton refinement of a rigid or affine transform."""

from collections.abc import Iterator

import numpy as np

from corelib.alignment.motions import cayley, frame_of, generators_for
from corelib.alignment.thumbnails import Thumbnail
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import long_axes

_MOST_STEPS = 30
# In voxels of the thumbnail.
_CONVERGED = 0.01


def refined(fixed: Thumbnail, moving: Thumbnail, matrix: Doubles, *, rigid: bool) -> Doubles:
    """The nearby transform that matches the thumbnails best, up to a gain and an offset in intensity."""
    return [matrix, *refining(fixed, moving, matrix, rigid=rigid)][-1]


def refining(fixed: Thumbnail, moving: Thumbnail, matrix: Doubles, *, rigid: bool) -> Iterator[Doubles]:
    """After each step. Steps are composed on the fixed side, so that their effect is computed only once."""
    grid, image = fixed.grid, fixed.values[0]
    axes = np.flatnonzero(long_axes(grid))
    slopes = np.zeros((3, *grid.shape), np.float32)
    for axis in axes:
        slopes[axis] = np.gradient(image, axis=2 - axis)
    usable = np.isfinite(slopes.sum(axis=0) + image) & fixed.inside & slopes.any(axis=0)

    frame = frame_of(grid, grid.centre_mm)
    to_frame = np.linalg.inv(frame) @ grid.index_to_world
    generators = generators_for(grid, rigid=rigid)
    # Large products use einsum: BLAS would wake threads that then spin against the kernels' own.
    index_steps = (np.linalg.inv(to_frame) @ generators @ to_frame)[:, :3].astype(np.float32)
    indices = np.array([*np.nonzero(usable)[::-1], np.ones(usable.sum())], np.float32)
    effects = np.einsum("gan,an->gn", np.einsum("gab,bn->gan", index_steps, indices), slopes[:, usable])
    target, radius_mm = image[usable], grid.extent_mm[axes].max() / 2

    for _ in range(_MOST_STEPS):
        values = moving.seen_from(grid, matrix)[usable]
        shared = np.isfinite(values)
        if shared.sum() < 4 * len(generators) or not values[shared].std() or not target[shared].std():
            break
        step = np.tensordot(_step(effects, target, values, shared), generators, 1)
        matrix = matrix @ frame @ cayley(-step) @ np.linalg.inv(frame)
        yield matrix
        moved_mm = np.linalg.norm(step[:3, :3]) * radius_mm + np.linalg.norm(step[:3, 3])
        if moved_mm < _CONVERGED * grid.spacing_mm[axes].max():
            break


def _step(effects: Doubles, target: Doubles, values: Doubles, shared: np.typing.NDArray[np.bool_]) -> Doubles:
    seen, wanted = values[shared], target[shared]
    residual = np.zeros_like(target)
    residual[shared] = (seen - seen.mean()) * (wanted.std() / seen.std()) - (wanted - wanted.mean())
    # Tissue that deforms must not pull on what does not.
    typical = 2 * abs(residual[shared]).mean() + 1e-3 * wanted.std()
    weighted = effects * (shared / (1 + (residual / typical) ** 2))
    normal = np.einsum("gn,hn->gh", weighted, effects).astype(np.float64)
    damped = normal + np.diag(1e-3 * normal.diagonal() + 1e-9 * normal.trace() + 1e-30)
    return np.linalg.solve(damped, np.einsum("gn,n->g", weighted, residual))
