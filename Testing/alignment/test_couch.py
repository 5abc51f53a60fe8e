import numpy as np
import pytest
import SimpleITK as sitk

from corelib import ChronoRegError
from corelib.alignment import rigid_parameters
from corelib.geometry.arrays import affine
from Testing.scenes import CENTRE_MM


def euler(degrees, shifts_mm):
    transform = sitk.Euler3DTransform(CENTRE_MM.tolist(), *np.radians(degrees).tolist(), shifts_mm)
    return affine(np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0)))


@pytest.mark.parametrize("degrees", [(1.5, -1, 2), (-70, 160, -110), (90, 0, 25), (-90, 0, 25)])
def test_the_parameters_are_those_of_itks_euler_transform(degrees):
    found = rigid_parameters(euler(degrees, (6, -4, 8)), CENTRE_MM)
    np.testing.assert_allclose(found.rotations_degrees, degrees, atol=1e-9)
    np.testing.assert_allclose(found.shifts_mm, (6, -4, 8), atol=1e-9)


@pytest.mark.parametrize("scales", [(1, 1.01, 1), (1, -1, 1)])
def test_a_transform_that_is_not_rigid_is_refused(scales):
    with pytest.raises(ChronoRegError, match="scales, shears or mirrors"):
        rigid_parameters(np.diag([*scales, 1]), CENTRE_MM)
