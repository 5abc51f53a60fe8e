import numpy as np

from corelib import Volume
from corelib.preprocessing.intensities import prepared


def test_padding_of_several_values_is_all_unknown(phantom):
    voxels = phantom.inhale.array.copy()
    voxels[:, :6], voxels[:, -6:], voxels[0, 0, 0], voxels[:, 6, :9] = -2048, -3024, -3025, -1600
    scan = prepared(Volume(voxels, phantom.inhale.grid), None, "moving", raw=False)
    assert np.array_equal(scan.known[0] == 0, voxels < -1500)


def test_low_values_that_continue_the_rest_are_not_padding(awkward):
    assert prepared(Volume(20 * awkward.array, awkward.grid), None, "moving", raw=False).known is None
