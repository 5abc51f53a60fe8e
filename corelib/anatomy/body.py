"""A rough outline of the patient, on CT or MR. It says where to look, and is no segmentation."""

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.geometry import Grid
from corelib.geometry.regridding import long_axes

# Of the range of intensities. Muscle can be nearly as dark as air on MR.
_AIR_SHARE = 0.1
# The couch, a blanket and specks of noise are thinner.
_THIN_MM = 8.0
_SMALLEST_PART_SHARE = 0.1


def find_body(image: NDArray[np.float32], grid: Grid) -> NDArray[np.bool_]:
    """Thick tissue, and whatever lies between it along an axis, such as a lung that the scan cuts. NaN is unknown."""
    known = np.isfinite(image)
    if not known.any():
        return known
    low, high = np.percentile(image[known], [1, 99])
    sides = np.where(long_axes(grid), 2 * np.rint(_THIN_MM / 2 / grid.spacing_mm) + 1, 1).astype(int)[::-1]
    tissue = image >= low + _AIR_SHARE * (high - low)
    parts, _ = scipy.ndimage.label(scipy.ndimage.minimum_filter(tissue, sides))
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    tissue = scipy.ndimage.maximum_filter((sizes > _SMALLEST_PART_SHARE * sizes.max())[parts], sides)
    body = np.zeros_like(tissue)
    for axis in range(3):
        behind = np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
        body |= np.logical_or.accumulate(tissue, axis) & behind
    return body
