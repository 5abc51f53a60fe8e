import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from corelib import ChronoRegError, Grid, Landmarks, Volume
from corelib.geometry.grid import grid_record
from corelib.io.images.itk_images import to_itk
from Testing.scenes import awkward_grid


def test_indices_and_points_agree_with_simpleitk(awkward):
    image, index = to_itk(awkward.array, awkward.grid), (3.5, 17.25, -2)
    point = image.TransformContinuousIndexToPhysicalPoint(index)
    assert_allclose(awkward.grid.to_world(index), point)
    assert_allclose(awkward.grid.to_index(point), index)


def test_a_grid_reaches_half_a_voxel_past_its_outer_centres():
    grid = awkward_grid()
    indices = [(-0.49, 0, 0), (-0.51, 0, 0), (46.49, 40.49, 28.49), (0, 0, 28.51)]
    assert grid.contains(grid.to_world(indices)).tolist() == [True, False, True, False]


def test_grids_are_equal_up_to_the_rounding_of_a_header():
    record = grid_record(awkward_grid())
    assert Grid(**{**record, "direction": np.float32(record["direction"])}) == awkward_grid()
    assert Grid(**{**record, "origin_mm": np.add(record["origin_mm"], 0.05)}) != awkward_grid()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": (4,)}, "two or three"),
        ({"shape": (4, 0, 4)}, "positive"),
        ({"shape": (1025, 1024, 1024)}, r"limit of 2\^30"),
        ({"spacing_mm": (1, 0, 1)}, "positive"),
        ({"spacing_mm": (1, 1)}, "shape"),
        ({"origin_mm": (0, np.nan, 0)}, "finite"),
        ({"direction": 2 * np.eye(3)}, "unit vectors"),
        ({"direction": [[1, 1, 0], [0, 0, 0], [0, 0, 1]]}, "perpendicular"),
    ],
)
def test_an_invalid_grid_cannot_exist(change, cause):
    with pytest.raises(ChronoRegError, match=cause):
        Grid(**{"shape": (4, 4, 4), "spacing_mm": (1, 1, 1), **change})


def test_a_volume_is_immutable_and_does_not_follow_its_source():
    source = np.zeros((3, 4))
    volume = Volume(source, Grid(shape=(3, 4), spacing_mm=(1, 2)))
    source += 1
    assert not volume.array.any()
    with pytest.raises(ValueError, match="read-only"):
        volume.array[0, 0] = 1
    with pytest.raises(AttributeError):
        volume.grid = None


def test_a_volume_crosses_to_another_process(awkward):
    copy = pickle.loads(pickle.dumps(awkward))
    assert copy.grid == awkward.grid
    assert np.array_equal(copy.array, awkward.array)


def test_invalid_volumes_and_landmarks_cannot_exist():
    grid = Grid(shape=(3, 4), spacing_mm=(1, 2))
    for make, cause in [
        (lambda: Volume(np.zeros((4, 3)), grid), "shape"),
        (lambda: Volume(np.zeros((3, 4), complex), grid), "real"),
        (lambda: Landmarks([[1, 2, 3, 4]]), "two or three"),
        (lambda: Landmarks([[1, np.inf]]), "finite"),
        (lambda: Landmarks([[1, 2]], labels=["a", "b"]), "2 labels"),
    ]:
        with pytest.raises(ChronoRegError, match=cause):
            make()
