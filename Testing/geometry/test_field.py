import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from corelib import DisplacementField, Grid
from corelib.geometry.arrays import affine
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.io.images.itk_images import to_itk
from Testing.scenes import CENTRE_MM, interior_points, rotation, swirl, textured


def swirling(grid):
    points = voxel_centres_mm(grid)
    return DisplacementField(swirl(points) - points, grid)


def itk_transform(field):
    return sitk.DisplacementFieldTransform(to_itk(field.vectors_mm.astype(float), field.grid))


def test_a_zero_field_is_exactly_the_identity(awkward):
    field = DisplacementField(np.zeros((*awkward.grid.shape, 3)), awkward.grid)
    assert np.array_equal(field.warp(awkward).array, awkward.array)
    assert (field.jacobian().array == 1).all()


def test_simpleitk_warps_images_and_points_alike(awkward):
    moving = textured(centred_grid(CENTRE_MM + 5, np.full(3, 90), np.array([2.2, 1.5, 3.1]), rotation(-40, 10, 5)))
    field = swirling(awkward.grid)
    expected = sitk.Resample(
        to_itk(moving.array, moving.grid),
        to_itk(awkward.array, awkward.grid),
        itk_transform(field),
        sitk.sitkLinear,
        -5000,
    )
    assert_allclose(field.warp(moving, outside=-5000).array, sitk.GetArrayFromImage(expected), atol=0.02)
    points = interior_points(awkward.grid, 20)
    assert_allclose(field.to_moving(points), [itk_transform(field).TransformPoint(p) for p in points], atol=1e-5)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_the_jacobian_of_an_affine_field_is_its_determinant_under_any_direction(ndim, seed):
    random = np.random.default_rng(seed)
    direction = ortho_group.rvs(ndim, random_state=seed) if seed else np.diag([-1, -1, 1][:ndim])
    grid = Grid(shape=(5, 6, 7)[:ndim], spacing_mm=random.uniform(0.5, 4, ndim), direction=direction)
    strain = random.normal(0, 0.5, (ndim, ndim))
    jacobian = DisplacementField(voxel_centres_mm(grid) @ strain.T, grid).jacobian()
    assert_allclose(jacobian.array, np.linalg.det(np.eye(ndim) + strain), atol=1e-4)


def test_points_beyond_the_grid_follow_the_initial_matrix(awkward):
    field = DisplacementField(
        swirling(awkward.grid).vectors_mm, awkward.grid, initial_matrix=affine(2 * np.eye(3), (1, 2, 3))
    )
    assert_allclose(field.to_moving([[1000, 0, 0]]), [[2001, 2, 3]])
