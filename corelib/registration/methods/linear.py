"""A rigid or affine transform, for any contrasts."""

import logging
import time
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from corelib.alignment import Start, find_start, refine_alignment
from corelib.alignment.full_resolution import better_nearby
from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles, affine, affine_in, affine_in_3d, apply_affine, finite_array
from corelib.geometry.composing import matrix_field
from corelib.geometry.field import field_on
from corelib.geometry.grid import corners_mm, grid_in_3d, slabs_mm
from corelib.kernels import cpu_kernels
from corelib.kernels.interface import HOST_KERNELS
from corelib.preprocessing.cone_beam import within_field_of_view
from corelib.preprocessing.intensities import mask_on
from corelib.progress import Progress
from corelib.registration.methods import Method, Solution
from corelib.registration.pair import ImagePair, check_grids
from corelib.registration.result import Registration
from corelib.registration.start_checks import checked_start
from corelib.settings.flow import CROSS_CONTRAST

_log = logging.getLogger(__name__)


class Linear(Method):
    has_parameter_file = False

    def solve(self, pair: ImagePair, progress: Progress, *, both_ways: bool = False) -> Solution:
        """The reverse would match the same patches, and could not disagree. With a box, only that is assessed."""
        check_grids(pair.fixed.grid, pair.moving.grid)
        if pair.guides:
            raise ChronoRegError("Guides mend a deformable field.", "Leave them out, and give a box or a mask.")
        if self.settings.isocentre is not None:
            isocentre = finite_array("The isocentre", self.settings.isocentre, (3,))
            if not pair.fixed.grid.contains(isocentre[None, : pair.fixed.grid.ndim]).all():
                _log.warning("The isocentre lies outside the fixed image. Check that it is in LPS millimetres.")
        if pair.start is not None:
            pair = replace(pair, start=checked_start(pair.start, pair.fixed, pair.moving))
        result = self.register(pair, progress)
        box = box_within(self.settings.box, pair.fixed.grid)
        return Solution(self, pair if box is None else replace(pair, fixed_mask=_in_box(pair, box)), result)

    def register(self, pair: ImagePair, progress: Progress) -> Registration:
        progress(0, "Loading the kernels")
        cpu_kernels().load((*HOST_KERNELS, "match_patches"))
        began, grid, is_rigid = time.perf_counter(), pair.fixed.grid, self.settings.transform == "rigid"
        box = box_within(self.settings.box, grid)
        progress(0.1, "Aligning")
        fixed, moving = map(within_field_of_view, pair.prepared(raw=False), (pair.fixed, pair.moving))
        if (given := pair.start) is None:
            start = find_start(fixed, moving, self.settings.init)
        else:
            given = field_on(given, grid).initial_matrix if isinstance(given, DisplacementField) else given
            start = Start("given", affine_in_3d(given))
        progress(0.5, "Refining the alignment")
        matrix = _nearest_rigid(start.matrix, fixed.grid.centre_mm) if is_rigid else start.matrix
        matrix = refine_alignment(fixed, moving, matrix, rigid=is_rigid, box_mm=box)
        # Round a target, the start of the whole images may be nearer to a look-alike.
        if (box is not None or pair.fixed_mask) and (rival := better_nearby(fixed, moving, matrix, box)) is not None:
            if given is None and self.settings.init not in ("none", "centre"):
                matrix = refine_alignment(fixed, moving, rival, rigid=is_rigid, box_mm=box)
            else:
                _log.warning(
                    "The target matches clearly better some way from this start, as it would if a vertebra were taken "
                    "for its neighbour. Check the overlays, or set init to 'auto'."
                )
        result = self.result(
            matrix_field(affine_in(grid.ndim, matrix), grid), start.method, time.perf_counter() - began
        )
        progress(1, "Registered")
        return replace(result, transform=self.settings.transform, data_term=CROSS_CONTRAST)


def box_within(numbers: ArrayLike | None, grid: Grid) -> Doubles | None:
    """Its low and high corner in 3D. Where it reaches the image, it is cut to that. A 2D box has no z to heed."""
    if numbers is None:
        return None
    values, bounds = finite_array("The box", np.ravel(numbers), (None,)), np.sort(corners_mm(grid_in_3d(grid)), axis=0)
    if len(values) not in (4, 6):
        raise ChronoRegError(f"The box has {len(values)} numbers.", "Give two opposite corners.")
    whole = bounds[[0, -1]] + [[-1e-3], [1e-3]]
    box, count = whole.copy(), min(len(values) // 2, grid.ndim)
    box[:, :count] = np.sort(values.reshape(2, -1), axis=0)[:, :count]
    return box.clip(*whole) if ((box[0] < whole[1]) & (box[1] > whole[0])).all() else box


def _nearest_rigid(matrix: Doubles, centre_mm: Doubles) -> Doubles:
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return affine(left @ right, apply_affine(matrix, centre_mm) - left @ right @ centre_mm)


def _in_box(pair: ImagePair, box_mm: Doubles) -> Volume:
    grid, (low, high) = grid_in_3d(pair.fixed.grid), box_mm
    inside = np.empty(grid.shape, bool)
    for rows, points in slabs_mm(grid):
        inside[rows] = ((low <= points) & (points <= high)).all(axis=-1)
    if pair.fixed_mask:
        inside &= mask_on(pair.fixed.grid, pair.fixed_mask, "fixed") > 0
    return Volume(inside.reshape(pair.fixed.grid.shape), pair.fixed.grid)
