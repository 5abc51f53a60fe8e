"""What tells of a field's error without landmarks. No sign has a unit, so one calibration serves all sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corelib.flow.feature_flow import finest_level
from corelib.flow.layer import Layer
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import components_of
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes, regridded, resolution_along
from corelib.kernels import Kernels, Stack, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.registration.uncertainty.anchors import distance_mm, likeness_to_neighbours
from corelib.registration.uncertainty.residuals import residuals
from corelib.settings.flow import FeatureParameters

# In voxels of the signs' grid.
_NEAR, _FAR = 1.0, 4.0
_LEAST_LENGTH = 0.01
_ANCHOR_R_SQUARED, _ANCHOR_LIKENESS = 0.3, 0.9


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

    def blurred(stack: np.ndarray, voxels: float) -> np.ndarray:
        return filtered(host, stack, blurring_bands(grid, grid, 2 * voxels * unit_mm))

    def along_axes(vectors_mm: np.ndarray) -> np.ndarray:
        turn = np.linalg.inv(start[:3, :3] @ grid.direction).astype(np.float32)
        return np.tensordot(turn, vectors_mm, 1)

    shifts = filtered(host, components_of(field), blurring_bands(fixed.grid, grid, 0))
    deformation = along_axes(shifts - _shifts_of(start, grid))
    layer = Layer(kernels, kernels.upload(deformation), grid)
    pair = _fixed_and_warped(kernels, images, field, finest)
    fine = residuals(kernels, pair, finest, unit_mm, layer, across_contrasts=across_contrasts)
    pair, shared = _shrunk(kernels, pair, finest, grid)
    coarse = residuals(kernels, pair, grid, 2 * unit_mm, layer, across_contrasts=across_contrasts)

    near, middle = blurred(deformation, 1), blurred(deformation, 2.2)
    vectors = {
        "inconsistency": along_axes(shifts + _pulled_back(host, components_of(reverse), moving.grid, shifts, grid)),
        **dict(zip(("supple pull", "stiff pull"), fine.pulls, strict=True)),
        **dict(zip(("coarse supple pull", "coarse stiff pull"), coarse.pulls, strict=True)),
        "sag": fine.sag,
        "coarse sag": coarse.sag,
        "ripple": deformation - near,
        "wave": near - middle,
        "smooth ripple": blurred(deformation - near, 1),
        "smooth wave": blurred(near - middle, 2.2),
        "swell": middle - blurred(middle, 3.3),
    }
    for stack in vectors.values():
        stack /= unit_mm

    likeness = likeness_to_neighbours(np.nan_to_num(kernels.download(pair[:1])), grid)
    matched = np.maximum(fine.r_squared, coarse.r_squared) * shared
    adrift_mm = distance_mm((matched > _ANCHOR_R_SQUARED) & (likeness < _ANCHOR_LIKENESS), grid)
    weights = fine.r_squared * shared + 1e-6
    weights /= weights.sum()

    local: dict[str, np.ndarray] = {}
    overall = {}
    for name in (
        "inconsistency",
        "supple pull",
        "stiff pull",
        "coarse stiff pull",
        "sag",
        "coarse sag",
        "ripple",
        "swell",
        "move",
    ):
        stack = deformation / unit_mm if name == "move" else vectors[name]
        length = np.sqrt(np.einsum("i...,i...", stack, stack))[None] + _LEAST_LENGTH
        local |= {f"{name} near": np.log(blurred(length, _NEAR)), f"{name} far": np.log(blurred(length, _FAR))}
        overall[name] = float((weights * np.log(length)).sum())
    for name, values in {
        "mismatch": 1.003 - fine.r_squared,
        "coarse mismatch": 1.003 - coarse.r_squared,
        "texture": fine.texture,
        "coarse texture": coarse.texture,
        "looseness": fine.looseness,
        "coarse looseness": coarse.looseness,
    }.items():
        local[name] = np.log(values)
        local[f"{name} far"] = blurred(local[name], _FAR)
        overall[name] = float((weights * local[name]).sum())
    local |= {"unshared": 1 - shared, "unshared near": blurred(1 - shared, 1.5), "unshared far": blurred(1 - shared, 5)}
    local |= {"likeness": np.log(np.clip(1.01 - likeness, 0.01, 1.5)), "adrift": np.log1p(adrift_mm / (4 * unit_mm))}
    inner = np.zeros((1, *grid.shape), bool)
    inner[(0, *(slice(1, -1) if side > 2 else slice(None) for side in grid.shape))] = True
    local["face"] = np.exp(-distance_mm(~inner, grid) / (4 * unit_mm))
    overall |= {
        "cross-contrast": float(across_contrasts),
        "one slice": float(not axes.all()),
        "anisotropy": float(np.log(finest.spacing_mm[axes].max() / unit_mm)),
    }
    return Signs(grid, unit_mm, vectors, local, overall, adrift_mm)


def _shifts_of(matrix: Doubles, grid: Grid) -> np.ndarray:
    z, y, x = np.indices(grid.shape, np.float32, sparse=True)
    rows = ((matrix - np.eye(4)) @ grid.index_to_world)[:3].tolist()
    return np.array([(per_x * x + per_y * y + at_origin) + per_z * z for per_x, per_y, per_z, at_origin in rows])


def _pulled_back(
    kernels: Kernels, stack: Stack, source: Grid, shifts: Stack, grid: Grid, outside: float | None = None
) -> Stack:
    matrix = source.world_to_index @ grid.index_to_world
    return kernels.warp(
        stack, grid.shape, matrix, field=shifts, vector_to_image=source.world_to_index[:3, :3], outside=outside
    )


def _fixed_and_warped(kernels: Kernels, images: Sequence[PreparedImage], field: DisplacementField, grid: Grid) -> Stack:
    """NaN marks what is unknown, masked or beyond the moving image."""
    (fixed, moving), back = images, np.linalg.inv(affine_in_3d(field.initial_matrix))[:3, :3]

    def marked(image: PreparedImage, on: Grid) -> Stack:
        image = image.uploaded(kernels).on(kernels, on)
        values = image.intensities.copy()
        if (excluded := image.excluded(kernels, on)) is not None:
            kernels.xp.copyto(values, np.float32(np.nan), where=excluded)
        return values

    source = coarsened(moving.grid, resolution_along(grid, back @ moving.grid.direction))
    shifts = filtered(kernels, kernels.upload(components_of(field)), blurring_bands(fixed.grid, grid, 0))
    pair = kernels.empty(2, *grid.shape)
    pair[:1], pair[1:] = (
        marked(fixed, grid),
        _pulled_back(kernels, marked(moving, source), source, shifts, grid, np.nan),
    )
    return pair


def _shrunk(kernels: Kernels, pair: Stack, source: Grid, grid: Grid) -> tuple[Stack, np.ndarray]:
    """Also the part of each voxel that both images hold, on the host. This spoils `pair`."""
    xp, shared = kernels.xp, kernels.xp.isfinite(pair[:1] + pair[1:]).astype(np.float32)
    xp.copyto(pair, np.float32(0), where=shared < 0.5)
    shared = regridded(kernels, shared, source, grid)
    small = regridded(kernels, pair, source, grid) / xp.maximum(shared, 0.01)
    xp.copyto(small, np.float32(np.nan), where=shared < 0.5)
    return small, kernels.download(shared)
