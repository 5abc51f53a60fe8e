"""Targets for tuning without landmarks, set as a person would: a distinct spot, a rough registration, a close look."""

from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.anatomy.body import find_body
from corelib.anatomy.keypoints import Image, match_keypoints
from corelib.errors import ChronoRegError
from corelib.flow import SolverContext
from corelib.flow.feature_flow import feature_flow, finest_level
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import adopt_field
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes, regridded
from corelib.geometry.volume import adopt_volume
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress, portion
from corelib.registration.tuning.case import Case, Targets
from corelib.registration.tuning.choosing import Caution
from corelib.settings.flow import FeatureParameters

# Keypoints lean a little towards the guess, and the default is the safest setting to lean towards.
_GUESS = FeatureParameters()
# In multiples of the finest scale. Keypoints would inherit the guess's fine detail, and favour settings like it.
_GUESS_SIGMA = 2.0
# Tissue is hardly strained by more. Where the guess is, it has smeared a sliding surface or has lost its way.
_MOST_SHEAR, _MOST_LUNG_SHEAR = 0.2, 0.4
# Of a voxel's longest side. A supple setting gains about this much by fitting the noise that misplaced the keypoints.
_LEAST_GAIN = 0.03
_FEWEST_KEYPOINTS = 20


def keypoint_targets(case: Case, progress: Progress) -> Targets:
    """In the user's mask or the separate lung, or else all over the body."""
    kernels, pair, host = case.method.kernels, case.normalised, cpu_kernels()
    grid, scale_mm = finest_level(pair.fixed.grid, pair.moving.grid, pair.start, _GUESS)
    flow = feature_flow(kernels, pair, _GUESS, SolverContext(rough=True), portion(progress, 0, 0.5))
    progress(0.5, "Matching keypoints")
    components = kernels.download(flow.displacements(kernels, grid))
    fixed, coarse = pair.fixed.on(kernels, grid), pair.moving.on(kernels, coarsened(pair.moving.grid, scale_mm))
    image, moving = _known(kernels, fixed), adopt_volume(_known(kernels, coarse), coarse.grid)
    blur = blurring_bands(grid, grid, _GUESS_SIGMA * scale_mm)

    def matched(share: Image, within: NDArray[np.bool_] | bool, most_shear: float) -> tuple[Doubles, Doubles]:
        # Weighted, so that the chest wall's motion and the lungs' are not blurred into each other.
        weights = share + np.float32(1e-3)
        smooth = filtered(host, components * weights, blur) / filtered(host, weights, blur)
        guess = adopt_field(smooth, grid, pair.start)
        warped = guess.warp(moving, outside=np.nan, labels=False).array
        inside = within & (share[0] >= 0.5) & (_shear(smooth, grid) <= most_shear)
        matches = match_keypoints(image, warped, inside, grid, scale_mm)
        return matches.points_mm, guess.to_moving(matches.partners_mm)

    rest, found = np.ones((1, *grid.shape), np.float32), []
    if case.region:
        region = regridded(host, host.upload(case.region.array[None]), case.region.grid, grid)
        found.append(matched(region, True, _MOST_LUNG_SHEAR))
        rest = (rest - region).clip(min=0)
    if not (case.region and case.strict):
        found.append(matched(rest, find_body(image, grid), _MOST_SHEAR))
    targets = Targets(*(np.vstack(points).round(4) for points in zip(*found, strict=True)))
    if len(targets.fixed_mm) < _FEWEST_KEYPOINTS:
        raise ChronoRegError(
            f"Only {len(targets.fixed_mm)} keypoints could be matched, and tuning needs {_FEWEST_KEYPOINTS}.",
            "Check that the images show the same anatomy, or give landmarks.",
        )
    return targets


def keypoint_caution(case: Case, targets: Targets) -> Caution:
    """The lungs and the rest of the body are judged apart, each if it has enough keypoints."""
    grid, groups = case.pair.images.fixed.grid, []
    if case.region:
        indices = case.region.grid.to_index(targets.fixed_mm).T[::-1]
        inside = scipy.ndimage.map_coordinates(case.region.array > 0, indices, order=0, mode="nearest")
        groups = [group for group in (inside, ~inside) if group.sum() >= _FEWEST_KEYPOINTS]
    return Caution(_LEAST_GAIN * float(grid.spacing_mm[long_axes(grid)].max()), groups)


def _shear(components: Image, grid: Grid) -> Image:
    """The norm of the displacement's gradient, less its median: a turn that the start has missed is no sliding."""
    squares = np.zeros(grid.shape, np.float32)
    for axis in np.flatnonzero(long_axes(grid)):
        for component in components:
            slope = np.gradient(component, float(grid.spacing_mm[axis]), axis=2 - axis)
            squares += (slope - np.median(slope[::2, ::2, ::2])) ** 2
    return np.sqrt(squares)


def _known(kernels: Kernels, scan: PreparedImage) -> Image:
    known = None if scan.known is None else kernels.download(scan.known)
    return replace(scan, intensities=kernels.download(scan.intensities), known=known).known_intensities()[0]
