"""What a user's sliding region says about which field each place follows.

It may be only a part of what slides, as the lungs are without the liver. So it is certain inside, and outside the
images still decide, without the voxels whose contrast the region itself makes.
"""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import Grid
from corelib.geometry.regridding import blurring_bands, filtered, regridded
from corelib.kernels import Kernels, Stack

# Gains: one that nothing outvotes, and one that only settles a draw.
_INSIDE, _OUTSIDE = 10.0, 0.004
# Multiples of the scale.
_RIM, _SPREAD = 0.45, 2.0
_TRUST = 4.0


@dataclass(frozen=True)
class GivenRegion:
    """`mask` is on `grid`."""

    kernels: Kernels
    mask: Stack
    grid: Grid
    scale_mm: float
    is_second: bool

    @classmethod
    def judged(
        cls, kernels: Kernels, mask: Stack, grid: Grid, scale_mm: float, gains: Stack, nodes: Grid
    ) -> "GivenRegion":
        """It goes as a whole to the field that suits it better than it suits the rest. `gains` are on `nodes`."""
        inside = regridded(kernels, mask, grid, nodes)
        return cls(kernels, mask, grid, scale_mm, ((inside - inside.mean()) * gains).sum().item() > 0)

    def evidence(self, gains: Stack, grid: Grid) -> tuple[Stack, Stack]:
        """The gains that still count, and the region's own, on `grid`."""
        kernels = self.kernels
        inside = (regridded(kernels, self.mask, self.grid, grid) > 0.5).astype(np.float32)
        rim, spread = (blurring_bands(grid, grid, reach * self.scale_mm) for reach in (_RIM, _SPREAD))
        away = kernels.xp.maximum(1 - 4 * filtered(kernels, inside, rim), 0)
        own = (1 if self.is_second else -1) * (_INSIDE * inside - _OUTSIDE * (1 - inside))
        return _TRUST * filtered(kernels, gains * away, spread), own
