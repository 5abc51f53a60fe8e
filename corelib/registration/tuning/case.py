"""What is tuned: a whole pair or one of its lungs, and the points that trials are scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from corelib.anatomy.lungs import find_lungs, split_lungs
from corelib.errors import ChronoRegError
from corelib.flow import AlignedPair
from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import box_round
from corelib.geometry.volume import occupied_corners_mm
from corelib.preprocessing.intensities import mask_on, prepared
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress, portion
from corelib.quality.landmark_error import LandmarkPairs
from corelib.registration.methods.flow import FlowMethod, PreparedPair
from corelib.registration.pair import ImagePair

_LUNG_MARGIN_MM = 15.0
# Landmarks are often set on vessels and on the pleura, which a mask may leave out.
_LANDMARK_REACH_MM = 6.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """`fixed` is cropped for one lung. `region`, on its 3D grid, is where folding counts.

    With `strict`, no voxel of the region may fold, and keypoints lie only there.
    `normalised` is the pair as the feature method takes it.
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
        image = prepared(given.fixed, given.fixed_mask, "fixed", raw=False, kernels=kernels)
        other = prepared(given.moving, given.moving_mask, "moving", raw=False, kernels=kernels)
        normalised = AlignedPair(image, other, pair.images.start)
    progress(0.5, "Finding the lungs")
    image = image.downloaded(kernels)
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
