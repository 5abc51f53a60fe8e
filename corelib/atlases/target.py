"""The image that is segmented, and what its patches are compared by."""

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels
from corelib.kernels.bands import Samples, linear_band
from corelib.preprocessing.intensities import prepared

Floats = NDArray[np.float32]
_MEAN_WIDTH, _DEVIATION_WIDTH, _FLAT = 4.0, 8.0, 0.05


class Target:
    """Its arrays are 3D, and NaN where nothing is known. `scales` are a mean voxel's z, y and x sides, in voxels."""

    def __init__(self, image: Volume) -> None:
        self.image, self.grid = image, grid_in_3d(image.grid)
        spacing, is_long = self.grid.spacing_mm[::-1], long_axes(self.grid)[::-1]
        self.scales = is_long * np.exp(np.log(spacing[is_long]).mean()) / spacing
        self.intensities = scaled(image, "given").array
        self.contrast = self.contrast_of(self.intensities)

    def contrast_of(self, intensities: Floats) -> Floats:
        """Less the local mean, over the local deviation: neither a scanner's scale nor its shading counts."""
        is_known = np.isfinite(intensities)

        def mean(values: Floats, width: float) -> np.ndarray:
            known = 1 if is_known.all() else np.maximum(self.blurred(is_known, width), 1e-3)
            return self.blurred(np.where(is_known, values, 0), width) / known

        rest = intensities - mean(intensities, _MEAN_WIDTH)
        return np.asarray(rest / np.sqrt(mean(rest * rest, _DEVIATION_WIDTH) + _FLAT**2), np.float32)

    def blurred(self, values: np.ndarray, width: float) -> Floats:
        """Of any box of the grid, by a Gaussian of so many mean voxels."""
        kernels, sigmas = cpu_kernels(), (width * self.scales).round(3).tolist()
        z, y, x = (linear_band(Samples(side, side), sigma) for side, sigma in zip(values.shape, sigmas, strict=True))
        return kernels.filter(kernels.upload(values[None]), x=x, y=y, z=z)[0]


def scaled(image: Volume, role: str) -> Volume:
    """In 3D, from 0 to 1."""
    scan = prepared(image, None, role, raw=False)
    return adopt_volume(scan.known_intensities(), scan.grid)
