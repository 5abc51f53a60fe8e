"""The viewer's opening slices as pictures: for paper, and for a browser without scripts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import centred_grid, corners_mm
from corelib.geometry.regridding import long_axes
from corelib.reports.canvas import ColourScale, jpeg_uri, plane_row, shown_sizes, washed
from corelib.reports.contours import Contour, inked
from corelib.reports.lattices import plane_lattice, values_on
from corelib.reports.planes import planes_through
from corelib.reports.targets import Centre
from corelib.reports.viewer_layers import Greys, scaled

WASH_OPACITY, LEAST_WASHED = 0.5, 0.1
# A close-up's side, over its structure's.
_CLOSE_UP, _MOST_ZOOM = 1.5, 5
# Of the image's window. A flat region is not stretched until its noise looks like detail.
_LEAST_CONTRAST = 0.25


@dataclass(frozen=True)
class Shown:
    name: str
    volume: Volume
    greys: Greys
    window: tuple[float, float]


@dataclass(frozen=True)
class Wash:
    volume: Volume
    top: float
    scale: ColourScale


def stills(
    whole: Grid, centre: Centre, images: Sequence[Shown], contours: Sequence[Contour], wash: Wash | None
) -> Iterator[tuple[str, str]]:
    """Captions and data URIs, from the images' own voxels. The wash hides anatomy, so only the first image has it."""
    regions = {"": whole}
    if (own := centre.structure) and own.coverage and (near := _close_up(whole, centre.point_mm, own.coverage.grid)):
        regions[f": close-up of {own.name}"] = near
    for caption, region in regions.items():
        planes = planes_through(region, centre.point_mm, pixels=100)
        lattices, sheets = (
            list(map(plane_lattice, planes, shown_sizes(planes))),
            inked(planes, contours, rimmed=bool(wash)),
        )
        for image in images:
            slices = [image.greys.known(values_on(image.volume, lattice, np.nan)[0]) for lattice in lattices]
            window = image.window if region is whole else _narrowed(image.window, slices)
            greys = [scaled(values, *window) for values in slices]
            if wash and image is images[0]:
                pictures = [_with_wash(grey, lattice, wash) for grey, lattice in zip(greys, lattices, strict=True)]
                row = plane_row(planes, pictures, wash.scale, sheets)
            else:
                row = plane_row(planes, list(map(Image.fromarray, greys)), sheets=sheets)
            yield image.name + caption, jpeg_uri(row)


def _close_up(whole: Grid, point_mm: Doubles, box: Grid) -> Grid | None:
    """Round a box that is too small to be judged on a whole slice."""
    is_long, longest_mm = long_axes(whole), whole.extent_mm.max()
    side_mm = 2 * _CLOSE_UP * abs((corners_mm(box) - point_mm) @ whole.direction)[:, is_long].max(initial=0)
    if (side_mm := max(side_mm, longest_mm / _MOST_ZOOM)) > longest_mm / 2:
        return None
    # With three voxels a side, the middle one lies on the point.
    return centred_grid(point_mm, np.where(is_long, side_mm, side_mm / 3), np.full(3, side_mm / 3), whole.direction)


def _narrowed(window: tuple[float, float], slices: Sequence[np.ndarray]) -> tuple[float, float]:
    """To what the slices hold, so that a tumour in soft tissue is seen."""
    values = np.concatenate([own[::4, ::4].ravel() for own in slices]).clip(*window)
    if not len(values := values[np.isfinite(values)]):
        return window
    low, high = np.percentile(values, (2, 98)).tolist()
    lacking = max(_LEAST_CONTRAST * (window[1] - window[0]) - (high - low), 0)
    return low - lacking / 2, high + lacking / 2


def _with_wash(grey: np.ndarray, lattice: Grid, wash: Wash) -> Image.Image:
    shares = scaled(values_on(wash.volume, lattice, 0.0)[0], 0, wash.top) / 255
    return washed(grey / 255, wash.scale.of(shares), WASH_OPACITY * (shares >= LEAST_WASHED))
