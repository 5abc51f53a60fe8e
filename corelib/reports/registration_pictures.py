"""The slices in a registration report."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import grid_in_3d
from corelib.registration.qa.measuring import Previews
from corelib.reports.canvas import ColourScale, colours_of, linear_scale, picture_of, plane_row, shown_sizes, widened
from corelib.reports.planes import Plane, sample

_ARROW_STEP = 14
# Pillow's lines have hard edges, so arrows are drawn this much larger and then shrunk.
_FINER = 2
_EDGE_COLOUR, _LEAST_EDGE = (1.0, 0.55, 0.0), 0.3
UNCOVERED_TINT = (0.25, 0.35, 0.6)
_BODY = 0.3

_DARK_TO_YELLOW = colours_of("440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725")
# Logarithmic, from 0.5 to 2.
_JACOBIAN = ColourScale(
    colours_of("053061 2166ac 4393c3 92c5de d1e5f0 f7f7f7 fddbc7 f4a582 d6604d b2182b 67001f"),
    {(np.log2(value) + 1) / 2: f"{value:g}" for value in (0.7, 1, 1.4)} | {0: "<0.5", 1: ">2"},
)


def telling_point(previews: Previews) -> Doubles:
    """Where the three planes meet: each is the slice in which the aligned images differ most."""
    difference = np.fmax(abs(previews.fixed - previews.aligned), 0) * previews.inside
    index = []
    for axis in (2, 1, 0):
        profile = difference.sum(axis=tuple({0, 1, 2} - {axis}))
        # The taper keeps away from the faces, and picks the middle for equal images.
        tapered = (
            np.convolve(np.pad(profile + 1e-6, 5, "symmetric"), np.hanning(11), "valid")
            * np.hanning(len(profile) + 2)[1:-1] ** 0.5
        )
        index.append(tapered.argmax())
    return previews.grid.to_world(index)


def overlay_picture(
    planes: list[Plane], fixed: list[np.ndarray], moving: list[np.ndarray], sheets: Sequence[Image.Image] = ()
) -> Image.Image:
    """Fixed in magenta and moving in green, which add up to grey where they agree. Both are in [0, 1]."""
    pictures = []
    for pair in zip(fixed, moving, strict=True):
        magenta, green = (np.fmax(image, 0).clip(0, 1) ** 0.7 for image in pair)
        overlay, uncovered = np.dstack([magenta, green, magenta]), np.isnan(pair[1])
        overlay[uncovered] = magenta[uncovered, None] * UNCOVERED_TINT
        pictures.append(picture_of(overlay))
    return plane_row(planes, pictures, sheets=sheets)


def edge_picture(
    planes: list[Plane], fixed: list[np.ndarray], moving: list[np.ndarray], sheets: Sequence[Image.Image] = ()
) -> Image.Image:
    """For contrasts whose colours would never add up to grey: the moving image's strongest edges on the fixed one."""
    pictures = []
    for under, over in zip(fixed, moving, strict=True):
        grey, uncovered = np.fmax(under, 0).clip(0, 1) ** 0.7, np.isnan(over)
        overlay = np.dstack([grey] * 3)
        overlay[uncovered] *= UNCOVERED_TINT
        overlay[_ridges(over.clip(0, 1))] = _EDGE_COLOUR
        pictures.append(picture_of(overlay))
    return plane_row(planes, pictures, sheets=sheets)


def _ridges(image: np.ndarray) -> np.ndarray:
    """Where the slope is steep, and steeper than on both sides. Where there is no data, there are none."""
    for axis in (0, 1, 0, 1):
        image = (np.roll(image, 1, axis) + 2 * image + np.roll(image, -1, axis)) / 4
    slopes = [np.roll(image, -1, axis) - np.roll(image, 1, axis) for axis in (0, 1)]
    steepness = np.pad(np.nan_to_num(np.hypot(*slopes))[3:-3, 3:-3], 3)
    if steepness.shape != image.shape or not steepness.any():
        return np.zeros(image.shape, bool)
    peaks = [(steepness >= np.roll(steepness, 1, axis)) & (steepness > np.roll(steepness, -1, axis)) for axis in (0, 1)]
    least = _LEAST_EDGE * np.percentile(steepness[steepness > 0], 99)
    return np.where(abs(slopes[0]) > abs(slopes[1]), *peaks) & (steepness > least)


def field_picture(
    planes: list[Plane], moved_mm: list[Doubles], start: Doubles, sheets: Sequence[Image.Image] = ()
) -> Image.Image:
    """The deformation that the flow added to the start. `moved_mm` is where each plane's pixels map to."""
    undo = np.linalg.inv(start)
    vectors = [apply_affine(undo, moved) - plane.points_mm for plane, moved in zip(planes, moved_mm, strict=True)]
    lengths = [np.sqrt(np.einsum("...c,...c", values, values)) for values in vectors]
    longest = max(*(values.max() for values in lengths), 0.1)
    scale, pictures = linear_scale(_DARK_TO_YELLOW, 0, longest, "mm"), []
    for plane, size, values, length in zip(planes, shown_sizes(planes), vectors, lengths, strict=True):
        pictures.append(picture_of(scale.of(length / longest)).resize(size, Image.Resampling.BILINEAR))
        pictures[-1].paste("white", mask=_arrows(plane, values, size))
    return plane_row(planes, pictures, scale, sheets)


def jacobian_picture(
    planes: list[Plane], jacobian: Volume, previews: Previews, sliding_folds: np.ndarray | None = None
) -> Image.Image:
    grid, pictures = grid_in_3d(jacobian.grid), []
    for plane in planes:
        values = sample(jacobian.array, grid, plane.points_mm, order=0)
        colours = _JACOBIAN.of((np.log2(np.maximum(values, 1e-3)) + 1) / 2)
        body = sample(previews.fixed, previews.grid, plane.points_mm) > _BODY
        colours[body & widened(~body)] *= 0.6
        folded = values <= 0
        if sliding_folds is not None and folded.any():
            apart = sample(sliding_folds.view(np.uint8), grid, plane.points_mm, order=0) > 0
            colours[apart], folded = (1, 0.85, 0), folded & ~apart
        # Enlarged, so that a single voxel is seen.
        colours[widened(folded)] = 0, 1, 0
        pictures.append(picture_of(colours))
    return plane_row(planes, pictures, _JACOBIAN)


def _arrows(plane: Plane, vectors_mm: Doubles, size: tuple[int, int]) -> Image.Image:
    """As a mask. Points of the page are complex numbers, so that multiplying turns them."""
    ink, zoom = Image.new("L", (_FINER * size[0], _FINER * size[1])), _FINER * size[0] / vectors_mm.shape[1]
    rows, columns = (np.arange(min(_ARROW_STEP, side) // 2, side, _ARROW_STEP) for side in vectors_mm.shape[:2])
    tails = zoom * (columns + 0.5 + 1j * (rows[:, None] + 0.5)).ravel()
    shafts = zoom / plane.pixel_mm * (vectors_mm[np.ix_(rows, columns)] @ (plane.right + 1j * plane.down)).ravel()
    tips, heads = tails + shafts, shafts * np.minimum(5 * _FINER / np.maximum(abs(shafts), 1e-6), 0.7)
    strokes = np.column_stack([tails, tips, tips - heads * (1 + 0.4j), tips - heads * (1 - 0.4j), tips])
    pen = ImageDraw.Draw(ink)
    for stroke in strokes.view(float).tolist():
        pen.line(stroke, 255, _FINER)
    return ink.reduce(_FINER)
