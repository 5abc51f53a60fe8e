"""One mapping after another."""

import numpy as np
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import DisplacementField, adopt_field, components_of
from corelib.geometry.grid import Grid, grid_in_3d
from corelib.kernels import cpu_kernels


def compose(first: DisplacementField, second: DisplacementField) -> DisplacementField:
    """The field on `first`'s grid that takes points through `first` and then through `second`.

    If `first` registers A (fixed) with B, and `second` B (fixed) with C, the result registers A with C.
    Points that leave `second`'s grid follow its initial matrix, as in `to_moving`.
    """
    _check_dimensions(first, second.grid.ndim)
    vectors = _sampled(components_of(second), second.grid, first, outside=np.nan)
    vectors += components_of(first)
    if (beyond := np.isnan(vectors[:1])).any():
        np.copyto(vectors, components_of(then_matrix(first, second.initial_matrix)), where=beyond)
    return adopt_field(vectors, first.grid, second.initial_matrix @ first.initial_matrix)


def compose_continued(first: DisplacementField, second: DisplacementField) -> DisplacementField:
    """As `compose`, but without a step at `second`'s faces: what it adds to its initial matrix continues there."""
    _check_dimensions(first, second.grid.ndim)
    deformation = components_of(second) - _matrix_vectors(second.initial_matrix, second.grid)
    vectors = _sampled(deformation, second.grid, first, outside=None)
    vectors += components_of(then_matrix(first, second.initial_matrix))
    return adopt_field(vectors, first.grid, second.initial_matrix @ first.initial_matrix)


def then_matrix(field: DisplacementField, matrix: Doubles) -> DisplacementField:
    """Points go through the field, and then through an affine matrix."""
    _check_dimensions(field, len(matrix) - 1)
    vectors, linear = _matrix_vectors(matrix, field.grid), affine_in_3d(matrix)[:3, :3].astype(np.float32)
    for row, column in np.argwhere(linear):
        vectors[row] += linear[row, column] * components_of(field)[column]
    return adopt_field(vectors, field.grid, matrix @ field.initial_matrix)


def matrix_field(matrix: Doubles, grid: Grid) -> DisplacementField:
    return adopt_field(_matrix_vectors(matrix, grid), grid, matrix)


def continued_on(field: DisplacementField, grid: Grid) -> DisplacementField:
    """The same mapping on another grid, which may reach beyond the field's."""
    return field if field.grid == grid else compose_continued(matrix_field(np.eye(grid.ndim + 1), grid), field)


def _matrix_vectors(matrix: Doubles, grid: Grid) -> NDArray[np.float32]:
    grid = grid_in_3d(grid)
    shifts = ((affine_in_3d(matrix) - np.eye(4)) @ grid.index_to_world)[:3]
    z, y, x = np.indices(grid.shape, sparse=True)
    per_x, per_y, per_z, at_origin = shifts.T[..., None, None, None]
    return (per_x * x + per_y * y + at_origin).astype(np.float32) + (per_z * z).astype(np.float32)


def _sampled(
    stack: NDArray[np.float32], grid: Grid, through: DisplacementField, *, outside: float | None
) -> NDArray[np.float32]:
    source, target = grid_in_3d(grid), grid_in_3d(through.grid)
    matrix, to_index = np.round(source.world_to_index @ target.index_to_world, 9), source.world_to_index[:3, :3]
    return cpu_kernels().warp(
        stack, target.shape, matrix, field=components_of(through), vector_to_image=to_index, outside=outside
    )


def _check_dimensions(field: DisplacementField, ndim: int) -> None:
    if field.grid.ndim != ndim:
        raise ChronoRegError(f"A {field.grid.ndim}D field cannot be composed with a {ndim}D transform.")
