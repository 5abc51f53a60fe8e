import numpy as np
from numpy.testing import assert_allclose

import corelib
from corelib.flow.pyramid import level_scales
from Testing.kernels import reference
from Testing.scenes import swirl, textured


def test_on_one_level_it_is_the_papers_equation_in_voxels():
    grid = corelib.Grid(shape=(11, 13, 15), spacing_mm=(2.5, 2.5, 2.5))
    fixed, moving = textured(grid, swirl), textured(grid)
    result = corelib.register(fixed, moving, preset="paper", params={"smoothness": 90, "iterations": 60}, init="none")
    start = np.zeros((3, *grid.shape))
    voxels = reference.horn_schunck(fixed.array[None], moving.array[None], start, (1, 1, 1), 90, [1 / 6] * 3, 60)
    assert_allclose(result.field.vectors_mm, 2.5 * np.moveaxis(voxels, 0, -1), atol=1e-3)


def test_levels_go_down_to_eight_voxels_a_side():
    grid = corelib.Grid(shape=(104, 256, 256), spacing_mm=(1, 1, 2.5))
    assert level_scales(grid, 1, 2, 8) == [1, 2, 4, 8, 16, 32]
    assert len(level_scales(grid, 1, 1.1, 8)) == 37


def test_the_corners_of_the_papers_search_range_give_finite_fields(phantom):
    for smoothness, iterations, factor in ((0, 20, 2.5), (800, 0, 1.1)):
        params = {"smoothness": smoothness, "iterations": iterations, "pyramid_factor": factor}
        field = corelib.register(phantom.exhale, phantom.inhale, preset="paper", params=params).field
        assert np.isfinite(field.vectors_mm).all()
        assert field.vectors_mm.any() == bool(iterations)
