"""How well two images on one grid match. A high value does not prove a field right; a low one shows it wrong."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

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
    """An image in [0, 1] less its local mean, with strong edges held down.

    Any two chests correlate well by their outlines alone. Their details do so only where they truly match.
    """
    known = np.isfinite(image)
    share = np.maximum(ndimage.gaussian_filter(known.astype(np.float32), _DETAIL_SIGMA), 1e-3)
    difference = image - ndimage.gaussian_filter(np.where(known, image, 0), _DETAIL_SIGMA) / share
    energy = ndimage.gaussian_filter(np.where(known, difference, 0) ** 2, _DETAIL_SIGMA) / share
    return difference / np.sqrt(energy + 0.03**2)
