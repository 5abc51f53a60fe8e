"""Whether a given matrix or field can be a start for two images."""

import logging

import numpy as np
from numpy.typing import ArrayLike

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles, apply_affine, finite_array
from corelib.geometry.composing import continued_on
from corelib.geometry.grid import Grid
from corelib.quality.sliding import sliding_folds

_SAMPLES, _BINS = 30_000, 16
_LEAST_OVERLAP, _LEAST_COVERED = 0.05, 0.9
_MOST_SCALE, _USUAL_SCALE = 10.0, 1.5
_MOST_FOLDED, _USUAL_FOLDED = 0.5, 0.01
# Another placement must share this many times the information, and some in any case, to cast doubt on the start.
_CLEARLY_BETTER, _LEAST_INFORMATION = 1.5, 0.1

_log = logging.getLogger(__name__)


def checked_start(start: ArrayLike | DisplacementField, fixed: Volume, moving: Volume) -> Doubles | DisplacementField:
    """The matrix from fixed to moving points, or the field on the fixed grid. What is merely odd gets a warning."""
    grid = fixed.grid
    points = grid.to_world(np.random.default_rng(0).integers(0, grid.shape[::-1], (_SAMPLES, grid.ndim)))
    checked: Doubles | DisplacementField
    if isinstance(start, DisplacementField):
        checked = _checked_field(start, grid, points)
        mapped, back = checked.to_moving(points), checked.to_fixed(points)
    else:
        checked = _checked_matrix(start, grid.ndim)
        mapped, back = apply_affine(checked, points), apply_affine(np.linalg.inv(checked), points)
    overlap, information = _agreement(fixed, moving, points, mapped)
    if overlap < _LEAST_OVERLAP:
        raise ChronoRegError(
            f"The start leaves the images without overlap ({overlap:.0%} shared).",
            "Check that it was made for these images, and leads from fixed to moving points in LPS millimetres.",
        )
    rivals = {
        "with the start's inverse. It must lead from fixed to moving points; it may be the wrong way round": back,
        "as they are stored. The start may have been made for other images": points,
    }
    agreements = {doubt: _agreement(fixed, moving, points, places) for doubt, places in rivals.items()}
    doubts = [(theirs, doubt) for doubt, (shared, theirs) in agreements.items() if shared > overlap / 2]
    if doubts and max(doubts)[0] > max(_CLEARLY_BETTER * information, _LEAST_INFORMATION):
        _log.warning("The images match much better %s.", max(doubts)[1])
    return checked


def _checked_matrix(values: ArrayLike, ndim: int) -> Doubles:
    matrix = finite_array(f"The start's matrix for {ndim}D images", values, (ndim + 1, ndim + 1))
    if not np.allclose(matrix[-1], np.eye(ndim + 1)[-1], atol=1e-6):
        raise ChronoRegError(
            f"The last row of the start's matrix must be zeros and a one, not {matrix[-1].tolist()}.",
            "If the shift is in that row, transpose the matrix.",
        )
    scales = np.linalg.svd(matrix[:-1, :-1], compute_uv=False)
    scaling = f"scales lengths by {scales.min():.3g} to {scales.max():.3g}"
    if not 1 / _MOST_SCALE < scales.min() <= scales.max() < _MOST_SCALE:
        raise ChronoRegError(f"The start's matrix is singular or nearly so: it {scaling}.", "Check it, and its units.")
    if np.linalg.det(matrix) < 0:
        raise ChronoRegError("The start's matrix mirrors the patient.", "Check the signs of its axes, which are LPS.")
    if not 1 / _USUAL_SCALE < scales.min() <= scales.max() < _USUAL_SCALE:
        _log.warning("The start's matrix %s. Check that it was made for these images.", scaling)
    return matrix


def _checked_field(field: DisplacementField, fixed: Grid, points_mm: Doubles) -> DisplacementField:
    if field.grid.ndim != fixed.ndim:
        raise ChronoRegError(f"The start is a {field.grid.ndim}D field, but the images are {fixed.ndim}D.")
    _checked_matrix(field.initial_matrix, fixed.ndim)
    if not (covered := field.grid.contains(points_mm).mean()):
        raise ChronoRegError(
            "The start's field lies outside the fixed image.", "Give one that was made for this image."
        )
    jacobian = field.jacobian()
    if (folded := (jacobian.array <= 0).mean()) > _MOST_FOLDED:
        raise ChronoRegError("The start's field mirrors the patient.", "Check the signs of its axes, which are LPS.")
    if folded > _USUAL_FOLDED and (folded := folded - sliding_folds(field, jacobian).mean()) > _USUAL_FOLDED:
        _log.warning("The start's field is folded in %.0f %% of its voxels, and the result will be too.", 100 * folded)
    if covered < _LEAST_COVERED:
        _log.warning(
            "The start's field covers only %.0f %% of the fixed image, and may have been made for another. "
            "Elsewhere its faces are continued.",
            100 * covered,
        )
    return continued_on(field, fixed)


def _agreement(fixed: Volume, moving: Volume, points_mm: Doubles, mapped_mm: Doubles) -> tuple[float, float]:
    """The part of the smaller image that both hold, and their mutual information there, which suits any contrast."""
    inside = moving.grid.contains(mapped_mm)
    fixed_size, moving_size = (volume.grid.extent_mm.prod() for volume in (fixed, moving))
    overlap = min(float(inside.mean() * max(fixed_size / moving_size, 1)), 1.0)
    values = np.array([nearest_values(fixed, points_mm[inside]), nearest_values(moving, mapped_mm[inside])])
    values = values[:, np.isfinite(values).all(axis=0)]
    if values.shape[1] < _BINS**2:
        return overlap, 0.0
    first, second = (np.quantile(row, np.arange(1, _BINS) / _BINS).searchsorted(row) for row in values)
    joint = np.bincount(first * _BINS + second, minlength=_BINS**2).reshape(_BINS, _BINS) / len(first)
    seen = joint > 0
    information = joint[seen] @ np.log(joint[seen] / np.outer(joint.sum(axis=1), joint.sum(axis=0))[seen])
    # Few samples share some information by chance.
    return overlap, float(information - (_BINS - 1) ** 2 / (2 * len(first)))


def nearest_values(volume: Volume, points_mm: Doubles) -> Doubles:
    """Without a copy of the image. Of a 3D point, a 2D image takes x and y."""
    grid = volume.grid
    indices = grid.to_index(points_mm[..., : grid.ndim]).round().astype(int).clip(0, np.array(grid.shape[::-1]) - 1)
    return volume.array[*np.moveaxis(indices, -1, 0)[::-1]].astype(float)
