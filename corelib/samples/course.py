"""A course of lung radiotherapy, whose setup errors and changes of anatomy are known exactly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles, affine, apply_affine
from corelib.geometry.grid import voxel_centres_mm
from corelib.geometry.structures import Structure
from corelib.samples.breathing_study import breathing_study

_PLANNED_FRACTIONS = 27
_SETUP_SD_MM, _SETUP_SD_DEGREES, _BASELINE_SD_MM = 4.0, 1.0, 1.5
# By the last of the fractions: of the tumour's radius, and of the chest's width.
_SHRINKING, _THINNING = 0.12, 0.015


@dataclass(frozen=True)
class DailyChange:
    """`couch` is the rigid part of the way from the planning CT to the day's. `progress` goes up to 1."""

    couch: Doubles
    tumour_mm: Doubles
    baseline_mm: Doubles
    progress: float

    def to_planning(self, daily_points_mm: Doubles) -> Doubles:
        points = apply_affine(np.linalg.inv(self.couch), daily_points_mm)
        return points + self._back_mm(points)

    def to_daily(self, points_mm: Doubles) -> Doubles:
        moved = points_mm
        for _ in range(12):
            moved = points_mm - self._back_mm(moved)
        return apply_affine(self.couch, moved)

    def _back_mm(self, points_mm: Doubles) -> Doubles:
        offsets = points_mm - self.tumour_mm
        distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
        shrinking = _SHRINKING * special.expit((26 - distances) / 6) * offsets
        thinning = _THINNING * (points_mm - (0, 66, 0)) * (1, 1, 0)
        return self.progress * (shrinking + thinning) - np.exp(-((distances / 50) ** 2)) * self.baseline_mm


@dataclass(frozen=True)
class SampleFraction:
    """`dose` is this fraction's, in Gy and in the frame of its `image`."""

    image: Volume
    dose: Volume
    change: DailyChange

    @cached_property
    def motion(self) -> DisplacementField:
        """The right answer, from the planning CT."""
        points = voxel_centres_mm(self.image.grid)
        return DisplacementField(self.change.to_daily(points) - points, self.image.grid)


@dataclass(frozen=True)
class SampleCourse:
    planning: Volume
    structures: list[Structure]
    planned_dose: Volume
    planned_fractions: int
    fractions: list[SampleFraction]


def treatment_course(
    fractions: int = 3,
    *,
    spacing_mm: float | tuple[float, float, float] = (2.0, 2.0, 2.5),
    noise_hu: float = 20,
    seed: int = 0,
) -> SampleCourse:
    """The tumour shrinks and drifts, and the patient grows thinner. Each dose follows the couch, but not the tumour."""
    if not 1 <= fractions <= 100:
        raise ChronoRegError(f"fractions must be from 1 to 100, not {fractions}.")
    study = breathing_study(2, spacing_mm=spacing_mm, noise_hu=0, seed=seed)
    anatomy, tumour_mm = study.phases[study.reference], study.tumour_centres_mm[1]
    grid, planned_fractions = anatomy.grid, max(_PLANNED_FRACTIONS, fractions)
    points, random = voxel_centres_mm(grid), np.random.default_rng([seed, 1])
    # SciPy's cubic spline, so that the sample owes nothing to the interpolation of the solver that it tests.
    spline = ndimage.spline_filter(anatomy.array, output=np.float32, mode="nearest")

    def scanned(hounsfield: np.ndarray) -> Volume:
        return Volume(np.round(random.normal(hounsfield, noise_hu)).astype(np.int16), grid)

    def fraction(number: int) -> SampleFraction:
        turn = Rotation.from_rotvec(random.normal(0, _SETUP_SD_DEGREES, 3), degrees=True).as_matrix()
        couch = affine(turn, random.normal(0, _SETUP_SD_MM, 3))
        change = DailyChange(couch, tumour_mm, random.normal(0, _BASELINE_SD_MM, 3), (number + 1) / fractions)
        sources = _indices(grid, change.to_planning(points))
        image = scanned(ndimage.map_coordinates(spline, sources, order=3, mode="nearest", prefilter=False))
        cloud = _indices(grid, apply_affine(np.linalg.inv(couch), points))
        dose = ndimage.map_coordinates(study.dose.array, cloud, order=1) * random.normal(1, 0.01) / planned_fractions
        return SampleFraction(image, Volume(dose.astype(np.float32), grid), change)

    planning = scanned(anatomy.array)
    return SampleCourse(planning, study.structures, study.dose, planned_fractions, [*map(fraction, range(fractions))])


def _indices(grid: Grid, points_mm: Doubles) -> Doubles:
    return np.moveaxis(grid.to_index(points_mm), -1, 0)[::-1]
