"""A 4DCT of a chest with a lung tumour, whose motion is known exactly."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed, usual_colour
from corelib.samples.breathing_lung import EXTENT_MM, expansion
from corelib.samples.chest import AIR_HU, HEART, depth_in, draw_chest

_TUMOUR_MM, _TUMOUR_RADIUS_MM, _TUMOUR_HU = np.array([-72.0, 12, -22]), 13.0, 30.0
# Of the cycle: the chest's front follows the diaphragm so much later, which makes each path a loop.
_LAG = 0.12
_PRESCRIBED_GY, _TARGET_MARGIN_MM, _PENUMBRA_MM = 54.0, 5.0, 4.0


@dataclass(frozen=True)
class BreathingStudy:
    """The `phases` are named by their percent of the cycle, and last equally long.

    `structures` are on the `reference`, which is exhale. `dose` is a whole treatment's, in Gy, and stays in the room.
    """

    phases: dict[str, Volume]
    reference: str
    structures: list[Structure]
    dose: Volume
    strokes_mm: dict[str, Doubles]
    """For each phase, how far the diaphragm and the chest's front are from where they are in the reference."""

    def to_phase(self, name: str, points_mm: Doubles) -> Doubles:
        """Where points of the reference lie in a phase."""
        moved, stroke_mm = points_mm, self.strokes_mm[name].astype(np.result_type(points_mm, np.float32))
        for _ in range(8):
            moved = points_mm + _motion_mm(_modes(moved), stroke_mm)
        return moved

    @property
    def tumour_centres_mm(self) -> Doubles:
        """A row for each phase."""
        return np.array([self.to_phase(name, _TUMOUR_MM) for name in self.phases])

    @cached_property
    def motions(self) -> dict[str, DisplacementField]:
        """The right answers: the field from the reference to each phase. They take longer to make than the study."""
        grid = self.phases[self.reference].grid
        points = voxel_centres_mm(grid).astype(np.float32)
        return {name: DisplacementField(self.to_phase(name, points) - points, grid) for name in self.phases}


