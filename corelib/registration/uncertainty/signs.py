"""What tells of a field's error without landmarks. No sign has a unit, so one calibration serves all sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from corelib.flow.feature_flow import finest_level
from corelib.flow.folding import jacobian_on
from corelib.flow.layer import Layer
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import components_of
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.registration.uncertainty.anchors import distance_mm, likeness_to_neighbours
from corelib.registration.uncertainty.overlay import fixed_and_warped, pulled_back, shrunk
from corelib.registration.uncertainty.residuals import residuals
from corelib.settings.flow import FeatureParameters

# Blurs are in the signs' unit. The lengths of these vectors also tell of their neighbourhood.
_NEAR, _FAR = 2.0, 8.0
_SPREAD = (
    "inconsistency",
    "supple pull",
    "stiff pull",
    "coarse stiff pull",
    "sag",
    "coarse sag",
    "ripple",
    "swell",
    "deformation",
)
_LEAST_LENGTH = _LEAST_STRAIN = 0.01
_ANCHOR_R_SQUARED, _ANCHOR_LIKENESS = 0.2, 0.85


@dataclass(frozen=True)
class Signs:
    """Stacks on `grid`, whose voxels are twice `unit_mm`, the size of those that were last matched.

    Each of `vectors` is a guess at a part of the error, in that unit. `overall` holds numbers for the whole pair.
    """

    grid: Grid
    unit_mm: float
    vectors: dict[str, np.ndarray]
    local: dict[str, np.ndarray]
    overall: dict[str, float]
    adrift_mm: np.ndarray


def signs_of(
    kernels: Kernels,
    images: Sequence[PreparedImage],
    field: DisplacementField,
    reverse: DisplacementField,
    parameters: FeatureParameters,
    *,
    across_contrasts: bool,
) -> Signs:
    (fixed, moving), start, host = images, affine_in_3d(field.initial_matrix), cpu_kernels()
    finest = finest_level(fixed.grid, moving.grid, start, parameters)[0]
    axes = long_axes(finest)
    unit_mm = float(finest.spacing_mm[axes].prod() ** (1 / axes.sum()))
    grid = coarsened(finest, 2 * unit_mm, tolerance=1.0)
    to_axes = np.linalg.inv(start[:3, :3] @ grid.direction).astype(np.float32)

    def blurred(stack: np.ndarray, units: float) -> np.ndarray:
        return filtered(host, stack, blurring_bands(grid, grid, units * unit_mm))

    shifts = filtered(host, components_of(field), blurring_bands(fixed.grid, grid, 0))
    deformation = np.tensordot(to_axes, shifts - _shifts_of(start, grid), 1)
    layer, pair = Layer(kernels, kernels.upload(deformation), grid), fixed_and_warped(kernels, images, field, finest)
    fine = residuals(kernels, pair, finest, unit_mm, layer, across_contrasts=across_contrasts)
    pair, shared = shrunk(kernels, pair, finest, grid)
    coarse = residuals(kernels, pair, grid, 2 * unit_mm, layer, across_contrasts=across_contrasts)
    misses = shifts + pulled_back(host, components_of(reverse), moving.grid, shifts, grid)
    vectors = {
        "inconsistency": np.tensordot(to_axes, misses, 1),
        **fine.vectors,
        **{f"coarse {name}": own for name, own in coarse.vectors.items()},
        **_bands(deformation, blurred),
    }
    strains = _strains(blurred(deformation, _NEAR), grid)
    for stack in (*vectors.values(), deformation):
        stack /= unit_mm

    likeness = likeness_to_neighbours(np.nan_to_num(kernels.download(pair[:1])), grid)
    is_anchor = (fine.r_squared > _ANCHOR_R_SQUARED) & (shared > 0.5) & (likeness < _ANCHOR_LIKENESS)
    adrift_mm = distance_mm(is_anchor, grid)
    lengths = {
        name: np.sqrt(np.einsum("i...,i...", own, own))[None] + _LEAST_LENGTH
        for name, own in (vectors | {"deformation": deformation}).items()
    }
    logarithms = strains | fine.logarithms | {f"coarse {name}": own for name, own in coarse.logarithms.items()}
    local = {
        **{f"{name} near": np.log(blurred(lengths[name], _NEAR)) for name in _SPREAD},
        **{f"{name} far": np.log(blurred(lengths[name], _FAR)) for name in _SPREAD},
        **logarithms,
        **{f"{name} far": blurred(own, _FAR) for name, own in logarithms.items()},
        "shared": shared,
        "shared near": blurred(shared, 3),
        "shared far": blurred(shared, 10),
        "likeness": np.log(np.clip(1.01 - likeness, 0.01, 1.5)),
        "adrift": np.log1p(adrift_mm / (4 * unit_mm)),
        "face": np.exp(_depths_mm(grid) / (-4 * unit_mm)),
    }
    weights = fine.r_squared * shared + 1e-6
    weights /= weights.sum()
    overall = {
        **{name: float(np.vdot(weights, np.log(own))) for name, own in lengths.items()},
        **{name: float(np.vdot(weights, own)) for name, own in logarithms.items()},
        "cross-contrast": float(across_contrasts),
        "one slice": float(not axes.all()),
        "anisotropy": float(np.log(finest.spacing_mm[axes].max() / unit_mm)),
    }
    return Signs(grid, unit_mm, vectors, local, overall, adrift_mm)


def _bands(deformation: np.ndarray, blurred: Callable[[np.ndarray, float], np.ndarray]) -> dict[str, np.ndarray]:
    """The field's own detail, from fine to coarse. Some of it is noise, and some is motion that was smoothed."""
    near, middle = blurred(deformation, 2), blurred(deformation, 4.4)
    ripple, wave = deformation - near, near - middle
    smooth = {"smooth ripple": blurred(ripple, 2), "smooth wave": blurred(wave, 4.4)}
    return {"ripple": ripple, "wave": wave, **smooth, "swell": middle - blurred(middle, 6.6)}


def _strains(deformation: np.ndarray, grid: Grid) -> dict[str, np.ndarray]:
    """As logarithms. Stretched tissue no longer looks as it did."""
    squared = np.full((1, *grid.shape), _LEAST_STRAIN**2, np.float32)
    for axis in np.flatnonzero(long_axes(grid)).tolist():
        slopes = np.gradient(deformation, np.float32(grid.spacing_mm[axis]), axis=3 - axis)
        squared += np.einsum("i...,i...", slopes, slopes)
    swelling = abs(jacobian_on(cpu_kernels(), deformation, grid) - 1)
    return {"strain": np.log(squared) / 2, "swelling": np.log(swelling + 2 * _LEAST_STRAIN)}


def _depths_mm(grid: Grid) -> np.ndarray:
    """To the nearest face."""
    depths = np.full((1, *grid.shape), np.inf, np.float32)
    for index, step_mm in zip(np.indices(grid.shape, sparse=True), grid.spacing_mm[::-1], strict=True):
        if index.size > 1:
            np.minimum(depths, (step_mm * np.minimum(index, index.max() - index)).astype(np.float32), out=depths)
    return depths


def _shifts_of(matrix: Doubles, grid: Grid) -> np.ndarray:
    z, y, x = np.indices(grid.shape, np.float32, sparse=True)
    rows = ((matrix - np.eye(4)) @ grid.index_to_world)[:3].tolist()
    return np.array([(per_x * x + per_y * y + at_origin) + per_z * z for per_x, per_y, per_z, at_origin in rows])
