"""Real pairs of differing contrast, with no options."""

import numpy as np
import pytest
from scipy.ndimage import maximum_filter

import corelib
from corelib.quality.overlap import dice_by_label, resampled_labels
from Testing.benchmarks import multimodal
from Testing.scenes import mean_distance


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
