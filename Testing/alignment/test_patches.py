import numpy as np
from scipy import ndimage

from corelib.kernels import cpu_kernels


def test_the_kernel_sums_local_correlations_and_their_slopes():
    random = np.random.default_rng(0)
    image = ndimage.gaussian_filter(random.normal(size=(14, 15, 16)), 1.5).astype(np.float32)
    matrix = np.eye(4)[:3] + random.normal(0, 0.02, (3, 4))
    centres, offsets = np.vstack([random.uniform(4, 10, (3, 16)), np.ones(16)]), random.uniform(-2, 2, (20, 3))
    patches = random.normal(size=(20, 16))

    def total(shift):
        places = (matrix @ centres + shift[:, None])[:, None] + (matrix[:, :3] @ offsets.T)[..., None]
        values = ndimage.map_coordinates(image, places[::-1], np.float64, order=1)
        return -np.log(1 - 0.9 * np.diag(np.corrcoef(values.T, patches.T), 16) ** 2).sum()

    arrays = image[None], matrix.reshape(1, 12), centres[None], offsets, patches[None]
    out = np.zeros((1, 1, 14, 12), np.float32)
    cpu_kernels().run("match_patches", *(array.astype(np.float32) for array in arrays), 1e-12, 0.9, out)
    np.testing.assert_allclose(out[0, 0, 13, :2], (total(np.zeros(3)), 16), rtol=1e-4)
    slopes = [(total(step) - total(-step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(2 * out[0, 0, 12, 3::4], slopes, rtol=1e-3)
