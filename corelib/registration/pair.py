"""Two images with what belongs to them, and what they must meet before any work is done."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.geometry.structures import Structure
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.intensities import prepared
from corelib.preprocessing.prepared_image import PreparedImage
from corelib.quality.landmark_error import LandmarkPairs

if TYPE_CHECKING:
    from corelib.registration.guiding.guides import Guides

_MOST_EXTENT_RATIO = 30

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImagePair:
    """The landmarks and structures only score. `start` is the user's matrix or field, from fixed to moving points."""

    fixed: Volume
    moving: Volume
    fixed_mask: Volume | None = None
    moving_mask: Volume | None = None
    landmarks: LandmarkPairs | None = None
    structures: Sequence[tuple[Structure | None, Structure | None]] = ()
    start: Doubles | DisplacementField | None = None
    guides: "Guides | None" = None
    sliding_region: Volume | None = None

    def swapped(self) -> "ImagePair":
        """Of a field it takes only the matrix: a reverse registration that set out from its inverse would agree."""
        matrix = self.start.initial_matrix if isinstance(self.start, DisplacementField) else self.start
        start, guides = None if matrix is None else np.linalg.inv(matrix), self.guides and self.guides.swapped()
        return ImagePair(self.moving, self.fixed, self.moving_mask, self.fixed_mask, start=start, guides=guides)

    def prepared(self, *, raw: bool, kernels: Kernels | None = None) -> list[PreparedImage]:
        kernels = kernels or cpu_kernels()
        prepare = partial(prepared, raw=raw, kernels=kernels)
        with kernels.meanwhile(partial(prepare, self.moving, self.moving_mask, "moving")) as moving:
            images = [prepare(self.fixed, self.fixed_mask, "fixed"), moving()]
        for role, volume, image in zip(("fixed", "moving"), (self.fixed, self.moving), images, strict=True):
            if image.known is not None and (count := np.count_nonzero(~np.isfinite(volume.array))):
                _log.warning(
                    "The %s image has %s NaN or infinite voxels. They, and places where they are dense, were not "
                    "matched.", role, f"{count:,}",
                )  # fmt: skip
        return images


def check_grids(fixed: Grid, moving: Grid) -> None:
    if fixed.ndim != moving.ndim:
        raise ChronoRegError(f"The fixed image is {fixed.ndim}D and the moving one {moving.ndim}D. They must match.")
    grids = {"fixed": grid_in_3d(fixed), "moving": grid_in_3d(moving)}
    for role, grid in grids.items():
        if sum(side >= 4 for side in grid.shape) < 2:
            raise ChronoRegError(f"The {role} image, of shape {grid.shape}, needs at least 4 voxels along two axes.")
    slices = {role: grid for role, grid in grids.items() if not long_axes(grid).all()}
    if len(slices) == 1:
        raise ChronoRegError(
            f"The {min(slices)} image is a single slice and the other a volume.", "For DICOM, give the series' folder."
        )
    if slices and abs(np.dot(*(grid.direction[:, ~long_axes(grid)][:, 0] for grid in slices.values()))) < 0.9999:
        raise ChronoRegError("The images are single slices that are not parallel.", "Save both as 2D images.")
    fixed_mm, moving_mm = (grid.extent_mm[long_axes(grid)].max() for grid in grids.values())
    if max(fixed_mm, moving_mm) > _MOST_EXTENT_RATIO * min(fixed_mm, moving_mm):
        raise ChronoRegError(
            f"The fixed image is {fixed_mm:.3g} mm long and the moving one {moving_mm:.3g} mm.",
            "Check the units of their spacing, or crop the larger.",
        )
