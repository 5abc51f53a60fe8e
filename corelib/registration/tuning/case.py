"""What is tuned: a whole pair or one of its lungs, and the points that trials are scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from corelib.anatomy.keypoints import match_keypoints
from corelib.anatomy.lungs import find_lungs, split_lungs
from corelib.errors import ChronoRegError
from corelib.flow import AlignedPair, SolverContext
from corelib.flow.feature_flow import feature_flow, finest_level
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import adopt_field
from corelib.geometry.grid import box_round
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, regridded
from corelib.geometry.volume import adopt_volume, occupied_corners_mm
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.intensities import mask_on, prepared
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress, portion
from corelib.quality.landmark_error import LandmarkPairs
from corelib.registration.methods.flow import FlowMethod, PreparedPair
from corelib.registration.pair import ImagePair
from corelib.settings.flow import FeatureParameters

_LUNG_MARGIN_MM = 15.0
# Landmarks are often set on vessels and on the pleura, which a mask may leave out.
_LANDMARK_REACH_MM = 6.0
# Follows large motion and real change more closely than the default does. Keypoints lean a little towards it.
_GUESS = FeatureParameters(contrast_weight=2.2, noise_floor=0.02, descriptor_reach=6.5, pyramid_factor=1.5)
# In multiples of the finest scale. Keypoints would inherit the guess's fine detail, and favour settings like it.
_GUESS_SIGMA = 2.0
_FEWEST_KEYPOINTS = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """`fixed` is cropped for one lung. `region`, on its 3D grid, is where folding counts and keypoints are sought.

    With `strict`, no voxel of the region may fold. `normalised` is the pair as the feature method takes it.
    """

    method: FlowMethod
    fixed: Volume
    moving: Volume
    pair: PreparedPair
    normalised: AlignedPair
    region: Volume | None
    strict: bool
    landmarks: LandmarkPairs | None


def whole_case(method: FlowMethod, given: ImagePair, progress: Progress) -> Case:
    pair, (image, _) = method.prepare(given, portion(progress, 0, 0.5))
    normalised, kernels = pair.images, method.kernels
    if method.takes_raw_intensities:
        image = prepared(given.fixed, given.fixed_mask, "fixed", raw=False)
        other = prepared(given.moving, given.moving_mask, "moving", raw=False)
        normalised = AlignedPair(image.uploaded(kernels), other.uploaded(kernels), pair.images.start)
    progress(0.5, "Finding the lungs")
    region = find_lungs(image) if image.region is None else Volume(image.region[0] > 0, image.grid)
    return Case(method, given.fixed, given.moving, pair, normalised, region, bool(given.fixed_mask), given.landmarks)


def lung_masks(whole: Case, fixed_mask: Volume | None, sides: Sequence[str]) -> dict[str, Volume]:
    """On the fixed image's grid. The user's mask is split on its own grid, where it still has its labels."""
    if (lungs := fixed_mask or whole.region) is None:
        raise ChronoRegError("No lungs were found in the fixed image.", "Give a lung mask as the fixed mask.")
    try:
        masks = split_lungs(lungs)
    except ChronoRegError:
        if fixed_mask is None or len(sides) > 1:
            raise
        _log.warning("The mask does not hold two lungs, so all of it is taken as the %s lung.", sides[0])
        masks = {sides[0]: fixed_mask}
    grid = whole.fixed.grid
    return {side: Volume(mask_on(grid, mask, "fixed") > 0, grid) for side, mask in masks.items()}


def lung_case(whole: Case, masks: dict[str, Volume], side: str) -> Case:
    """The start stays that of the whole pair: one lung alone could be aligned with the other."""
    box, grid = box_round(whole.fixed.grid, occupied_corners_mm(masks[side]), _LUNG_MARGIN_MM)
    region, kernels = Volume(masks[side].array[box], grid), whole.method.kernels
    matched = kernels.upload(region.array[None])

    def cropped(pair: AlignedPair) -> AlignedPair:
        intensities, known, _ = (None if layer is None else layer[(..., *box)].copy() for layer in pair.fixed.layers)
        return replace(
            pair, fixed=PreparedImage(grid, intensities, known, matched, is_cone_beam=pair.fixed.is_cone_beam)
        )

    return replace(
        whole,
        fixed=Volume(whole.fixed.array[box], grid),
        pair=replace(whole.pair, images=cropped(whole.pair.images)),
        normalised=cropped(whole.normalised),
        region=region,
        strict=True,
        landmarks=whole.landmarks and landmarks_in(whole.landmarks, masks, side),
    )


def landmarks_in(landmarks: LandmarkPairs, masks: dict[str, Volume], side: str) -> LandmarkPairs | None:
    distances_mm = {name: _distances_mm(mask, landmarks.fixed_mm) for name, mask in masks.items()}
    nearest = np.array(list(masks))[np.argmin(list(distances_mm.values()), axis=0)]
    in_lung = (nearest == side) & (distances_mm[side] <= _LANDMARK_REACH_MM)
    labels = tuple(np.array(landmarks.labels, object)[in_lung])
    return (
        LandmarkPairs(labels, landmarks.fixed_mm[in_lung], landmarks.moving_mm[in_lung], ()) if in_lung.any() else None
    )


def _distances_mm(mask: Volume, points_mm: np.ndarray) -> np.ndarray:
    """To the mask's nearest voxel, or 0 within it."""
    inside, grid = mask.array > 0, mask.grid
    surface = grid.to_world(np.argwhere(inside & ~scipy.ndimage.binary_erosion(inside))[:, ::-1])
    within = scipy.ndimage.map_coordinates(inside, grid.to_index(points_mm).T[::-1], order=0, mode="nearest")
    return np.where(within, 0, scipy.spatial.KDTree(surface).query(points_mm)[0])


