import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy.stats import special_ortho_group

from corelib import ChronoRegError, DisplacementField, Grid
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.composing import compose, continued_on, matrix_field, then_matrix
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from Testing.geometry.test_field import itk_transform
from Testing.scenes import swirl


def oblique_field(ndim, seed, matrix=None):
    random = np.random.default_rng(seed)
    direction = special_ortho_group.rvs(ndim, random_state=seed) * (1, -1, 1)[:ndim]
    grid = centred_grid(random.normal(30, 5, ndim), np.full(ndim, 50), random.uniform(2, 4, ndim), direction)
    points = voxel_centres_mm(grid)
    mapped = swirl(points) if matrix is None else apply_affine(matrix, swirl(points))
    return DisplacementField(mapped - points, grid, initial_matrix=matrix)


def some_matrix(ndim, seed):
    random = np.random.default_rng(seed)
    return affine(np.eye(ndim) + random.normal(0, 0.1, (ndim, ndim)), random.normal(0, 4, ndim))


def chained_by_itk(grid, first, second):
    # ITK applies the last of a chain first.
    chain, points = sitk.CompositeTransform([second, first]), voxel_centres_mm(grid)
    return np.apply_along_axis(chain.TransformPoint, -1, points) - points


@pytest.mark.parametrize("ndim", [2, 3])
def test_simpleitk_chains_two_fields_alike(ndim):
    first, second = oblique_field(ndim, 1, some_matrix(ndim, 1)), oblique_field(ndim, 2)
    expected = chained_by_itk(first.grid, itk_transform(first), itk_transform(second))
    assert_allclose(compose(first, second).vectors_mm, expected, atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_simpleitk_chains_a_field_and_a_matrix_alike(ndim):
    field, matrix = oblique_field(ndim, 1), some_matrix(ndim, 2)
    linear = sitk.AffineTransform(matrix[:-1, :-1].ravel(), matrix[:-1, -1])
    expected = chained_by_itk(field.grid, itk_transform(field), linear)
    assert_allclose(then_matrix(field, matrix).vectors_mm, expected, atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_points_beyond_either_grid_follow_the_initial_matrices(ndim):
    first, second = (oblique_field(ndim, seed, some_matrix(ndim, seed)) for seed in (3, 4))
    points = np.vstack([voxel_centres_mm(first.grid).reshape(-1, ndim), np.full(ndim, 900)])
    assert 0.2 < second.grid.contains(first.to_moving(points)).mean() < 0.9
    assert_allclose(compose(first, second).to_moving(points), second.to_moving(first.to_moving(points)), atol=1e-4)


def test_a_continued_field_keeps_its_slope_and_makes_no_step():
    small, large = (centred_grid(np.zeros(2), np.full(2, side), np.ones(2), np.eye(2)) for side in (10, 40))
    matrix = some_matrix(2, 0)
    field = DisplacementField(matrix_field(matrix, small).vectors_mm + (3, 0), small, initial_matrix=matrix)
    points = voxel_centres_mm(large)
    assert_allclose(points + continued_on(field, large).vectors_mm, apply_affine(matrix, points) + (3, 0), atol=1e-4)


def test_fields_of_two_dimensions_are_refused():
    with pytest.raises(ChronoRegError, match="3D field cannot be composed with a 2D"):
        compose(oblique_field(3, 0), matrix_field(np.eye(3), Grid(shape=(4, 4), spacing_mm=(1, 1))))
