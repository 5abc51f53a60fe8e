import numpy as np
import pytest
from numpy.testing import assert_allclose

from corelib.flow import Flow, dense_field
from corelib.geometry.arrays import affine
from corelib.geometry.grid import respaced
from Testing.scenes import awkward_grid, rotation


@pytest.mark.parametrize(("degree", "coarser"), [(1, 1), (1, 2.3), (2, 0.9), (2, 3.7)])
def test_points_go_where_the_dense_field_takes_them(kernels, degree, coarser):
    grid, random = awkward_grid(), np.random.default_rng(0)
    nodes = respaced(grid, coarser * grid.spacing_mm)
    vectors = kernels.upload(random.normal(0, 3, (3, *nodes.shape)))
    flow = Flow(vectors, nodes, degree, affine(rotation(5, 10, -3), (4, 5, 6)))
    last = np.array(grid.shape[::-1]) - 1
    points = grid.to_world(np.vstack([random.uniform(0, last, (200, 3)), [0, 0, 0], last]))
    assert_allclose(
        flow.to_moving(kernels, points, grid), dense_field(kernels, flow, grid).to_moving(points), atol=2e-3
    )
