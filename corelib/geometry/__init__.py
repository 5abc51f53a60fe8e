"""Images, fields and points in LPS millimetres. Arrays are indexed z, y, x; points and vectors are x, y, z."""

from corelib.geometry.field import DisplacementField
from corelib.geometry.grid import Grid
from corelib.geometry.landmarks import Landmarks
from corelib.geometry.volume import Volume

__all__ = ["DisplacementField", "Grid", "Landmarks", "Volume"]