@dataclass(frozen=True)
class Targets:
    """Points of the fixed image, in 3D, and where they should go."""

    fixed_mm: Doubles
    moving_mm: Doubles

    def errors_mm(self, mapped_mm: Doubles) -> Doubles:
        """Rounded as a checkpoint stores them, so that a resumed search takes the same turns."""
        return np.linalg.norm(mapped_mm - self.moving_mm, axis=1).round(4)


def landmark_targets(landmarks: LandmarkPairs) -> Targets:
    ends = landmarks.fixed_mm, landmarks.moving_mm
    return Targets(*(np.pad(points, ((0, 0), (0, 3 - points.shape[1]))) for points in ends))


def keypoint_targets(case: Case, progress: Progress) -> Targets:
    """Landmarks as a person would set them: a distinct spot, a rough registration, and a close look round there."""
    kernels, pair, host = case.method.kernels, case.normalised, cpu_kernels()
    grid, scale_mm = finest_level(pair.fixed.grid, pair.moving.grid, pair.start, _GUESS)
    flow = feature_flow(kernels, pair, _GUESS, SolverContext(rough=True), portion(progress, 0, 0.5))
    progress(0.5, "Matching keypoints")
    inside = np.ones((1, *grid.shape), np.float32)
    if case.region:
        inside = regridded(host, host.upload(case.region.array[None]), case.region.grid, grid)

    # Weighted, so that the chest wall's motion is not blurred into the lungs'.
    blur, weights = blurring_bands(grid, grid, _GUESS_SIGMA * scale_mm), inside + np.float32(1e-3)
    components = kernels.download(flow.displacements(kernels, grid))
    guess = adopt_field(filtered(host, components * weights, blur) / filtered(host, weights, blur), grid, pair.start)
    moving = pair.moving.on(kernels, coarsened(pair.moving.grid, scale_mm))
    warped = guess.warp(adopt_volume(_known(kernels, moving), moving.grid), outside=np.nan, labels=False).array
    matches = match_keypoints(_known(kernels, pair.fixed.on(kernels, grid)), warped, inside[0] >= 0.5, grid, scale_mm)
    if len(matches.points_mm) < _FEWEST_KEYPOINTS:
        raise ChronoRegError(
            f"Only {len(matches.points_mm)} keypoints could be matched, and tuning needs {_FEWEST_KEYPOINTS}.",
            "Check that the images show the same anatomy, or give landmarks.",
        )
    return Targets(matches.points_mm.round(4), guess.to_moving(matches.partners_mm).round(4))


def _known(kernels: Kernels, scan: PreparedImage) -> np.typing.NDArray[np.float32]:
    known = None if scan.known is None else kernels.download(scan.known)
    return replace(scan, intensities=kernels.download(scan.intensities), known=known).known_intensities()[0]
