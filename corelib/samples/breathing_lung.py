"""A breathing chest whose motion is known exactly."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from corelib.geometry import DisplacementField, Landmarks, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.samples.chest import AIR_HU, draw_chest, lung_depth_mm

EXTENT_MM = np.array([330.0, 250.0, 260.0])
_LANDMARKS = 200


@dataclass(frozen=True)
class BreathingPair:
    """Exhale is the fixed image and inhale the moving one. `motion` is the right answer."""

    exhale: Volume
    inhale: Volume
    exhale_lungs: Volume
    exhale_points: Landmarks
    inhale_points: Landmarks
    motion: DisplacementField


def breathing_pair(
    *,
    spacing_mm: tuple[float, float, float] = (2.0, 2.0, 2.5),
    breath_mm: float = 15,
    noise_hu: float = 20,
    seed: int = 0,
) -> BreathingPair:
    """On breathing in, the diaphragm falls by about `breath_mm`, and the lungs slide past the ribs and thin out."""
    random = np.random.default_rng(seed)
    grid = centred_grid(np.zeros(3), EXTENT_MM, np.array(spacing_mm, float), np.eye(3))
    points = voxel_centres_mm(grid)
    chest = draw_chest(grid, points, random)
    vectors = _motion_mm(points, breath_mm)
    motion = DisplacementField(vectors, grid)

    # SciPy's cubic spline, so that the sample owes nothing to the interpolation of the solver that it tests.
    sources = np.moveaxis(grid.to_index(points + vectors), -1, 0)[::-1]
    exhale = ndimage.map_coordinates(chest.hounsfield, sources, order=3, mode="nearest")
    lungs = ndimage.map_coordinates(chest.lungs, sources, order=1, mode="nearest")
    denser = np.minimum(AIR_HU + (exhale - AIR_HU) * expansion(motion), np.maximum(exhale, 40))
    exhale += lungs * (denser - exhale)

    deep = chest.branch_points_mm[lung_depth_mm(chest.branch_points_mm) > 4]
    guesses = random.permutation(deep)[:_LANDMARKS]
    exhale_points = guesses
    for _ in range(30):
        exhale_points = guesses - _motion_mm(exhale_points, breath_mm)

    def scanned(hounsfield: np.ndarray) -> Volume:
        return Volume(np.round(random.normal(hounsfield, noise_hu)).astype(np.int16), grid)

    return BreathingPair(
        exhale=scanned(exhale),
        inhale=scanned(chest.hounsfield),
        exhale_lungs=Volume(lungs > 0.5, grid),
        exhale_points=Landmarks(exhale_points),
        inhale_points=Landmarks(exhale_points + _motion_mm(exhale_points, breath_mm)),
        motion=motion,
    )


def _motion_mm(points_mm: Doubles, breath_mm: float) -> Doubles:
    x, y, z = np.moveaxis(points_mm, -1, 0)
    within_ribs = special.expit((1 - np.hypot(x / 128, y / 82)) / 0.03) * special.expit((np.hypot(x, y - 66) - 24) / 3)
    descent = special.expit(-z / 35) * (1 + 0.15 * np.sin(x / 45) + 0.1 * y / 80)
    return breath_mm * np.stack([0.1 * x / 150, 0.2 * (y - 70) / 170, -within_ribs * descent], axis=-1)


def expansion(motion: DisplacementField) -> Doubles:
    """The Jacobian without a kernel, so that Slicer can make the sample before Numba is installed."""
    slopes = np.gradient(motion.vectors_mm, *motion.grid.spacing_mm[::-1].tolist(), axis=(0, 1, 2))
    along_z, along_y, along_x = (slope + unit for slope, unit in zip(slopes, np.eye(3)[::-1], strict=True))
    return (along_x * np.cross(along_y, along_z)).sum(axis=-1)
