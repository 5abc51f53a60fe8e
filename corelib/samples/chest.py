"""A CT-like chest at full inspiration, centred on the origin. Lengths are millimetres and values Hounsfield units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles

AIR_HU = -1000.0
_LUNG_HU, _TISSUE_HU, _BONE_HU = -860.0, 40.0, 600.0
_BRANCHES_PER_LUNG = 450
HEART = (18, -28, -35), (48, 42, 50)
"""Its centre and radii."""


@dataclass(frozen=True)
class Chest:
    hounsfield: NDArray[np.float32]
    lungs: NDArray[np.float32]
    branch_points_mm: Doubles


def draw_chest(grid: Grid, points_mm: Doubles, random: np.random.Generator) -> Chest:
    """`points_mm` are the grid's voxel centres."""
    x, y, z = np.moveaxis(points_mm, -1, 0)
    edge_mm = grid.spacing_mm.mean()

    def filled(depth_mm: Doubles) -> Doubles:
        return np.clip(0.5 + depth_mm / edge_mm, 0, 1)

    body = filled(depth_in(points_mm, (0, 0, 0), (150, 105, np.inf)))
    ribs = filled(4 - abs(depth_in(points_mm, (0, 0, 0), (137, 92, np.inf)))) * filled(
        4 * np.sin((z + 0.3 * y) / 4) - 1
    )
    spine = filled(depth_in(points_mm, (0, 66, 0), (17, 17, np.inf))) * filled(4 * np.sin(z / 4.5) + 3)
    texture = ndimage.gaussian_filter(random.standard_normal(x.shape), 4 / grid.spacing_mm[::-1])
    hounsfield = AIR_HU + body * (_TISSUE_HU + 30 * texture / texture.std() - AIR_HU)
    hounsfield += np.maximum(ribs, spine) * (_BONE_HU - hounsfield)

    lungs = filled(lung_depth_mm(points_mm))
    vessels, branch_points = _vessel_trees(grid, random)
    hounsfield += lungs * (_LUNG_HU + vessels * (_TISSUE_HU - _LUNG_HU) - hounsfield)
    return Chest(hounsfield.astype(np.float32), lungs.astype(np.float32), branch_points)


def lung_depth_mm(points_mm: Doubles) -> Doubles:
    """Roughly the distance to the lungs' surface, positive inside."""
    mirrored = np.concatenate([abs(points_mm[..., :1]), points_mm[..., 1:]], axis=-1)
    lobes = depth_in(mirrored, (70, 0, -50), (52, 72, 150))
    diaphragm = depth_in(mirrored, (62, -5, -130), (70, 90, 65))
    heart = depth_in(points_mm, *HEART)
    return np.minimum(lobes, -np.maximum(diaphragm, heart))


def depth_in(points_mm: Doubles, centre: ArrayLike, radii: tuple[float, ...]) -> Doubles:
    return (1 - np.linalg.norm((points_mm - np.asarray(centre)) / radii, axis=-1)) * min(radii)


def _vessel_trees(grid: Grid, random: np.random.Generator) -> tuple[Doubles, Doubles]:
    """How much of each voxel is vessel, and where the vessels branch. Each tip joins the nearest point so far."""
    density = np.zeros(grid.shape)
    joints = []
    for side in (-1, 1):
        candidates = random.uniform((15, -75, -110), (125, 75, 100), (8 * _BRANCHES_PER_LUNG, 3)) * (side, 1, 1)
        tips = candidates[lung_depth_mm(candidates) > 2][:_BRANCHES_PER_LUNG]
        tree = np.array([[side * 25.0, 15, 15]])
        for number, tip in enumerate(tips):
            joint = tree[np.linalg.norm(tree - tip, axis=1).argmin()]
            path = np.linspace(joint, tip, max(int(2 * np.linalg.norm(tip - joint)), 2))
            area_mm2 = np.pi * (1.0 + 3 / (1 + number / 8)) ** 2
            _deposit(density, grid, path, area_mm2 * 0.5 / grid.spacing_mm.prod())
            tree = np.vstack([tree, path[::-12]])
            joints.append(joint)
    vessels = ndimage.gaussian_filter(density, np.maximum(1.3 / grid.spacing_mm[::-1], 0.5))
    return np.minimum(vessels, 1), np.unique(joints, axis=0)


def _deposit(density: Doubles, grid: Grid, points_mm: Doubles, amount: float) -> None:
    indices = np.round(grid.to_index(points_mm[grid.contains(points_mm)])).astype(int)
    np.add.at(density, tuple(indices.T[::-1]), amount)
