"""What tells of a field's error without landmarks. No sign has a unit, so one calibration serves all sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from corelib.flow.feature_flow import finest_level
from corelib.flow.folding import jacobian_on
from corelib.flow.layer import Layer
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import affine_in_3d
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes, slope_bands
from corelib.geometry.vectors import add_shifts, turned
from corelib.kernels import Kernels, Stack
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.registration.device_copies import DeviceCopies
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
    """Stacks on a device and on `grid`, whose voxels are twice `unit_mm`, the size of those that were last matched.

    Each of `vectors` is a guess at a part of the error, in that unit. `overall` holds numbers for the whole pair.
    """

    grid: Grid
    unit_mm: float
    vectors: dict[str, Stack]
    local: dict[str, Stack]
    overall: dict[str, float]
    adrift_mm: Stack


def signs_of(
    copies: DeviceCopies,
    images: Sequence[PreparedImage],
    field: DisplacementField,
    reverse: DisplacementField,
    parameters: FeatureParameters,
    *,
    across_contrasts: bool,
) -> Signs:
    (fixed, moving), start, kernels = images, affine_in_3d(field.initial_matrix), copies.kernels
    finest, xp = finest_level(fixed.grid, moving.grid, start, parameters)[0], kernels.xp
    axes = long_axes(finest)
    unit_mm = float(finest.spacing_mm[axes].prod() ** (1 / axes.sum()))
    grid = coarsened(finest, 2 * unit_mm, tolerance=1.0)
    to_axes = np.linalg.inv(start[:3, :3] @ grid.direction)

    def blurred(stack: Stack, units: float) -> Stack:
        return filtered(kernels, stack, blurring_bands(grid, grid, units * unit_mm))

    shifts = filtered(kernels, copies.components(field), blurring_bands(fixed.grid, grid, 0))
    add_shifts(kernels, deformation := shifts.copy(), start, grid, -1)
    deformation = turned(kernels, to_axes, deformation)
    layer, pair = (
        Layer(kernels, deformation, grid),
        fixed_and_warped(kernels, images, copies.components(field), start, finest),
    )
    fine = residuals(kernels, pair, finest, unit_mm, layer, across_contrasts=across_contrasts)
    pair, shared = shrunk(kernels, pair, finest, grid)
    coarse = residuals(kernels, pair, grid, 2 * unit_mm, layer, across_contrasts=across_contrasts)
    misses = shifts + pulled_back(kernels, copies.components(reverse), moving.grid, shifts, grid)
    vectors = {
        "inconsistency": turned(kernels, to_axes, misses),
        **fine.vectors,
        **{f"coarse {name}": own for name, own in coarse.vectors.items()},
        **_bands(deformation, blurred),
    }
    strains = _strains(kernels, blurred(deformation, _NEAR), grid)
    for stack in (*vectors.values(), deformation):
        stack *= 1 / unit_mm

    likeness = likeness_to_neighbours(kernels, kernels.in_common(pair[:1], pair[:1])[0][:1], grid)
    is_anchor = (fine.r_squared > _ANCHOR_R_SQUARED) & (shared > 0.5) & (likeness < _ANCHOR_LIKENESS)
    adrift_mm = kernels.upload(distance_mm(kernels.download(is_anchor), grid))
    lengths = {
        name: kernels.lengths(own) + _LEAST_LENGTH for name, own in (vectors | {"deformation": deformation}).items()
    }
    logarithms = strains | fine.logarithms | {f"coarse {name}": own for name, own in coarse.logarithms.items()}
    local = {
        **{f"{name} near": xp.log(blurred(lengths[name], _NEAR)) for name in _SPREAD},
        **{f"{name} far": xp.log(blurred(lengths[name], _FAR)) for name in _SPREAD},
        **logarithms,
        **{f"{name} far": blurred(own, _FAR) for name, own in logarithms.items()},
        "shared": shared,
        "shared near": blurred(shared, 3),
        "shared far": blurred(shared, 10),
        "likeness": xp.log(xp.clip(1.01 - likeness, 0.01, 1.5)),
        "adrift": xp.log(1 + adrift_mm / (4 * unit_mm)),
        "face": _nearness_to_faces(kernels, grid, 4 * unit_mm),
    }
    weights = fine.r_squared * shared + 1e-6
    weights /= weights.sum()
    overall = {
        **{name: xp.vdot(weights, xp.log(own)).item() for name, own in lengths.items()},
        **{name: xp.vdot(weights, own).item() for name, own in logarithms.items()},
        "cross-contrast": float(across_contrasts),
        "one slice": float(not axes.all()),
        "anisotropy": float(np.log(finest.spacing_mm[axes].max() / unit_mm)),
    }
    return Signs(grid, unit_mm, vectors, local, overall, adrift_mm)


def _bands(deformation: Stack, blurred: Callable[[Stack, float], Stack]) -> dict[str, Stack]:
    """The field's own detail, from fine to coarse. Some of it is noise, and some is motion that was smoothed."""
    near, middle = blurred(deformation, 2), blurred(deformation, 4.4)
    ripple, wave = deformation - near, near - middle
    smooth = {"smooth ripple": blurred(ripple, 2), "smooth wave": blurred(wave, 4.4)}
    return {"ripple": ripple, "wave": wave, **smooth, "swell": middle - blurred(middle, 6.6)}


def _strains(kernels: Kernels, deformation: Stack, grid: Grid) -> dict[str, Stack]:
    """As logarithms. Stretched tissue no longer looks as it did."""
    xp, squared = kernels.xp, kernels.zeros(1, *grid.shape) + _LEAST_STRAIN**2
    for axis in np.flatnonzero(long_axes(grid)).tolist():
        slope = kernels.lengths(filtered(kernels, deformation, slope_bands(grid, axis, one_sided=True)))
        squared += slope * slope
    swelling = abs(jacobian_on(kernels, deformation, grid) - 1)
    return {"strain": xp.log(squared) / 2, "swelling": xp.log(swelling + 2 * _LEAST_STRAIN)}


def _nearness_to_faces(kernels: Kernels, grid: Grid, reach_mm: float) -> Stack:
    """It falls exponentially with the depth below the nearest."""
    nearness = kernels.zeros(1, *grid.shape)
    for index, step_mm in zip(np.indices(grid.shape, sparse=True), grid.spacing_mm[::-1], strict=True):
        if index.size > 1:
            depths_mm = step_mm * np.minimum(index, index.max() - index)
            kernels.xp.maximum(nearness, kernels.upload(np.exp(-depths_mm / reach_mm)), out=nearness)
    return nearness
