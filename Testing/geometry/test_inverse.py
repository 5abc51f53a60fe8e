import numpy as np
import pytest
from numpy.testing import assert_allclose

from corelib import DisplacementField, Grid
from corelib.geometry.arrays import affine
from corelib.geometry.field import inverted
from corelib.geometry.grid import voxel_centres_mm
from Testing.scenes import interior_points, moved, rotation, swirl
from Testing.slides import GRID, Cylinder, Sphere


@pytest.mark.parametrize("degrees", [0, 40, 170])
def test_it_undoes_a_known_mapping_under_any_start(awkward, degrees):
    turn, shift, grid = rotation(degrees, 5, -degrees), np.array([150.0, 0, -60]), awkward.grid
    centres, points = voxel_centres_mm(grid), interior_points(grid)
    field = DisplacementField(swirl(centres) @ turn.T + shift - centres, grid, initial_matrix=affine(turn, shift))
    there = swirl(points) @ turn.T + shift
    inverse, residual = inverted(field, moved(awkward, turn, shift).grid)
    assert_allclose(field.to_fixed(there), points, atol=0.02)
    assert_allclose(inverse.to_moving(there), points, atol=0.03)
    assert (residual.max_mm < 0.01, residual.unresolved) == (True, 0)
    assert_allclose(field.to_fixed(field.to_moving(points + 900)), points + 900, atol=1e-3)


@pytest.mark.parametrize("stretch", [0.3, 3.0])
def test_a_strong_stretch_in_2d_where_negating_or_iterating_would_fail(stretch):
    grid = Grid(shape=(41, 51), spacing_mm=(1, 2), origin_mm=(-25, -40))
    field = DisplacementField(voxel_centres_mm(grid) * (stretch - 1, 0), grid)
    assert_allclose(field.to_fixed([[6, 7]]), [[6 / stretch, 7]], atol=0.01)
    assert_allclose(field.inverse(grid).to_moving([[6, 7]]), [[6 / stretch, 7]], atol=0.01)


@pytest.mark.parametrize("body", [Cylinder(), Cylinder(width_mm=6), Sphere(width_mm=6)], ids=repr)
def test_a_slide_of_50_mm_is_resolved_on_both_sides(body):
    field, points = body.field(), voxel_centres_mm(GRID)
    inverse, residual = inverted(field, GRID)
    sources = body.moved(points, -1)
    clear = (abs(body.depth_mm(points)) > body.width_mm / 2 + 3) & (abs(sources[..., 2]) < 72)
    assert residual.unresolved == 0
    assert_allclose((points + inverse.vectors_mm)[clear], sources[clear], atol=0.01)
    scattered = np.random.default_rng(0).permutation(np.count_nonzero(clear))[:20_000]
    assert_allclose(field.to_fixed(points[clear][scattered]), sources[clear][scattered], atol=0.01)
