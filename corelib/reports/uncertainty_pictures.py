"""The map of the radius, and the places to check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from corelib.geometry import DisplacementField, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.field import displaced
from corelib.geometry.grid import centred_grid, grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.registration.qa.measuring import TISSUE
from corelib.reports.canvas import ColourScale, colours_of, picture_of, picture_uri, plane_row, round_values, washed
from corelib.reports.planes import Plane, planes_through, sample
from corelib.reports.registration_pictures import UNCOVERED_TINT
from corelib.results.uncertainty import SHOWN_UP_TO_MM, Place

Scaled = Callable[[Doubles], np.ndarray]
"""An image at some points, scaled to its window; NaN beyond it."""

_RADIUS = ColourScale(
    colours_of("0d0887 4c02a1 7e03a8 aa2395 cc4778 e66c5c f89540 fdc527 f0f921"),
    {mm / SHOWN_UP_TO_MM: f"{mm:g}" for mm in round_values(0, SHOWN_UP_TO_MM)} | {1: f">{SHOWN_UP_TO_MM:g}"},
    "Radius, mm",
)
_OPACITY = 0.65
# Of the image's longest side.
_CLOSE_UP = 0.25
# The browser enlarges them. A single slice can afford more.
_PIXELS, _PIXELS_OF_A_SLICE = 64, 160
_GREYS_AND_NO_DATA = picture_of(
    np.array([[*np.linspace(0, (1, 1, 1), 255), np.multiply(UNCOVERED_TINT, 0.6)]])
).tobytes()
# Of the window. A flat region is not stretched until its noise looks like detail.
_LEAST_CONTRAST = 0.25


@dataclass(frozen=True)
class CloseUps:
    """By each plane's title, a data URI of the fixed image beside the warped one. Each half is `width_mm` wide."""

    pictures: dict[str, str]
    width_mm: float


def radius_picture(
    planes: list[Plane], fixed: list[np.ndarray], radius: Volume, sheets: Sequence[Image.Image] = ()
) -> Image.Image:
    """Air is left dark: its radius is large, and would outshine the patient."""
    grid, pictures = grid_in_3d(radius.grid), []
    for plane, grey in zip(planes, fixed, strict=True):
        colours = _RADIUS.of(sample(radius.array, grid, plane.points_mm) / SHOWN_UP_TO_MM)
        pictures.append(washed(grey, colours, _OPACITY * np.fmax(2 * grey / TISSUE - 1.5, 0).clip(0, 1)))
    return plane_row(planes, pictures, _RADIUS, sheets)


def close_ups(place: Place, field: DisplacementField, fixed: Scaled, moving: Scaled, *, alike: bool) -> CloseUps:
    """Images that are `alike` in contrast share a window."""
    grid, point = grid_in_3d(field.grid), np.pad(place["fixed_mm"], (0, 3 - field.grid.ndim))
    width_mm, is_long = _CLOSE_UP * grid.extent_mm[long_axes(grid)].max(), long_axes(grid)
    # With three voxels a side, the middle one lies on the point.
    cube = centred_grid(point, np.where(is_long, width_mm, width_mm / 3), np.full(3, width_mm / 3), grid.direction)
    planes = planes_through(cube, point, _PIXELS if is_long.all() else _PIXELS_OF_A_SLICE)
    points = np.array([plane.points_mm for plane in planes])
    both = np.array([fixed(points), moving(displaced(field, points))])
    both[:, ~grid.contains(points)] = np.nan
    greys = np.concatenate(_stretched(both) if alike else list(map(_stretched, both)), axis=-1)
    pictures = [Image.fromarray(np.nan_to_num(254 * grey, nan=255).astype(np.uint8)) for grey in greys]
    for picture in pictures:
        picture.putpalette(_GREYS_AND_NO_DATA)
    return CloseUps({plane.title: picture_uri(own) for plane, own in zip(planes, pictures, strict=True)}, width_mm)


def _stretched(values: np.ndarray) -> np.ndarray:
    known = values[np.isfinite(values)]
    low, high = np.percentile(known[::7], (1, 99)) if len(known) else (0, 1)
    return (0.5 + (values - (low + high) / 2) / max(high - low, _LEAST_CONTRAST)).clip(0, 1)
