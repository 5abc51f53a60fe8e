"""An image prepared for matching."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from corelib.geometry.grid import Grid
from corelib.geometry.regridding import blurring_bands, filtered, regridded
from corelib.kernels import Kernels, Stack

_LEAST_KNOWN = 0.75
# A blurred edge falls to the least region that is matched at so many sigmas.
_LEAST_REGION, _SIGMAS_TO_EDGE = 0.05, 1.645


@dataclass(frozen=True)
class PreparedImage:
    """Finite intensities on a 3D grid and on some device, with the parts that may be trusted.

    `known` is 1 where the scanner measured a value, and `region` is 1 inside the user's mask.
    None stands for 1 everywhere. With `is_cone_beam`, `known` ends at a CBCT's field of view.
    """

    grid: Grid
    intensities: Stack
    known: Stack | None = None
    region: Stack | None = None
    is_cone_beam: bool = field(default=False, kw_only=True)

    @property
    def layers(self) -> tuple[Stack | None, ...]:
        return self.intensities, self.known, self.region

    def uploaded(self, kernels: Kernels) -> "PreparedImage":
        return self._moved(kernels.upload)

    def downloaded(self, kernels: Kernels) -> "PreparedImage":
        return self._moved(kernels.download)

    def _moved(self, move: Callable[[Stack], Stack]) -> "PreparedImage":
        intensities, known, region = (None if layer is None else move(layer) for layer in self.layers)
        return replace(self, intensities=intensities, known=known, region=region)

    def on(self, kernels: Kernels, grid: Grid) -> "PreparedImage":
        """The scan on a coarser, parallel grid."""
        layers = (None if layer is None else regridded(kernels, layer, self.grid, grid) for layer in self.layers)
        return PreparedImage(grid, *layers)

    def widened(self, kernels: Kernels, margin_mm: float) -> "PreparedImage":
        """With a mask that reaches about so much further."""
        if self.region is None or not margin_mm:
            return self
        blur = blurring_bands(self.grid, self.grid, margin_mm / _SIGMAS_TO_EDGE)
        return replace(self, region=filtered(kernels, self.region, blur))

    def known_intensities(self) -> Stack:
        """The intensities of a scan on the host, with NaN where too little is known."""
        return self.intensities if self.known is None else np.where(self.known < _LEAST_KNOWN, np.nan, self.intensities)

    def excluded(self, kernels: Kernels, grid: Grid) -> Stack | None:
        """The voxels of a parallel grid that must not be matched, or None for none.

        The blur of coarser levels widens a mask, so that it keeps its own edge, and shrinks what is known,
        so that the rim of the field of view is not taken for anatomy.
        """
        unknown = None if self.known is None else regridded(kernels, self.known, self.grid, grid) < _LEAST_KNOWN
        if self.region is None:
            return unknown
        outside = regridded(kernels, self.region, self.grid, grid) < _LEAST_REGION
        return outside if unknown is None else outside | unknown
