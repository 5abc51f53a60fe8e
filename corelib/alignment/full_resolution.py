"""The last word on a rigid or affine transform: patches of the images as they were scanned."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from corelib.alignment.motions import distances_mm
from corelib.alignment.patches import Patches
from corelib.alignment.pyramid import Pyramid
from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, affine, finite_array
from corelib.geometry.grid import box_round, corners_mm
from corelib.geometry.regridding import long_axes
from corelib.preprocessing.prepared_image import PreparedImage

_PATCHES, _FEWEST_PATCHES, _SIDE = 3000, 300, 4
_COARSEST_VOXELS = 14
# A level that scores under this part of a coarser one shows mostly noise, to which the matrix would be fitted.
_LEAST_SHARED = 1 / 3
_STEPS, _TOLERANCE = 20, 0.005
# Fits are compared on a level with this many voxels a side. Rivals set out this far apart, and must lead by this part.
_JUDGING_VOXELS, _RIVAL_STEP_MM, _RIVAL_STEPS, _LEAD = 36, 12.0, 4, 0.15


def refine_alignment(
    fixed: PreparedImage, moving: PreparedImage, matrix: Doubles, *, rigid: bool, box_mm: ArrayLike | None = None
) -> Doubles:
    """The 4 x 4 matrix from fixed to moving points that fits best near `matrix`, whatever the contrasts.

    The images are on the host. Only their masks are matched, and of the fixed one only the box, which is given as two
    opposite corners in world millimetres. With `rigid`, the matrix is only turned and shifted.
    """
    template, target = Pyramid(fixed if box_mm is None else _within_box(fixed, box_mm)), Pyramid(moving)
    if is_swapped := target.size_mm() < template.size_mm():
        template, target, matrix = target, template, np.linalg.inv(matrix)
    finest_mm = max(float(image.grid.spacing_mm[long_axes(image.grid)].min()) for image in (fixed, moving))
    halvings = int(math.log2(max(template.size_mm() / _COARSEST_VOXELS / finest_mm, 1)))
    levels = [
        Patches(template, target, finest_mm * 2**level, count=max(_PATCHES >> level, _FEWEST_PATCHES), side=_SIDE)
        for level in range(halvings + 1)
    ]
    best, highest, has_matched = matrix, 0.0, False
    for patches in reversed(levels):
        # A coarse level may lead astray, so the given matrix stays in the running.
        is_apart = distances_mm(patches.grid, best, matrix) > patches.spacing_mm
        matrices = np.array([best, matrix] if is_apart else [best])
        patches.calibrate(matrices)
        matrices, scores = patches.fitted(matrices, rigid=rigid, steps=_STEPS, tolerance=_TOLERANCE)
        if scores.max() < _LEAST_SHARED * highest and highest > 0:
            break
        best, highest = matrices[scores.argmax()], max(highest, scores.max())
        has_matched |= bool(scores.any())
    if not has_matched:
        raise ChronoRegError(
            f"The images share nothing that can be matched{'' if box_mm is None else ' within the box'}.",
            "Check the start, and that any box or mask holds some structure that both images show.",
        )
    return np.linalg.inv(best) if is_swapped else best


def better_nearby(
    fixed: PreparedImage, moving: PreparedImage, matrix: Doubles, box_mm: ArrayLike | None = None
) -> Doubles | None:
    """A clearly better rigid fit some centimetres away, if there is one: a vertebra also fits its neighbours."""
    patches = _judging(fixed if box_mm is None else _within_box(fixed, box_mm), moving)
    axes = patches.grid.direction.T[long_axes(patches.grid)]
    shifts = [step * _RIVAL_STEP_MM * axis for axis in axes for step in range(-_RIVAL_STEPS, _RIVAL_STEPS + 1) if step]
    matrices = np.array([matrix, *(matrix @ affine(np.eye(3), shift) for shift in shifts)])
    patches.calibrate(matrices)
    matrices, scores = patches.fitted(matrices, rigid=True, steps=_STEPS, tolerance=0.05)
    is_better = (1 - _LEAD) * scores.max() - patches.uncertainty > max(scores[0], 0)
    return matrices[scores.argmax()] if is_better else None


def fit_score(fixed: PreparedImage, moving: PreparedImage, matrix: Doubles) -> float:
    """Over the smaller image: about 0 by chance, and up to 3 for a copy."""
    if Pyramid(moving).size_mm() < Pyramid(fixed).size_mm():
        fixed, moving, matrix = moving, fixed, np.linalg.inv(matrix)
    (patches := _judging(fixed, moving)).calibrate(matrix[None])
    return float(patches.scores(matrix[None])[0])


def _judging(fixed: PreparedImage, moving: PreparedImage) -> Patches:
    finest_mm = max(float(image.grid.spacing_mm[long_axes(image.grid)].min()) for image in (fixed, moving))
    spacing_mm = max((template := Pyramid(fixed)).size_mm() / _JUDGING_VOXELS, finest_mm)
    return Patches(template, Pyramid(moving), spacing_mm, count=_PATCHES // 3, side=_SIDE)


def _within_box(image: PreparedImage, box_mm: ArrayLike) -> PreparedImage:
    corners = finite_array("The box", box_mm, (2, None))
    if corners.shape[1] == 2 and image.grid.shape[0] == 1:
        corners = np.column_stack([corners, image.grid.origin_mm[2] + np.array([-1, 1])])
    low, high = np.sort(finite_array("The box", corners, (2, 3)), axis=0)
    part, grid = box_round(image.grid, np.array(list(itertools.product(*zip(low, high, strict=True)))), 0)
    known, region = (None if layer is None else layer[:, *part] for layer in (image.known, image.region))
    z, y, x = np.indices(grid.shape, np.float32, sparse=True)
    inside = np.ones((1, *grid.shape), bool) if region is None else region > 0
    for row, least, most in zip(grid.index_to_world, low, high, strict=False):
        places = row[0] * x + row[1] * y + (row[2] * z + row[3])
        inside &= (least <= places) & (places <= most)
    name = f"The box from {low.round(1).tolist()} to {high.round(1).tolist()} mm"
    if not (inside if known is None else inside & (known > 0)).any():
        span = np.sort(corners_mm(image.grid), axis=0)[[0, -1]].round(1).tolist()
        raise ChronoRegError(
            f"{name} is empty: it holds no voxel of the fixed image{'' if region is None else ' within its mask'}.",
            f"Give opposite corners in LPS millimetres. The image reaches from {span[0]} to {span[1]}.",
        )
    if (long_axes(grid) != long_axes(image.grid)).any():
        raise ChronoRegError(f"{name} is only one voxel thick.", "Enlarge it.")
    known = None if known is None else np.ascontiguousarray(known)
    return PreparedImage(grid, np.ascontiguousarray(image.intensities[:, *part]), known, inside.astype(np.float32))
