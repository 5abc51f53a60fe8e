"""The other direction of a field, which is not its negative."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.grid import Grid, grid_in_3d, slabs_mm
from corelib.kernels import cpu_kernels
from corelib.memory import free_host_bytes, require_memory

Floats = NDArray[np.float32]
# In voxels of the field.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Residual:
    """How far points land from where they began, after the inverse and then the field. Only where the field reaches."""

    mean_mm: float
    max_mm: float
    unresolved: int
    """Points that miss by over a tenth of a voxel, as they do where the field folds."""


def inverted_points(
    components: Floats, grid: Grid, initial_matrix: Doubles, points_mm: Doubles
) -> tuple[Doubles, Doubles]:
    """The 3D points that the field takes to `points_mm`, of shape (z, y, x, 3), and by how much each misses."""
    grid, linear = grid_in_3d(grid), affine_in_3d(initial_matrix)[:3, :3]
    if abs(np.linalg.det(linear)) < 1e-6:
        raise ChronoRegError("The field's initial matrix flattens space, so it has no inverse.")
    axes = grid.index_to_world[:3, :3]
    targets = np.ascontiguousarray(np.moveaxis(points_mm - grid.origin_mm, -1, 0), np.float32)
    out = np.empty((4, *targets.shape[1:]), np.float32)
    constants = np.concatenate([axes, linear @ axes]).ravel().astype(np.float32)
    cpu_kernels().run("invert", components, constants, targets, _TOLERANCE * grid.spacing_mm.min(), out)
    return grid.to_world(np.moveaxis(out[:3], 0, -1)), out[3]


def inverted_components(
    components: Floats, grid: Grid, initial_matrix: Doubles, moving: Grid
) -> tuple[Floats, Residual]:
    """The inverse's stack on the grid `moving`."""
    fixed, moving = grid_in_3d(grid), grid_in_3d(moving)
    require_memory(16 * np.prod(moving.shape, dtype=float), free_host_bytes(), "Inverting the field")
    inverse, total, count, largest, unresolved = np.empty((3, *moving.shape), np.float32), 0.0, 0, 0.0, 0
    for rows, points in slabs_mm(moving):
        sources, misses = inverted_points(components, grid, initial_matrix, points)
        inverse[:, rows] = np.moveaxis(sources - points, -1, 0)
        misses = misses[fixed.contains(sources)]
        total, count, largest = total + misses.sum(dtype=float), count + misses.size, misses.max(initial=largest)
        unresolved += int((misses > 0.1 * grid.spacing_mm.min()).sum())
    return inverse, Residual(float(total / max(count, 1)), float(largest), unresolved)
