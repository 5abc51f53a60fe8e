import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from corelib import ChronoRegError, Grid, Volume
from corelib.alignment import refine_alignment
from corelib.geometry.arrays import affine, apply_affine
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.samples import breathing_pair
from Testing.alignment.contrasts import error_mm, folded, motion, prepared_pair, seen_through
from Testing.benchmarks import multimodal
from Testing.cbct import simulated_cbct
from Testing.scenes import CENTRE_MM, textured

pytestmark = pytest.mark.unreported

TARGET = centred_grid(CENTRE_MM + (12, -8, 5), np.full(3, 36), np.ones(3), np.eye(3))
BOX_MM = TARGET.centre_mm + np.array([[-18, 18, -18], [18, -18, 18]])


def test_a_rigid_motion_is_recovered_across_contrasts(awkward):
    truth = motion(awkward.grid, (3, -2, 4), (3, -2, 2))
    matrix = refine_alignment(*prepared_pair(folded(seen_through(truth, awkward.grid)), awkward), np.eye(4), rigid=True)
    assert error_mm(matrix, truth, awkward.grid) < 0.1
    np.testing.assert_allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=1e-9)


def test_scale_and_shear_are_recovered_across_contrasts(awkward):
    linear = np.array([[1.08, 0.04, 0], [-0.02, 0.94, 0.05], [0.03, 0, 1.05]])
    truth = affine(linear, CENTRE_MM - linear @ CENTRE_MM + (3, -2, 1))
    images = prepared_pair(folded(seen_through(truth, awkward.grid)), awkward)
    assert error_mm(refine_alignment(*images, np.eye(4), rigid=False), truth, awkward.grid) < 0.1


@pytest.mark.parametrize("by", ["box", "fixed mask", "moving mask"])
def test_a_target_that_moved_alone_is_followed(awkward, by):
    truth, points = motion(TARGET, (2, 1, -3), (2.5, -2, 2)), voxel_centres_mm(awkward.grid)
    is_near = (abs(points - TARGET.centre_mm) < 21).all(axis=-1)
    fixed = folded(Volume(np.where(is_near, seen_through(truth, awkward.grid).array, awkward.array), awkward.grid))
    assert error_mm(refine_alignment(*prepared_pair(fixed, awkward), np.eye(4), rigid=True), truth, TARGET) > 3
    mask = Volume(np.ones(TARGET.shape), TARGET)
    images = prepared_pair(fixed, awkward, *(mask if by == f"{role} mask" else None for role in ("fixed", "moving")))
    matrix = refine_alignment(*images, np.eye(4), rigid=True, box_mm=BOX_MM if by == "box" else None)
    assert error_mm(matrix, truth, TARGET) < 0.3


@pytest.mark.parametrize("box_mm", [None, [[20, 15], [80, 70]]])
@pytest.mark.parametrize("rigid", [True, False])
def test_a_2d_image_stays_in_its_plane(box_mm, rigid):
    plane = Grid(shape=(1, 90, 100), spacing_mm=(1.2, 1, 1))
    truth, grid = motion(plane, (0, 0, 4), (3, -2, 0)), Grid(shape=(90, 100), spacing_mm=(1.2, 1))
    fixed, moving = (Volume(image.array[0], grid) for image in (folded(seen_through(truth, plane)), textured(plane)))
    matrix = refine_alignment(*prepared_pair(fixed, moving), np.eye(4), rigid=rigid, box_mm=box_mm)
    assert error_mm(matrix, truth, grid) < 0.15
    assert np.array_equal(matrix[2], [0, 0, 1, 0])


def test_a_couch_shift_is_recovered_from_a_cbct():
    ct = breathing_pair(spacing_mm=(3, 3, 3)).inhale
    cbct = simulated_cbct(ct, spacing_mm=(2, 2, 3))
    matrix, points = multimodal.chronoreg(cbct.volume, ct), cbct.points_mm()
    assert np.linalg.norm(apply_affine(matrix, points) - apply_affine(cbct.to_ct, points), axis=1).max() < 0.2
    assert np.degrees(Rotation.from_matrix(matrix[:3, :3] @ cbct.to_ct[:3, :3].T).magnitude()) < 0.1


@pytest.mark.parametrize(
    ("box_mm", "message"),
    [
        (BOX_MM + 500, "is empty.*reaches from"),
        (BOX_MM[[0, 0]], "is empty"),
        (BOX_MM[0], "The box must have the shape"),
    ],
)
def test_a_bad_box_is_refused(awkward, box_mm, message):
    with pytest.raises(ChronoRegError, match=message):
        refine_alignment(*prepared_pair(awkward, awkward), np.eye(4), rigid=True, box_mm=box_mm)


def test_a_box_of_nothing_but_background_is_refused(awkward):
    is_near = np.linalg.norm(voxel_centres_mm(awkward.grid) - TARGET.centre_mm, axis=-1) < 40
    fixed = Volume(np.where(is_near, 0, awkward.array), awkward.grid)
    with pytest.raises(ChronoRegError, match="nothing that can be matched within the box"):
        refine_alignment(*prepared_pair(fixed, awkward), np.eye(4), rigid=True, box_mm=(BOX_MM + TARGET.centre_mm) / 2)


def test_a_start_without_overlap_is_refused(awkward):
    with pytest.raises(ChronoRegError, match=r"nothing that can be matched.*start"):
        refine_alignment(*prepared_pair(awkward, awkward), affine(np.eye(3), (0, 0, 500)), rigid=True)
