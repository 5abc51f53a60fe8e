import numpy as np

import corelib
from corelib.flow.folding import unfolded
from corelib.geometry.grid import respaced
from corelib.geometry.regridding import bands_between, filtered
from corelib.kernels.bands import spline_band
from Testing.scenes import awkward_grid, textured


def test_a_fold_is_smoothed_away_and_the_rest_is_left_alone(kernels):
    nodes = corelib.Grid(shape=(20, 20, 30), spacing_mm=(4, 4, 4))
    voxels = respaced(nodes, np.ones(3))
    vectors = np.random.default_rng(0).normal(0, 0.2, (3, *nodes.shape)).astype(np.float32)
    vectors[0, 9:12, 9:12, 5] = 12

    def least_jacobian(stack):
        return kernels.download(
            kernels.jacobian(filtered(kernels, stack, bands_between(nodes, voxels, spline_band)), np.eye(3))
        ).min()

    result = unfolded(kernels, kernels.upload(vectors), nodes, voxels)
    assert least_jacobian(kernels.upload(vectors)) < 0 < least_jacobian(result)
    assert np.array_equal(kernels.download(result)[..., 18:], vectors[..., 18:])


def test_even_unrelated_images_and_little_smoothness_do_not_fold():
    pair = textured(awkward_grid(), seed=1), textured(awkward_grid(), seed=2)
    assert corelib.register(*pair, params={"smoothness": 0.1}, init="none").field.jacobian().array.min() > 0
