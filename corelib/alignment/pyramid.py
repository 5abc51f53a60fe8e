"""An image at any resolution, with NaN wherever it must not be matched."""

from dataclasses import replace

import numpy as np

from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.geometry.volume import Volume, adopt_volume
from corelib.kernels import cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage

_LEAST_KNOWN = 0.5
_SAMPLES = 20_000


class Pyramid:
    """Each level is made from the coarsest finer one so far, so ask for fine levels first."""

    def __init__(self, image: PreparedImage) -> None:
        if image.known is not None:
            # With the division in `level`, the edge of the field of view leaves no trace in a blurred image.
            image = replace(image, intensities=image.intensities * image.known)
        self.grid, self._levels = image.grid, {0.0: image}
        some = slice(None, None, image.intensities.size // _SAMPLES | 1)
        values = image.intensities.ravel()[some]
        values = values if image.known is None else values[image.known.ravel()[some] > 0.99]
        self._low, self._high = map(float, np.percentile(values, (0.5, 99.5)) if len(values) else (0, 1))

    def level(self, spacing_mm: float) -> Volume:
        """Its intensities are mostly between 0 and 1."""
        kernels = cpu_kernels()
        image = self._levels[max(finer for finer in self._levels if finer <= spacing_mm)]
        if (grid := coarsened(image.grid, spacing_mm)) != image.grid:
            image = self._levels[spacing_mm] = image.on(kernels, grid)
        values = image.intensities
        if image.known is not None:
            values = np.divide(values, image.known, out=np.full_like(values, np.nan), where=image.known > _LEAST_KNOWN)
        if image.region is not None:
            # A mask is widened by a voxel or two, so that it keeps its own edge.
            widened = filtered(kernels, image.region, blurring_bands(grid, grid, grid.spacing_mm.min()))
            values = np.where(widened > 0.05, values, np.nan)
        values = values - self._low
        values *= 1 / (self._high - self._low or 1)
        return adopt_volume(values, grid)

    def size_mm(self) -> float:
        """The side of a cube, or in 2D a square, as large as what may be matched."""
        image, extents = self._levels[max(self._levels)], self.grid.extent_mm[long_axes(self.grid)]
        share = min((float(layer.mean()) for layer in (image.known, image.region) if layer is not None), default=1)
        return float((share * extents.prod()) ** (1 / len(extents)))
