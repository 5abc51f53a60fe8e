import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from corelib.kernels.bands import Samples, linear_band, pooling_band, spline_band
from Testing.kernels.reference import dense

VALUES = np.random.default_rng(0).normal(size=23)


def test_a_linear_band_is_a_gaussian_blur_then_interpolation():
    samples = Samples(23, 12, -0.7, 2.15)
    blurred = ndimage.gaussian_filter1d(VALUES, 1.6, mode="nearest", truncate=2.5)
    expected = np.interp(samples.positions[:, 0], np.arange(23), blurred)
    assert_allclose(dense(linear_band(samples, 1.6)) @ VALUES, expected, atol=1e-5)


def test_a_spline_band_is_scipys_quadratic_spline():
    samples = Samples(23, 80, 0.0, 0.27)
    expected = ndimage.map_coordinates(VALUES, samples.positions.T, order=2, prefilter=False, mode="nearest")
    assert_allclose(dense(spline_band(samples)) @ VALUES, expected, atol=1e-4)


@pytest.mark.parametrize("make", [linear_band, lambda samples: linear_band(samples, 1.3), spline_band, pooling_band])
def test_bands_stay_in_range_keep_constants_and_are_mirror_symmetric(make):
    for old, new in np.random.default_rng(0).integers(1, 40, (200, 2)).tolist():
        band = make(Samples(old, new, old / new / 2 - 0.5, old / new))
        assert band.starts.min() >= 0
        assert band.starts.max() + band.taps <= old
        assert (np.diff(band.starts) >= 0).all()
        assert_allclose(band.weights.sum(axis=1), 1, atol=1e-6)
        assert_allclose(dense(band), dense(band)[::-1, ::-1], atol=1e-4)
