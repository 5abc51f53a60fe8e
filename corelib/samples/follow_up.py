"""Three visits of a chest with a growing, a shrinking and a new nodule, whose volumes are known exactly."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round, centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, usual_colour
from corelib.samples.chest import draw_chest

_EXTENT_MM = np.array([320.0, 230.0, 170.0])
_DAYS = 0, 182, 365
# Its place at the first visit, and its diameter at each.
_NODULES = {
    "Growing nodule": ((-72.0, 20, 20), (24.0, 27.0, 30.0)),
    "Shrinking nodule": ((75.0, 22, 20), (32.0, 28.0, 24.0)),
    "New nodule": ((-70.0, 22, -35), (0.0, 0.0, 18.0)),
}
# Of each visit: the patient's roll in degrees and shift, and how much deeper the breath is.
_POSES = (0, (0, 0, 0), 0), (2, (4, -3, 5), 4), (-1.5, (-3, 2, -6), -3)
_NODULE_HU, _NOISE_HU, _PARTS = 40, 20, 5


@dataclass(frozen=True)
class FollowUp:
    """`structures` are the nodules of the first visit. Each nodule has `centres_mm` and `volumes_ml` at every visit."""

    images: list[Volume]
    days: tuple[int, ...]
    structures: list[Structure]
    centres_mm: dict[str, list[Doubles]]
    volumes_ml: dict[str, list[float]]


def follow_up(*, spacing_mm: tuple[float, float, float] = (2.0, 2.0, 2.5), seed: int = 0) -> FollowUp:
    """The nodules take the place of lung, and push nothing aside."""
    random, grid = np.random.default_rng(seed), centred_grid(np.zeros(3), _EXTENT_MM, np.array(spacing_mm), np.eye(3))
    points = voxel_centres_mm(grid)
    # A cubic spline, so that the sample owes nothing to the interpolation of the solver that it tests.
    spline = ndimage.spline_filter(draw_chest(grid, points, random).hounsfield, output=np.float32, mode="nearest")
    centres = {name: [_at_visit(np.array(at), k) for k in range(len(_DAYS))] for name, (at, _) in _NODULES.items()}
    images, structures = [], list[Structure]()
    for visit in range(len(_DAYS)):
        sources = np.moveaxis(grid.to_index(_at_first(points, visit)), -1, 0)[::-1]
        hounsfield = ndimage.map_coordinates(spline, sources, order=3, mode="nearest", prefilter=False)
        for number, (name, (_, diameters)) in enumerate(_NODULES.items(), 1):
            if diameters[visit]:
                box, ball = _ball(grid, centres[name][visit], diameters[visit] / 2)
                hounsfield[box] += ball.array * (_NODULE_HU - hounsfield[box])
                if not visit:
                    structures.append(Structure(name=name, number=number, colour=usual_colour(number), coverage=ball))
        images.append(Volume(np.round(random.normal(hounsfield, _NOISE_HU)).astype(np.int16), grid))
    volumes = {name: [np.pi * side**3 / 6000 for side in diameters] for name, (_, diameters) in _NODULES.items()}
    return FollowUp(images, _DAYS, structures, centres, volumes)


def _at_first(points_mm: Doubles, visit: int) -> Doubles:
    roll, shift_mm, breath_mm = _POSES[visit]
    cos, sin = np.cos(np.radians(roll)), np.sin(np.radians(roll))
    points = (points_mm - shift_mm) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    x, y, z = np.moveaxis(points, -1, 0)
    points[..., 2] += breath_mm * special.expit((1 - np.hypot(x / 128, y / 82)) / 0.08) * special.expit(-z / 35)
    return points


def _at_visit(point_mm: Doubles, visit: int) -> Doubles:
    found = point_mm
    for _ in range(20):
        found = found + point_mm - _at_first(found, visit)
    return found


def _ball(grid: Grid, centre_mm: Doubles, radius_mm: float) -> tuple[tuple[slice, ...], Volume]:
    """A box round it, and the part of each voxel there that it fills."""
    box, part = box_round(grid, centre_mm[None], radius_mm + grid.spacing_mm)
    offsets = (np.indices([_PARTS] * 3).reshape(3, -1).T - _PARTS // 2) / _PARTS * grid.spacing_mm
    distances = np.linalg.norm((voxel_centres_mm(part) - centre_mm)[..., None, :] + offsets, axis=-1)
    return box, Volume((distances < radius_mm).mean(axis=-1, dtype=np.float32), part)
