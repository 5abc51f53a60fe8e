"""The pairs of points that trials are scored on."""

from dataclasses import dataclass, replace

import numpy as np

from corelib.anatomy.keypoints import match_keypoints
from corelib.errors import ChronoRegError
from corelib.flow import SolverContext, optical_flow
from corelib.flow.feature_flow import finest_level
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import adopt_field
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, regridded
from corelib.geometry.volume import adopt_volume
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.progress import Progress, portion
from corelib.quality.landmark_error import LandmarkPairs
from corelib.registration.tuning.case import Case
from corelib.settings.flow import FeatureParameters

# Follows large motion and real change more closely than the default does. Keypoints lean a little towards it.
_GUESS = FeatureParameters(contrast_weight=2.2, noise_floor=0.02, descriptor_reach=6.5, pyramid_factor=1.5)
# In multiples of the finest scale. Keypoints would inherit the guess's fine detail, and favour settings like it.
_GUESS_SIGMA = 2.0
_FEWEST_KEYPOINTS = 20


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
    kernels, pair, host = case.pair.kernels, case.normalised, cpu_kernels()
    grid, scale_mm = finest_level(pair.fixed.grid, pair.moving.grid, pair.start, _GUESS)
    flow = optical_flow(kernels, pair, _GUESS, SolverContext(rough=True), portion(progress, 0, 0.5))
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
