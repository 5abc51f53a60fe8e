"""Mapping a dose as energy over mass: each voxel gets both of the tissue that comes to lie in it."""

import itertools
import logging
import math
from dataclasses import dataclass

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.field import components_of, displaced, field_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.volume import adopt_volume, resampled, volume_in_3d
from corelib.kernels import cpu_kernels

# Air, water and bone. Only ratios between neighbours shape the dose, so a scanner's own table would change little.
_HOUNSFIELD, _GRAMS_PER_ML = (-1000, 0, 3000), (0.0012, 1.0, 2.8)
_MOST_PARTS = 4
_MOST_MISMATCH = 0.01

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transfer:
    """`density` is the mass that arrived, in g/ml. `joules` is what the source's tissue absorbed, for a dose in Gy."""

    dose: Volume
    density: Volume
    joules: float


def density_of(image: Volume, role: str, modality: str | None = None) -> Volume:
    """In g/ml. A CT has water near 0, and fat or air well below it."""
    sample = image.array.ravel()[:: image.array.size // 200_000 * 2 + 1]
    if modality not in (None, "", "CT") or not (np.mean(sample < -50) > 1e-3 and np.mean(abs(sample) < 150) > 1e-3):
        kind = f"is {modality}" if modality not in (None, "", "CT") else "has no Hounsfield units"
        raise ChronoRegError(f"Energy and mass need the densities of a CT, but {role} {kind}.", "Leave out --mapping.")
    density = np.empty(image.grid.shape, np.float32)
    for values, out in zip(image.array, density, strict=True):
        out[...] = np.interp(np.nan_to_num(values, nan=_HOUNSFIELD[0]), _HOUNSFIELD, _GRAMS_PER_ML)
    return adopt_volume(density, image.grid)


def joules_in(dose: Volume, density: Volume) -> float:
    """Both are on one grid."""
    kilograms = abs(float(np.linalg.det(density.grid.index_to_world))) / 1e6
    return kilograms * float((dose.array * density.array).sum(dtype=float))


def check_energy(absorbed: float, held: float, role: str) -> None:
    """`held` is the mapped dose's energy in the target image's own densities, which the transfer has not seen."""
    if abs(held - absorbed) > _MOST_MISMATCH * absorbed > 0:
        _log.warning(
            "In the densities of %s, the mapped dose has %.1f %% of the energy that was absorbed. The images do not "
            "hold the same mass where the dose is, or the field does not follow it.", role, 100 * held / absorbed,
        )  # fmt: skip


def transferred(dose: Volume, density: Volume, field: DisplacementField) -> Transfer:
    """Onto the field's grid, from the image of `density`, to which the field leads.

    A voxel gathers from where its parts lead, times the Jacobian, so a sliding surface leaves no holes.
    Beyond the image no mass is known, and the dose is interpolated.
    """
    target, field, dose, density = field.grid, field_in_3d(field), volume_in_3d(dose), volume_in_3d(density)
    kernels, source, grid = cpu_kernels(), density.grid, field.grid
    absorbed = resampled(dose, source, outside=0.0)
    stack, gathered = (
        kernels.upload(np.stack([absorbed.array * density.array, density.array])),
        np.zeros((2, *grid.shape), np.float32),
    )
    offsets, to_index = list(itertools.product(*map(_offsets, _spans(field, source)))), source.world_to_index[:3, :3]
    for offset in offsets:
        shift, vectors = affine(np.eye(3), offset), components_of(field)
        vectors = kernels.warp(vectors, grid.shape, shift) if any(offset) else vectors
        matrix = np.round(source.world_to_index @ grid.index_to_world @ shift, 9)
        gathered += kernels.warp(stack, grid.shape, matrix, field=vectors, vector_to_image=to_index, outside=0.0)
    energy, mass = gathered
    mapped = np.divide(energy, mass, out=field.warp(dose, outside=0.0, labels=False).array.copy(), where=mass > 0)
    arrived = mass * field.jacobian().array.clip(0) / np.float32(len(offsets))
    return Transfer(adopt_volume(mapped, target), adopt_volume(arrived, target), joules_in(absorbed, density))


class EnergyTally:
    """The energy that the phases have absorbed so far, and where in the reference it has gone."""

    def __init__(self, anatomy: Volume, modality: str | None) -> None:
        self._own, self._absorbed = density_of(anatomy, "the study", modality), 0.0
        self._arrived = np.zeros(anatomy.grid.shape, np.float32)

    def transfer(self, dose: Volume, image: Volume, field: DisplacementField, weight: float) -> Volume:
        found = transferred(dose, density_of(image, "a phase"), field)
        self._absorbed += weight * found.joules
        self._arrived += np.float32(weight) * found.dose.array * found.density.array
        return found.dose

    def density(self, total: Volume) -> Volume:
        """The phases' transferred densities, weighted by their doses. Without dose, the reference's own."""
        values = np.divide(self._arrived, total.array, out=self._own.array.copy(), where=total.array > 0)
        return adopt_volume(values, total.grid)

    def joules(self, total: Volume) -> dict[str, float]:
        """It warns where they disagree."""
        held = joules_in(total, self._own)
        check_energy(self._absorbed, held, "the reference")
        return {"absorbed": self._absorbed, "transferred": joules_in(total, self.density(total)), "in_reference": held}


def _spans(field: DisplacementField, source: Grid) -> Doubles:
    """How many of the source's voxels a voxel's x, y and z sides usually span."""
    grid = field.grid
    points = grid.to_world(np.random.default_rng(0).uniform(-0.5, np.array(grid.shape[::-1]) - 0.5, (5000, 3)))
    ends = [source.to_index(displaced(field, points + step)) for step in (0, *grid.index_to_world[:3, :3].T)]
    return np.where(long_axes(grid), np.median(np.linalg.norm(np.array(ends[1:]) - ends[0], axis=-1), axis=1), 1)


def _offsets(span: float) -> Doubles:
    """In voxels. Linear interpolation gathers from one source voxel's width; these widen that to the span."""
    if (count := min(math.ceil(span - 0.1), _MOST_PARTS)) < 2:
        return np.zeros(1)
    return ((np.arange(count) + 0.5) / count - 0.5) * math.sqrt((1 - span**-2) / (1 - count**-2))
