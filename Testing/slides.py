"""Bodies that slide within still surroundings, by formula. Each is its own image, so `-slide_mm` is the inverse."""

from dataclasses import dataclass

import numpy as np

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm

GRID = centred_grid(np.zeros(3), np.array([128.0, 128, 150]), np.array([2, 2, 2.5]), np.eye(3))
AXIS = np.array([0.2, -0.15, 1]) / np.linalg.norm([0.2, -0.15, 1])


@dataclass(frozen=True)
class Cylinder:
    """It slides along its tilted axis. Its jump is spread over `width_mm`."""

    slide_mm: float = 50
    width_mm: float = 1e-6
    radius_mm = 35

    def depth_mm(self, points):
        return self.radius_mm - np.linalg.norm(np.cross(points, AXIS), axis=-1)

    def slid_mm(self, points):
        return self.slide_mm * np.clip(0.5 + self.depth_mm(points) / self.width_mm, 0, 1)[..., None]

    def moved(self, points, way=1):
        return points + way * self.slid_mm(points) * AXIS

    def field(self, grid=GRID, way=1):
        points = voxel_centres_mm(grid)
        return corelib.DisplacementField(self.moved(points, way) - points, grid)


@dataclass(frozen=True)
class Sphere(Cylinder):
    """It turns about that axis, and its equator slides by `slide_mm`."""

    radius_mm = 50

    def depth_mm(self, points):
        return self.radius_mm - np.linalg.norm(points, axis=-1)

    def moved(self, points, way=1):
        angle, along = way * self.slid_mm(points) / self.radius_mm, (points @ AXIS)[..., None] * AXIS
        return along + np.cos(angle) * (points - along) + np.sin(angle) * np.cross(AXIS, points)
