"""The dose in a structure."""

from dataclasses import dataclass

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.structures import Structure


@dataclass(frozen=True)
class DoseVolume:
    """The structure's voxels by falling dose, and the part of its volume that each one and those before it fill."""

    doses: Doubles
    shares: Doubles

    def dose_to(self, percent: float) -> float:
        """The least dose in the hottest `percent` of the volume: D95 for 95."""
        return float(self.doses[min(int(np.searchsorted(self.shares, percent / 100 - 1e-12)), len(self.doses) - 1)])

    def percent_receiving(self, levels: Doubles) -> Doubles:
        """The cumulative dose-volume histogram."""
        return 100 * np.append(0, self.shares)[np.searchsorted(-self.doses, -levels, side="right")]

    @property
    def mean(self) -> float:
        return float(self.doses @ np.diff(self.shares, prepend=0))


def dose_volume(dose: Volume, structure: Structure) -> DoseVolume | None:
    """A voxel counts by the part of it that is inside. None where the structure has no volume on the dose's grid."""
    coverage = structure.on(dose.grid)
    if not (inside := coverage > 1e-3).any():
        return None
    order = np.argsort(-dose.array[inside])
    filled = coverage[inside][order].cumsum(dtype=float)
    return DoseVolume(dose.array[inside][order].astype(float), filled / filled[-1])