def breathing_study(
    phases: int = 10,
    *,
    spacing_mm: float | tuple[float, float, float] = (2.0, 2.0, 2.5),
    breath_mm: float = 15,
    noise_hu: float = 20,
    seed: int = 0,
) -> BreathingStudy:
    """The patient rests longest near exhale. All tissue keeps its mass as it swells. The lungs slide past the ribs."""
    if not 2 <= phases <= 100:
        raise ChronoRegError(f"phases must be from 2 to 100, not {phases}.")
    random = np.random.default_rng(seed)
    grid = centred_grid(np.zeros(3), EXTENT_MM, np.broadcast_to(np.array(spacing_mm, float), 3), np.eye(3))
    points, edge_mm = voxel_centres_mm(grid), float(grid.spacing_mm.mean())
    chest, modes = draw_chest(grid, points, random), _modes(points)
    times = np.arange(phases) / phases
    depths = np.cos(np.pi * (times[:, None] - [0, _LAG])) ** 4
    strokes = {
        f"{100 * time:02.0f}": breath_mm * (row - depths[phases // 2]) for time, row in zip(times, depths, strict=True)
    }

    def scanned(stroke_mm: Doubles) -> Volume:
        sources = points - (vectors := _motion_mm(modes, stroke_mm))
        # SciPy's cubic spline, so that the sample owes nothing to the interpolation of the solver that it tests.
        indices = np.moveaxis(grid.to_index(sources), -1, 0)[::-1]
        hounsfield = ndimage.map_coordinates(chest.hounsfield, indices, order=3, mode="nearest")
        hounsfield += _filled(_tumour_depth_mm(sources), edge_mm) * (_TUMOUR_HU - hounsfield)
        hounsfield = AIR_HU + (hounsfield - AIR_HU) * expansion(DisplacementField(-vectors, grid))
        return Volume(np.round(random.normal(hounsfield, noise_hu)).astype(np.int16), grid)

    path_mm = np.array([_TUMOUR_MM + _motion_mm(_modes(_TUMOUR_MM), stroke) for stroke in strokes.values()])
    return BreathingStudy(
        phases={name: scanned(stroke) for name, stroke in strokes.items()},
        reference=list(strokes)[phases // 2],
        structures=list(_structures(grid, points, chest.lungs)),
        dose=Volume(_conformal_gy(points, path_mm).astype(np.float32), grid),
        strokes_mm=strokes,
    )


def _motion_mm(modes: Doubles, stroke_mm: Doubles) -> Doubles:
    """The diaphragm drives z, and the chest's front x and y."""
    return modes * stroke_mm[[1, 1, 0]]


def _modes(points_mm: Doubles) -> Doubles:
    """How far the tissue now at each point has come, for each millimetre of the strokes."""
    # All along its path, the tumour moves as one piece.
    middle = (_TUMOUR_MM - (0, 0, 6)).astype(points_mm.dtype)
    near = special.expit((32 - np.linalg.norm(points_mm - middle, axis=-1, keepdims=True)) / 4)
    smooth = _smooth_modes(points_mm)
    return smooth + near * (_smooth_modes(middle) - smooth)


def _smooth_modes(points_mm: Doubles) -> Doubles:
    x, y, z = np.moveaxis(points_mm, -1, 0)
    within_ribs = special.expit((1 - np.hypot(x / 128, y / 82)) / 0.03) * special.expit((np.hypot(x, y - 66) - 24) / 3)
    descent = within_ribs * special.expit((15 - z) / 30) * (1 + 0.1 * np.sin(x / 45) + 0.1 * y / 80)
    return np.stack([0.1 * x / 150, 0.25 * np.tanh((y - 70) / 70), -descent], axis=-1)


def _filled(depth_mm: Doubles, edge_mm: float) -> Doubles:
    return np.clip(0.5 + depth_mm / edge_mm, 0, 1)


def _tumour_depth_mm(points_mm: Doubles) -> Doubles:
    return _TUMOUR_RADIUS_MM - np.linalg.norm(points_mm - _TUMOUR_MM, axis=-1)


def _structures(grid: Grid, points_mm: Doubles, lungs: np.ndarray) -> Iterator[Structure]:
    edge_mm = float(grid.spacing_mm.mean())
    tumour = _filled(_tumour_depth_mm(points_mm), edge_mm)
    coverages = {
        "GTV": tumour,
        "Lungs": lungs * (1 - tumour),
        "Heart": _filled(depth_in(points_mm, *HEART), edge_mm),
        "Spinal cord": _filled(depth_in(points_mm, (0, 72, 0), (6, 6, np.inf)), edge_mm)
        * (abs(points_mm[..., 2]) < 100),
    }
    for number, (name, coverage) in enumerate(coverages.items(), 1):
        yield Structure(name=name, number=number, colour=usual_colour(number), coverage=boxed(coverage, grid))


def _conformal_gy(points_mm: Doubles, path_mm: Doubles) -> Doubles:
    """As from an arc: it covers the tumour's path with a margin, and leaves a low bath in those slices."""
    centre, radii = (path_mm.max(axis=0) + path_mm.min(axis=0)) / 2, np.ptp(path_mm, axis=0) / 2
    radii += _TUMOUR_RADIUS_MM + _TARGET_MARGIN_MM + _PENUMBRA_MM
    offsets = points_mm - centre
    target = special.ndtr(depth_in(points_mm, centre, tuple(radii)) / _PENUMBRA_MM)
    slab = special.ndtr((radii[2] - abs(offsets[..., 2])) / _PENUMBRA_MM)
    bath = 0.6 * slab * np.minimum(radii[0] / np.maximum(np.hypot(offsets[..., 0], offsets[..., 1]), 1e-6), 1) ** 1.5
    body = depth_in(points_mm, (0, 0, 0), (150, 105, np.inf)) > 0
    return 1.03 * _PRESCRIBED_GY * body * (bath + target * (1 - bath))
