"""What a field does to its images: the Jacobian, the match and the landmark errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles, affine_in_3d
from corelib.geometry.field import adopt_field, displaced
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.geometry.sampling import values_at_points
from corelib.geometry.volume import adopt_volume, resampled
from corelib.kernels import cpu_kernels
from corelib.preprocessing.intensities import mask_on
from corelib.quality.deformation import jacobian_summary
from corelib.quality.landmark_error import LandmarkErrors, landmark_errors
from corelib.quality.similarity import LEAST_CROSS_CONTRAST_MATCH, correlation, cross_contrast_match, detail
from corelib.quality.sliding import sliding_folds
from corelib.registration.device_copies import DeviceCopies
from corelib.registration.pair import ImagePair
from corelib.results.measures import JacobianSummary, Match
from corelib.settings.flow import CROSS_CONTRAST

TISSUE = 0.05
"""Of the window: brighter than air, and darker than lung."""
_PREVIEW_SIDE = 128
# Scans of one patient that are rightly registered score from 0.85 up; of two patients, about 0.7.
_POOR_DETAIL = 0.75
_POOR_DETAIL_BETWEEN_PATIENTS = 0.4
_LITTLE_OVERLAP = 0.5


@dataclass(frozen=True)
class Previews:
    """Small copies on one 3D grid, scaled to [0, 1], with NaN for no data.

    `aligned` and `after` are the moving image after the start, and after the flow. `moving` is on a grid of its own.
    """

    grid: Grid
    fixed: np.typing.NDArray[np.float32]
    aligned: np.typing.NDArray[np.float32]
    after: np.typing.NDArray[np.float32]
    inside: np.typing.NDArray[np.bool_]
    moving: Volume


@dataclass(frozen=True)
class Measurements:
    jacobian: Volume
    sliding_folds: np.typing.NDArray[np.bool_]
    previews: Previews
    errors: LandmarkErrors | None
    folding: JacobianSummary
    folding_in_mask: JacobianSummary | None
    match: Match
    least_match: float

    @property
    def concerns(self) -> list[str]:
        return list(_concerns(self))


def sample(
    field: DisplacementField, pair: ImagePair, copies: DeviceCopies, *, is_linear: bool
) -> tuple[Previews, Volume]:
    """The previews and the Jacobian. A linear result is its own start, so it is held against the stored positions."""
    start, kernels = np.eye(4) if is_linear else affine_in_3d(field.initial_matrix), copies.kernels
    jacobian = kernels.jacobian(copies.components(field), affine_in_3d(field.grid.world_to_index)[:3, :3])
    return _previews(field, start, pair, copies), adopt_volume(kernels.download(jacobian), field.grid)


def measure(
    field: DisplacementField,
    pair: ImagePair,
    *,
    one_patient: bool = True,
    data_term: str | None = None,
    sampled: tuple[Previews, Volume] | None = None,
) -> Measurements:
    """`sampled` is what `sample` gave, if it has been called. The rest needs no device."""
    across_contrasts = data_term == CROSS_CONTRAST
    previews, jacobian = sampled or sample(field, pair, DeviceCopies(cpu_kernels()), is_linear=False)
    match, in_mask, sliding = _match(previews, across_contrasts), None, sliding_folds(field, jacobian)
    if pair.fixed_mask:
        in_mask = jacobian_summary(jacobian, sliding, mask_on(pair.fixed.grid, pair.fixed_mask, "fixed") > 0)
    if pair.fixed_mask or pair.moving_mask:
        match["mask_overlap"] = _mask_overlap(field, previews, pair.moving, pair.moving_mask)
    errors = landmark_errors(field, pair.landmarks) if pair.landmarks else None
    least_match = _POOR_DETAIL if one_patient else _POOR_DETAIL_BETWEEN_PATIENTS
    least_match = LEAST_CROSS_CONTRAST_MATCH if across_contrasts else least_match
    folding = jacobian_summary(jacobian, sliding)
    return Measurements(jacobian, sliding, previews, errors, folding, in_mask, match, least_match)


def _mask_overlap(field: DisplacementField, previews: Previews, moving: Volume, mask: Volume | None) -> float:
    """As a part of the smaller region. Without a mask, that is the whole image. Nothing else was matched."""
    grid, source = previews.grid, grid_in_3d(moving.grid)
    inside = np.ones(source.shape, np.float32) if mask is None else mask_on(moving.grid, mask, "moving")
    points = grid.to_world(np.argwhere(previews.inside)[:, ::-1])
    shared = values_at_points(inside[None], source, displaced(field, points), outside=0.0).sum()
    moving_size = (
        inside.sum(dtype=float)
        * np.prod(source.spacing_mm[long_axes(source)])
        / np.prod(grid.spacing_mm[long_axes(grid)])
    )
    return min(float(shared / min(len(points), moving_size)), 1.0) if len(points) else 1.0


def _previews(field: DisplacementField, start: Doubles, pair: ImagePair, copies: DeviceCopies) -> Previews:
    kernels, full = copies.kernels, grid_in_3d(pair.fixed.grid)
    spacing_mm = full.extent_mm[long_axes(full)].max() / _PREVIEW_SIDE

    def shrunk(volume: Volume, mask: Volume | None, role: str) -> tuple[Volume, np.typing.NDArray[np.bool_]]:
        scan = copies.image(volume, mask, role)
        scan = scan.on(kernels, coarsened(scan.grid, spacing_mm)).downloaded(kernels)
        inside = np.ones(scan.grid.shape, bool) if scan.region is None else scan.region[0] > 0.5
        return adopt_volume(scan.known_intensities(), scan.grid), inside

    target, inside = shrunk(pair.fixed, pair.fixed_mask, "fixed")
    source = shrunk(pair.moving, pair.moving_mask, "moving")[0]
    grid = target.grid
    aligned = resampled(source, grid, start, outside=np.nan).array
    shifts = kernels.download(filtered(kernels, copies.components(field), blurring_bands(full, grid, 0)))
    after = adopt_field(shifts, grid, start).warp(source, outside=np.nan, labels=False).array
    return Previews(grid, target.array, aligned, after, inside, source)


def _match(previews: Previews, across_contrasts: bool) -> Match:
    images = (np.where(previews.inside, image, np.nan) for image in (previews.fixed, previews.aligned, previews.after))
    fixed, aligned, after = images if across_contrasts else map(detail, images)
    score = partial(cross_contrast_match, grid=previews.grid) if across_contrasts else correlation
    wanted = np.isfinite(fixed)
    return {
        "after_init": score(fixed, aligned),
        "after": score(fixed, after),
        "overlap": float((wanted & np.isfinite(previews.after)).sum() / max(wanted.sum(), 1)),
    }


def _concerns(measured: Measurements) -> Iterator[str]:
    if folded := measured.folding["folded_voxels"]:
        within = f", {in_mask['folded_voxels']:,} in the mask" if (in_mask := measured.folding_in_mask) else ""
        yield f"The field folds in {folded:,} voxels{within}. It is not physical there; raise the smoothness."
    if (match := measured.match)["after"] < measured.least_match:
        yield (
            f"The images match poorly after registration (a match of {match['after']:.2f}). The field may "
            "be wrong: check the overlays, and that both images show the same anatomy."
        )
    if match["overlap"] < _LITTLE_OVERLAP:
        yield f"Only {match['overlap']:.0%} of the fixed image lies in the moving one. Elsewhere the field is a guess."
    if measured.errors and (outside := len(measured.errors.pairs.outside)):
        total = len(measured.errors.pairs.labels) + outside
        yield f"{outside} of {total} landmark pairs lie outside an image, and are left out of the error."
