"""Distinct points, such as the forks of vessels, and their partners in another scan."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import blurring_bands, filtered, long_axes
from corelib.kernels import cpu_kernels

Image = NDArray[np.float32]

_CELLS = 400
# Lengths are multiples of the images' scale.
_DENOISING_SIGMA = 0.7
_CORNER_SIGMA = 1.5
_PATCH_SIGMA = 3.0
_SEARCH_RADIUS = 3.0
_LEAST_CORRELATION = 0.6


@dataclass(frozen=True)
class Matches:
    """What lies at `points_mm` in the fixed image lies at `partners_mm` in the other."""

    points_mm: Doubles
    partners_mm: Doubles


def match_keypoints(fixed: Image, other: Image, inside: NDArray[np.bool_], grid: Grid, scale_mm: float) -> Matches:
    """Both images lie on one 3D grid and are aligned to within a few voxels. NaN is unknown.

    Only voxels `inside` are compared, so that ribs do not hold back a lung that slides along them.
    """
    kernels, blur = cpu_kernels(), blurring_bands(grid, grid, _DENOISING_SIGMA * scale_mm)
    fixed, other = (filtered(kernels, kernels.upload(image[None]), blur)[0] for image in (fixed, other))
    inside = inside & np.isfinite(fixed) & np.isfinite(other)
    fixed, other = np.nan_to_num(fixed), np.nan_to_num(other)
    indices = _corners(fixed, inside, grid, scale_mm)
    if not len(indices):
        return Matches(np.empty((0, 3)), np.empty((0, 3)))
    offsets, correlation = _peaks(_correlations(fixed, other, inside, indices, grid, scale_mm))
    good = correlation >= _LEAST_CORRELATION
    return Matches(grid.to_world(indices[good, ::-1]), grid.to_world((indices + offsets)[good, ::-1]))


def _corners(image: Image, inside: NDArray[np.bool_], grid: Grid, scale_mm: float) -> NDArray[np.intp]:
    """In each cell of a lattice, the voxel that Förstner's measure says can be placed best. Rows are z, y, x."""
    kernels, axes = cpu_kernels(), long_axes(grid)
    blur = blurring_bands(grid, grid, _CORNER_SIGMA * scale_mm)
    stack = np.where(inside, image, np.float32(np.nan))[None]
    xx, yy, zz, xy, xz, yz = kernels.motion_tensor(stack, stack, grid.spacing_mm, blur, 1.0, 1.0)[:6, inside]
    # The missing axis of a slice is known exactly.
    xx, yy, zz = (values if long else values + 1e3 for values, long in zip((xx, yy, zz), axes, strict=True))
    minors = yy * zz - yz**2, xx * zz - xz**2, xx * yy - xy**2
    determinant = xx * minors[0] - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    precision = np.zeros(grid.shape, np.float32)
    precision[inside] = determinant / np.maximum(sum(minors), np.finfo(np.float32).tiny)

    peaks = (precision > 0) & (precision == scipy.ndimage.maximum_filter(precision, 3))
    indices = np.argwhere(peaks)[np.argsort(-precision[peaks], kind="stable")]
    cell_mm = (inside.sum() * grid.spacing_mm[axes].prod() / _CELLS) ** (1 / axes.sum())
    cells = (indices * np.minimum(grid.spacing_mm[::-1] / max(cell_mm, 4 * scale_mm), 1)).astype(int)
    return indices[np.unique(cells, axis=0, return_index=True)[1]]


def _correlations(
    fixed: Image, other: Image, inside: NDArray[np.bool_], indices: NDArray[np.intp], grid: Grid, scale_mm: float
) -> Image:
    """For each point, the correlation of its weighted patch with the other image at every shift nearby."""
    per_scale = (long_axes(grid) * scale_mm / grid.spacing_mm)[::-1]
    radius, search = (np.ceil(length * per_scale).astype(int) for length in (1.7 * _PATCH_SIGMA, _SEARCH_RADIUS))

    def patches(image: NDArray[np.generic], reach: NDArray[np.intp], beyond: str) -> Image:
        padded = np.pad(image, np.transpose([reach, reach]), beyond)  # type: ignore[call-overload]
        return np.lib.stride_tricks.sliding_window_view(padded, tuple(2 * reach + 1))[tuple(indices.T)]

    def sums(regions: Image, weights: Image) -> Image:
        """scipy.signal does the same, but takes longer to import than a pair takes to register."""
        axes = (1 + np.flatnonzero(radius)).tolist()
        sides = [scipy.fft.next_fast_len(regions.shape[axis] + weights.shape[axis] - 1, True) for axis in axes]
        with scipy.fft.set_workers(-1):
            first, second = (scipy.fft.rfftn(own, sides, axes) for own in (regions, weights[:, ::-1, ::-1, ::-1]))
            return scipy.fft.irfftn(first * second, sides, axes)[:, *map(slice, 2 * radius, regions.shape[1:])].copy()

    def total(values: Image) -> Image:
        return values.sum(axis=(1, 2, 3), keepdims=True)

    offsets_mm = (np.moveaxis(np.indices(2 * radius + 1), 0, -1) - radius) * grid.spacing_mm[::-1]
    bell = np.exp(-0.5 * (offsets_mm**2).sum(axis=-1) / (_PATCH_SIGMA * scale_mm) ** 2).astype(np.float32)
    weights = bell * patches(inside, radius, "constant")
    weights /= total(weights)
    patch, regions = patches(fixed, radius, "edge"), patches(other, radius + search, "edge")
    patch -= total(weights * patch)
    regions -= regions.mean(axis=(1, 2, 3), keepdims=True)
    variances = total(weights * patch**2) * (sums(regions**2, weights) - sums(regions, weights) ** 2)
    return (sums(regions, weights * patch) / np.sqrt(np.maximum(variances, 1e-14))).astype(np.float32)


def _peaks(maps: Image) -> tuple[Doubles, Doubles]:
    """Each map's maximum from its centre, by a quadratic fit, and its height: 0 on a rim, a ridge or a saddle."""
    sides = np.array(maps.shape[1:])
    peaks = np.transpose(np.unravel_index(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[1:]))

    def at(step: NDArray[np.integer] | int) -> Doubles:
        return maps[(np.arange(len(maps)), *(peaks + step).clip(0, sides - 1).T)].astype(float)

    steps = np.eye(3, dtype=int)
    slope = np.transpose([(at(a) - at(-a)) / 2 for a in steps])
    curvature = np.transpose([[(at(a + b) + at(-a - b) - at(a - b) - at(b - a)) / 4 for a in steps] for b in steps])
    for axis, step in enumerate(steps):
        curvature[:, axis, axis] = at(step) + at(-step) - 2 * at(0) if sides[axis] > 1 else -1
    offsets = -(np.linalg.pinv(curvature) @ slope[..., None])[..., 0]
    within = ((peaks > 0) & (peaks < sides - 1) | (sides == 1)).all(axis=1)
    clear = within & (np.linalg.eigvalsh(curvature).max(axis=1) < 0) & (abs(offsets).max(axis=1) < 1)
    return peaks - sides // 2 + offsets, np.where(clear, at(0), 0)
