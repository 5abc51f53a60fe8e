"""One visit's image, ready to be sampled anywhere."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import box_round, corners_mm
from corelib.geometry.regridding import bands_between, coarsened, filtered, long_axes, regridded, resolution_along
from corelib.geometry.sampling import step_for, subdivided
from corelib.geometry.volume import adopt_volume, occupied_corners_mm
from corelib.kernels import cpu_kernels
from corelib.kernels.bands import spline_band
from corelib.preprocessing.cone_beam import within_field_of_view
from corelib.preprocessing.intensities import intensity_window, prepared
from corelib.tracking.stacks import Marks, blurred

# Fat is below the first. No other kind of image is often so negative.
_CT_BELOW, _CT_WINDOW = -30.0, (-1000.0, 400.0)
# Of the window. Metal must not outweigh everything else.
_DARKEST, _BRIGHTEST, _TISSUE, _LUNG = -0.5, 3.0, 0.12, 0.06
_OUTLINE_VOXELS, _MOST_SUBDIVIDED = 6e5, 1.2e7


@dataclass(frozen=True)
class Visit:
    """`image` is 3D, and is `(value - low) / span` of the scan, with NaN where nothing was measured.

    `body` is 1 within the patient's outline, on a coarser grid. A CT `is_calibrated`.
    """

    image: Volume
    body: Volume
    low: float
    span: float
    is_calibrated: bool

    @property
    def corners_mm(self) -> Doubles:
        """Of the box round the body."""
        return corners_mm(box_round(self.body.grid, occupied_corners_mm(self.body), 0)[1])

    def smoothed(self, lattice: Grid, frame: Doubles) -> Volume:
        """The part round a lattice, and no finer than that. `frame` leads from the lattice's world to the image's.

        Linear interpolation blurs between voxels and not on them, which would pass for change. A spline blurs alike.
        """
        kernels, image = cpu_kernels(), self.image
        box, part = box_round(image.grid, apply_affine(frame, corners_mm(lattice)), 0.03 * lattice.extent_mm.max())
        spacing_mm = resolution_along(lattice, frame[:3, :3].T @ part.direction)
        coarse, parts = coarsened(part, spacing_mm), np.ones(3, int)
        values = regridded(kernels, np.ascontiguousarray(image.array[None, *box]), part, coarse)
        for axis in np.argsort(-coarse.spacing_mm, kind="stable"):
            alike = long_axes(coarse) & np.isclose(coarse.spacing_mm, coarse.spacing_mm[axis], rtol=0.01)
            if np.where(alike, 2, parts).prod() * math.prod(coarse.shape) > _MOST_SUBDIVIDED:
                break
            parts[alike] = 2
        fine = subdivided(coarse, parts)
        return adopt_volume(filtered(kernels, values, bands_between(coarse, fine, spline_band)), fine)


def visits_of(first: Volume, later: Volume) -> tuple[Visit, Visit]:
    windows = [intensity_window(image, role) for image, role in ((first, "first"), (later, "later"))]
    scans = [within_field_of_view(prepared(image, None, "given", raw=True), image) for image in (first, later)]
    are_ct = all(window.low < _CT_BELOW for window in windows)
    is_calibrated, visits = are_ct and not any(scan.is_cone_beam for scan in scans), []
    for scan, window in zip(scans, windows, strict=True):
        low, high = _CT_WINDOW if are_ct else (window.low, window.high)
        values = scan.intensities
        values -= low
        values *= 1 / (high - low)
        values.clip(_DARKEST, _BRIGHTEST, out=values)
        if scan.known is not None:
            values[scan.known < 0.5] = np.nan
        image = adopt_volume(values, scan.grid)
        visits.append(
            Visit(image, _body(values > (_LUNG if are_ct else _TISSUE), scan.grid), low, high - low, is_calibrated)
        )
    return visits[0], visits[1]


def _body(tissue: Marks, grid: Grid) -> Volume:
    coarse = coarsened(grid, step_for(grid, _OUTLINE_VOXELS))
    solid: Marks = blurred(tissue, grid, coarse.spacing_mm / 2, coarse)[0] > 0.5
    # Lungs and sinuses open to the air, or to the image's faces, but are enclosed in some plane.
    body = solid.copy()
    for axis in range(3):
        in_plane = scipy.ndimage.generate_binary_structure(3, 1)
        np.moveaxis(in_plane, axis, 0)[::2] = False
        gaps, count = scipy.ndimage.label(~solid, in_plane)
        is_closed = np.ones(count + 1, bool)
        for other in {0, 1, 2} - {axis}:
            is_closed[gaps.take([0, -1], other)] = False
        body |= is_closed[gaps]
    return adopt_volume((body | ~body.any()).astype(np.float32), coarse)
