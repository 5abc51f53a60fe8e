"""Where a field slides, from the field alone: in a thin sheet it jumps along that sheet, and loses no volume."""

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import components_of
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import blurring_bands, filtered, long_axes
from corelib.geometry.sampling import values_at_points
from corelib.kernels import cpu_kernels

# In voxels. The blur smooths away the staircase that voxels make of a slanting surface.
_BLUR, _REACH, _LEAST_JUMP = 1.5, 3.0, 1.5
# As parts of the jump. Along a curved surface, the jump is a chord and so points partly across.
_MOST_ACROSS, _MOST_BESIDE = 0.6, 0.6
# In voxels. A staircase's folds and stretches cancel in the Jacobian's sum across it. An overlap or a tear does not.
_WIDEST_GAP = 2.0
_POINTS_AT_ONCE = 100_000


def sliding_folds(field: DisplacementField, jacobian: Volume) -> NDArray[np.bool_]:
    """Which voxels are folded only because voxels cannot follow a sliding surface."""
    grid = grid_in_3d(field.grid)
    folded = jacobian.array.reshape(grid.shape) <= 0
    if folded.any():
        votes = np.zeros((1, *grid.shape), np.float32)
        votes[0, folded] = 2.0 * on_sliding_surface(field, grid.to_world(np.argwhere(folded)[:, ::-1])) - 1
        # A surface is wider than a voxel, so the folds round about decide.
        folded &= filtered(cpu_kernels(), votes, blurring_bands(grid, grid, _REACH * grid.spacing_mm))[0] > 0
    return folded.reshape(jacobian.grid.shape)


def on_sliding_surface(field: DisplacementField, points_mm: Doubles) -> NDArray[np.bool_]:
    """For rows of 3D points, whether each lies within about two voxels of a surface along which the field slides."""
    if not len(points_mm):
        return np.zeros(0, bool)
    grid, kernels, vectors = grid_in_3d(field.grid), cpu_kernels(), components_of(field)
    if not len(spacing_mm := grid.spacing_mm[long_axes(grid)]):
        return np.zeros(len(points_mm), bool)
    blur = blurring_bands(grid, grid, _BLUR * spacing_mm.max())
    smooth = filtered(kernels, vectors, blur)
    volume = filtered(kernels, field.jacobian().array.reshape(1, *grid.shape), blur)
    undo_start = np.linalg.pinv(affine_in_3d(field.initial_matrix)[:3, :3])
    edges = grid.index_to_world[:3, :3].T[long_axes(grid)]
    last = np.array(grid.shape[::-1]) - 1
    margin = np.minimum(_REACH, last / 2)

    def change(stack: np.ndarray, points: Doubles, step: Doubles) -> Doubles:
        """From a step behind to a step ahead, without the start's own turn and scale."""
        ahead, behind = (values_at_points(stack, grid, points + way * step).T for way in (1, -1))
        return (ahead - behind + 2 * step) @ undo_start.T - 2 * step

    def slides(points: Doubles) -> NDArray[np.bool_]:
        # At a face, the blur sees only one side of a point, and mistakes the surface's direction.
        points = grid.to_world(grid.to_index(points).clip(margin, last - margin))
        slopes = np.stack([change(smooth, points, edge) for edge in edges], axis=-1) @ np.linalg.pinv(edges.T)
        normal = np.linalg.eigh(slopes.transpose(0, 2, 1) @ slopes)[1][..., -1]
        step = _REACH * normal * _length(normal @ edges.T)[:, None]
        jump = change(vectors, points, step)
        beside = sum(_length(change(vectors, points + way * step, step / 2)) for way in (1.5, -1.5))
        across = values_at_points(volume, grid, points + np.linspace(-2, 2, 9)[:, None, None] * step)[0]
        across, sides = across[1:-1] * np.linalg.det(undo_start), across[[0, -1]] * np.linalg.det(undo_start)
        gap_mm = (across - sides.mean(axis=0)).sum(axis=0) * _length(step) / 2
        return (
            # Noise has jumps too, but they do not outlast the blur.
            (np.minimum(_length(jump), _length(change(smooth, points, 2 * step))) > _LEAST_JUMP * spacing_mm.min())
            & (abs((jump * normal).sum(axis=1)) < _MOST_ACROSS * _length(jump))
            & (beside < _MOST_BESIDE * _length(jump))
            & (abs(gap_mm) < _WIDEST_GAP * spacing_mm.max())
            & (sides.min(axis=0) > 0)
        )

    starts = range(0, len(points_mm), _POINTS_AT_ONCE)
    return np.concatenate([slides(points_mm[start : start + _POINTS_AT_ONCE]) for start in starts])


def _length(vectors: Doubles) -> Doubles:
    return np.linalg.norm(vectors, axis=-1)
