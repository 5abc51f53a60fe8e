import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from corelib.quality.similarity import detail


@pytest.mark.parametrize("shape", [(1, 30, 20), (3, 17, 40)])
def test_detail_is_what_scipys_blur_gives(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    difference = image - gaussian_filter(image, 1.5)
    assert_allclose(detail(image), difference / np.sqrt(gaussian_filter(difference**2, 1.5) + 0.03**2), atol=1e-5)
