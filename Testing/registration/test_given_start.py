import numpy as np
import pytest

import corelib
from corelib import ChronoRegError, DisplacementField, Grid, Volume
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.composing import matrix_field
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.registration.given_start import register_from
from corelib.registration.start_checks import checked_start
from Testing.scenes import interior_points, mean_distance, rotation, swirl, textured


def solve(fixed, moving, fixed_mask, moving_mask):
    return corelib.register(fixed, moving, fixed_mask=fixed_mask, moving_mask=moving_mask, init="none").field


def cube(ndim, side_mm=90, centre_mm=0):
    return centred_grid(np.full(ndim, centre_mm), np.full(ndim, side_mm), np.full(ndim, 2.0), np.eye(ndim))


def turn(ndim):
    return affine(rotation(0, 0, 70)[:ndim, :ndim], (14, -9, 6)[:ndim])


def far_pair(ndim, start):
    """Too far apart to be registered as stored. The truth is a swirl, and then `start`."""
    return textured(cube(ndim), lambda points: start(swirl(points))), textured(cube(ndim, 130))


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("kind", ["matrix", "field"])
def test_the_result_holds_the_start_and_what_it_left(ndim, kind, caplog):
    def mapping(points):
        return apply_affine(turn(ndim), points + (kind == "field") * 6 * np.sin(points[..., ::-1] / 30))

    (fixed, moving), coarse = far_pair(ndim, mapping), centred_grid(np.zeros(ndim), 100, np.full(ndim, 3), np.eye(ndim))
    field = DisplacementField(mapping(nodes := voxel_centres_mm(coarse)) - nodes, coarse, initial_matrix=turn(ndim))
    start = checked_start(field if kind == "field" else turn(ndim).tolist(), fixed, moving)
    found, points = register_from(start, fixed, moving, None, None, solve), interior_points(fixed.grid)
    assert mean_distance(found.to_moving(points), mapping(swirl(points))) < 0.4
    assert np.allclose(found.initial_matrix, turn(ndim))
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("as_field", [False, True])
def test_the_moving_mask_moves_with_its_image(as_field):
    fixed, moving = far_pair(2, lambda points: apply_affine(turn(2), points))
    mask_grid, handed = Grid(shape=(300, 300), spacing_mm=(0.5, 0.5), origin_mm=(-75, -75)), []
    mask = Volume(np.linalg.norm(voxel_centres_mm(mask_grid) - (20, 5), axis=-1) < 12, mask_grid)
    start = matrix_field(turn(2), fixed.grid) if as_field else turn(2)
    register_from(start, fixed, moving, None, mask, lambda *given: handed.append(given[3]) or solve(*given))
    centre = voxel_centres_mm(handed[0].grid)[handed[0].array > 0].mean(axis=0)
    assert mean_distance(apply_affine(turn(2), centre), (20, 5)) < 0.5


def test_the_edge_of_the_moving_image_is_not_matched():
    fixed, moving = textured(cube(3), swirl), textured(cube(3, centre_mm=30))
    found = register_from(matrix_field(np.eye(4), fixed.grid), fixed, moving, None, None, solve)
    points = voxel_centres_mm(cube(3, 50, 15)).reshape(-1, 3)
    at_edge = points[points.min(axis=1) < -5]
    assert mean_distance(found.to_moving(at_edge), swirl(at_edge)) < 0.6


def lifted(vectors_of, grid):
    return DisplacementField(vectors_of(voxel_centres_mm(grid)), grid)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (np.eye(3), r"3D images must have the shape \(4, 4\)"),
        (np.diag([1, np.nan, 1, 1]), "must be finite"),
        (np.diag([1, 0, 1, 1]), "singular"),
        (np.diag([1, -1, 1, 1]), "mirrors"),
        (turn(3).T, "transpose"),
        (affine(np.eye(3), (300, 0, 0)), "without overlap"),
        (lifted(np.zeros_like, cube(2)), "2D field"),
        (lifted(np.zeros_like, cube(3, 20, 400)), "outside the fixed image"),
        (lifted(lambda points: points * (-2, 0, 0), cube(3)), "mirrors"),
        (lifted(lambda points: 0 * points + 300, cube(3)), "without overlap"),
    ],
)
def test_an_impossible_start_is_refused(start, message):
    image = textured(cube(3, 40))
    with pytest.raises(ChronoRegError, match=message):
        checked_start(start, image, image)


@pytest.mark.parametrize(
    ("truth", "start", "message"),
    [
        (turn(3), np.linalg.inv(turn(3)), "wrong way round"),
        (turn(3), matrix_field(np.linalg.inv(turn(3)), cube(3)), "wrong way round"),
        (np.eye(4), turn(3), "made for other images"),
        (np.eye(4), np.diag([1, 1, 1.8, 1]), "scales lengths by 1 to 1.8"),
        (np.eye(4), lifted(np.zeros_like, cube(3, 70)), "covers only 47 %"),
        (np.eye(4), lifted(lambda points: 3 * np.sin(points / 2) * (1, 0, 0), cube(3)), "folded"),
    ],
)
def test_a_doubtful_start_gets_a_warning(truth, start, message, caplog):
    fixed, moving = textured(cube(3), lambda points: apply_affine(truth, points)), textured(cube(3))
    checked_start(start, fixed, Volume(-moving.array, moving.grid))
    assert message in caplog.text
