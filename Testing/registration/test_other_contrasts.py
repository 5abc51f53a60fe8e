"""Real pairs of differing contrast, with no options."""

import numpy as np
import pytest
from scipy.ndimage import maximum_filter

import corelib
from corelib.geometry.arrays import apply_affine
from corelib.quality.overlap import dice_by_label, resampled_labels
from Testing.benchmarks import multimodal
from Testing.cbct import simulated_cbct
from Testing.scenes import mean_distance, moved

pytestmark = pytest.mark.unreported


@pytest.mark.parametrize(
    ("name", "limit_mm"), [("brain", 0.47), ("thigh", 1.2), ("sarcoma-1", 2.8), ("sarcoma-2", 1.8)]
)
def test_the_defaults_register_them_and_leave_pet_rigid(data, name, limit_mm):
    fixed, moving, points, targets = multimodal.load(name)
    result = corelib.register(fixed, moving)
    assert mean_distance(result.field.to_moving(points), targets) < limit_mm
    assert (result.data_term, result.supported) == ("cross-contrast", name != "sarcoma-1")


@pytest.fixture(scope="module")
def pancreas(data):
    names = "planning_ct", "planning_labels", "cbct02", "cbct02_labels"
    return [corelib.read_volume(data / f"multimodal/pancreas/{name}.nii.gz") for name in names]


def test_an_aligned_cbct_keeps_its_place_and_both_organs_gain(pancreas):
    ct, labels, cbct, others = pancreas
    result = corelib.register(ct, cbct)
    before, after = (
        dice_by_label(labels.array, resampled_labels(others, labels.grid, through), [1, 2])
        for through in (np.eye(4), result.field)
    )
    assert (result.init, after[1] > before[1] + 0.08, after[2] > before[2] + 0.02) == ("none", True, True)


def test_a_box_on_the_spine_finds_the_vertebrae_that_the_ribs_agree_with(pancreas):
    """The stored position is that of the organs, and lies halfway between two vertebrae."""
    ct, _, cbct, _ = pancreas
    box = np.array([[-22.0, 112, 246], [32, 188, 391]])
    bones = corelib.Volume(maximum_filter(ct.array > 200, 5), ct.grid)
    spine, skeleton = (
        corelib.register(ct, cbct, transform="rigid", **part).field.to_moving([box.mean(axis=0)])
        for part in ({"box": box}, {"fixed_mask": bones})
    )
    assert mean_distance(spine, skeleton) < 1


def test_a_pet_that_is_stored_a_little_off_ends_at_the_rigid_result(data):
    ct, pet, points, targets = multimodal.load("sarcoma-1")
    back = np.linalg.inv(multimodal.chronoreg(ct, pet))
    back[:3, 3] += (3, -2, 3)
    result = corelib.register(ct, moved(pet, back[:3, :3], back[:3, 3]))
    assert mean_distance(result.field.to_moving(points), apply_affine(back, targets)) < 2.8


def test_a_moving_cbcts_rim_is_left_out_from_a_given_field_and_with_either_data_term(pancreas, caplog):
    ct = pancreas[0]
    cbct = simulated_cbct(ct, spacing_mm=(2, 2, 3), shading=0.05, rings_hu=5, noise_hu=10, length_mm=120)
    points = cbct.points_mm()
    first = corelib.register(ct, cbct.volume, preset="fast").field
    for options, limit_mm in (({"init": first}, 0.8), ({"data_term": "same-contrast"}, 3.2)):
        field = corelib.register(ct, cbct.volume, preset="fast", **options).field
        assert mean_distance(field.to_moving(apply_affine(cbct.to_ct, points)), points) < limit_mm
    assert "CBCT's rim" not in caplog.text
    corelib.register(ct, cbct.volume, preset="fast", params={"data_term": "same-contrast"})
    assert "CBCT's rim" in caplog.text
