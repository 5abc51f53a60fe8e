"""How well two images on one grid match. A high value does not prove a field right; a low one shows it wrong."""

import numpy as np
from numpy.typing import NDArray

from corelib.kernels import cpu_kernels
from corelib.kernels.bands import mirrored_band

# In voxels of the images that are compared.
_DETAIL_SIGMA = 1.5


def correlation(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """Pearson's r over the voxels that are finite in both, or 0 where either is constant."""
    shared = np.isfinite(first) & np.isfinite(second)
    if not shared.any():
        return 0.0
    a, b = (values - values.mean(dtype=np.float64) for values in (first[shared], second[shared]))
    spread = np.sqrt((a * a).sum() * (b * b).sum())
    return float((a * b).sum() / spread) if spread > 0 else 0.0


def detail(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """A 3D image in [0, 1] less its local mean, with strong edges held down.

    Any two chests correlate well by their outlines alone. Their details do so only where they truly match.
    """
    kernels, known = cpu_kernels(), np.isfinite(image)
    z, y, x = (mirrored_band(side, _DETAIL_SIGMA) for side in image.shape)

    def blurred(values: np.ndarray) -> NDArray[np.float32]:
        return kernels.filter(kernels.upload(values[None]), x=x, y=y, z=z)[0]

    share = np.maximum(blurred(known), 1e-3)
    difference = image - blurred(np.where(known, image, 0)) / share
    energy = blurred(np.where(known, difference, 0) ** 2) / share
    return np.asarray(difference / np.sqrt(energy + 0.03**2), np.float32)
