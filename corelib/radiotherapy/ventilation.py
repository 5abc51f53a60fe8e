"""The lungs' local growth, from the Jacobians of the fields that lead to exhale and to inhale."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.field import components_of
from corelib.geometry.regridding import blurring_bands, filtered, long_axes
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels

Floats = NDArray[np.float32]
_RIM_MM = 5.0
# Sigmas: of the band round a sliding surface, and of the lung that stands in for it.
_BAND_MM, _FILL_MM = 7.0, 15.0
# A curl below this is no sliding, however calm the rest of the lungs is.
_LEAST_CURL = 0.05
# Lung does not shear so much: this is the surface itself.
_MOST_CURL = 1.0


def ventilation(lungs: Volume, to_exhale: DisplacementField, to_inhale: DisplacementField, blur_mm: float) -> Volume:
    """The part by which each place of the reference's lungs grows, on their grid; 0 beyond a rim round them."""
    grid, inside = lungs.grid, lungs.array > 0
    exhaled, inhaled = (_blurred(_volumes(field, inside), grid, blur_mm) for field in (to_exhale, to_inhale))
    near = ndimage.maximum_filter(inside, 2 * np.ceil(_RIM_MM / grid.spacing_mm[::-1] - 0.5).astype(int) + 1)
    return adopt_volume(np.divide(inhaled, exhaled, out=np.ones_like(inhaled), where=near & (exhaled > 1e-4)) - 1, grid)


def _volumes(field: DisplacementField, inside: NDArray[np.bool_]) -> Floats:
    """The Jacobian in the lungs. Where they slide it is no change in volume, so that of the lung nearby replaces it."""
    jacobian, trust = field.jacobian().array, _trust(field, inside)
    total, weight = (_blurred(values, field.grid, _FILL_MM) for values in (trust * jacobian, trust))
    nearby = np.divide(total, weight, out=jacobian.copy(), where=weight > 0)
    volumes = inside * (nearby + trust * (jacobian - nearby))
    # The whole is known better than any part, since it depends only on where the lungs' surface goes.
    return volumes * np.float32(jacobian[inside].sum(dtype=float) / volumes.sum(dtype=float))


def _trust(field: DisplacementField, inside: NDArray[np.bool_]) -> Floats:
    """From 1 in calm lung to 0 where it slides, whether the field has a sharp jump there or a wide shear.

    Shear has a curl, and expansion has none.
    """
    grid, vectors = field.grid, components_of(field)
    curl = np.zeros_like(vectors)
    for axis in np.flatnonzero(long_axes(grid)).tolist():
        direction = grid.world_to_index[axis, :3].astype(np.float32)
        curl += np.cross(direction, np.gradient(vectors, axis=3 - axis), axis=0)
    # What all the lung shares is a turn of the patient.
    curl -= np.median(curl[:, inside], axis=1)[:, None, None, None]
    squared = (curl * curl).sum(axis=0)
    shear = _blurred(squared, grid, _BAND_MM)
    is_tissue = inside & (squared < _MOST_CURL**2)
    return is_tissue / (1 + (shear / max(float(np.median(shear[inside])), _LEAST_CURL**2)) ** 2)


def _blurred(values: Floats, grid: Grid, sigma_mm: float) -> Floats:
    return filtered(cpu_kernels(), values[None], blurring_bands(grid, grid, sigma_mm))[0]
