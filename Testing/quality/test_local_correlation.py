import numpy as np
import pytest

from corelib import Grid
from corelib.quality.local_correlation import local_correlation
from corelib.quality.similarity import cross_contrast_match

GRID = Grid(shape=(40, 40, 40), spacing_mm=(3, 3, 3))


def correlated(r):
    first, other = np.random.default_rng(0).normal(0, 0.1, (2, *GRID.shape)).astype(np.float32)
    return 0.5 + first, 0.5 + r * first + (1 - r**2) ** 0.5 * other


@pytest.mark.parametrize("r", [0.9, -0.6])
def test_noise_of_a_known_correlation_is_measured_through_shading_and_gaps(kernels, r):
    first, second = correlated(r)
    second += np.linspace(0, 0.3, 40, dtype=np.float32)
    second[:, :15] = np.nan
    local = local_correlation(kernels, kernels.upload(first[None]), kernels.upload(second[None]), GRID, 6, 0.001)
    assert local.strength == pytest.approx(abs(r), abs=0.02)
    assert local.opposed_share == pytest.approx(float(r < 0), abs=0.001)


def test_the_match_ignores_inversion_but_not_a_shift():
    first, second = correlated(-1)
    assert cross_contrast_match(first, second, GRID) > 0.99
    assert cross_contrast_match(first, np.roll(second, 2, axis=0), GRID) < 0.15
    assert cross_contrast_match(first, second * np.nan, GRID) == 0
