"""Pictures drawn with Pillow. Loading Matplotlib and drawing with it would take longer than a registration."""

import base64
import io
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from corelib.geometry.arrays import Doubles
from corelib.reports.planes import Plane

WIDTH = 1100
_PLANES_WIDTH, _GAP, _TITLE_HEIGHT, _MOST_HEIGHT = 990, 10, 30, 420
_BAR_LEFT, _BAR_WIDTH = 1018, 13


@dataclass(frozen=True)
class ColourScale:
    """`colours` are RGB in [0, 1], evenly spread from 0 to 1. `ticks` maps places on that scale to their labels."""

    colours: ArrayLike
    ticks: Mapping[float, str]
    label: str = ""

    def of(self, places: Doubles) -> NDArray[np.float32]:
        colours = np.asarray(self.colours)[:, :3]
        table = [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(colours)), part) for part in colours.T]
        return np.array(table, np.float32).T[np.rint(255 * np.nan_to_num(places).clip(0, 1)).astype(np.uint8)]


def colours_of(names: str) -> Doubles:
    return np.array([ImageColor.getrgb(f"#{name}") for name in names.split()]) / 255


def round_values(low: float, high: float) -> list[float]:
    """About five, within the range."""
    rough = (high - low) / 6 or 1
    unit = 10.0 ** np.floor(np.log10(rough))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
    return (step * np.arange(np.ceil(low / step), np.floor(high / step + 1e-9) + 1) + 0.0).tolist()


def linear_scale(colours: ArrayLike, low: float, high: float, label: str) -> ColourScale:
    ticks = {(value - low) / (high - low or 1): f"{value:g}" for value in round_values(low, high)}
    return ColourScale(colours, ticks, label)


def picture_of(colours: Doubles) -> Image.Image:
    return Image.fromarray((255 * colours.clip(0, 1) + 0.5).astype(np.uint8))


def washed(grey: Doubles, colours: Doubles, opacity: Doubles) -> Image.Image:
    under = np.fmax(grey, 0).clip(0, 1)[..., None]
    return picture_of(under + opacity[..., None] * (colours - under))


def widened(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask, 1)
    return mask | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]


def png_uri(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def picture_uri(picture: Image.Image) -> str:
    picture.save(png := io.BytesIO(), "png", compress_level=1, compress_type=zlib.Z_RLE)
    return png_uri(png)


def jpeg_uri(picture: Image.Image) -> str:
    """For scans, whose noise would make a PNG five times as large and as slow."""
    picture.save(jpeg := io.BytesIO(), "jpeg", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def write(picture: Image.Image, at: tuple[float, float], text: str, anchor: str = "mm", **style: Any) -> None:
    ImageDraw.Draw(picture).text(at, text, anchor=anchor, font=_font(), **{"fill": "black", **style})


def write_upwards(picture: Image.Image, centre: tuple[int, int], text: str) -> None:
    ink = Image.new("L", (picture.height, 20))
    write(ink, (ink.width / 2, 10), text, fill=255)
    picture.paste("black", (centre[0] - 10, centre[1] - ink.width // 2), ink.rotate(90, expand=True))


def shown_sizes(planes: Sequence[Plane]) -> list[tuple[int, int]]:
    """The width and height of each in a row, at one scale."""
    sizes_mm = np.array([np.array(plane.points_mm.shape[1::-1]) * plane.pixel_mm for plane in planes])
    room = _PLANES_WIDTH - _GAP * (len(planes) - 1)
    sizes = np.maximum(sizes_mm * min(room / sizes_mm[:, 0].sum(), _MOST_HEIGHT / sizes_mm[:, 1].max()), 1)
    return [(int(width), int(height)) for width, height in sizes]


def plane_row(
    planes: Sequence[Plane],
    pictures: Sequence[Image.Image],
    scale: ColourScale | None = None,
    sheets: Sequence[Image.Image] = (),
) -> Image.Image:
    """A picture of each plane, side by side, with room on the right for a colour bar. `sheets` lie over them."""
    sizes = shown_sizes(planes)
    height = max(*(size[1] for size in sizes), 140)
    row = Image.new("RGB", (WIDTH, _TITLE_HEIGHT + height + _GAP), "white")
    gap = (_PLANES_WIDTH - sum(size[0] for size in sizes)) // max(len(planes) - 1, 2)
    left, middle = 5 + gap * (len(planes) == 1), _TITLE_HEIGHT + height // 2
    for number, (plane, picture, size) in enumerate(zip(planes, pictures, sizes, strict=True)):
        top = middle - size[1] // 2
        row.paste(picture.resize(size, Image.Resampling.BILINEAR), (left, top))
        if sheets:
            row.paste(sheets[number], (left, top), sheets[number])
        half = _font().getlength(plane.title) / 2
        write(row, (max(left + size[0] / 2, half), top - 12), plane.title)
        for x, letter in zip((left + 10, left + size[0] - 10), plane.side_letters, strict=True):
            write(row, (x, middle), letter, fill="orange", stroke_width=1, stroke_fill="black")
        left += size[0] + gap
    if scale:
        _colour_bar(row, scale, _TITLE_HEIGHT + _GAP, height - 2 * _GAP)
    return row


def _colour_bar(row: Image.Image, scale: ColourScale, top: int, height: int) -> None:
    pen, right = ImageDraw.Draw(row), _BAR_LEFT + _BAR_WIDTH
    row.paste(picture_of(scale.of(np.linspace([1] * _BAR_WIDTH, 0, height))), (_BAR_LEFT, top))
    pen.rectangle((_BAR_LEFT, top, right, top + height), outline="black")
    for place, label in scale.ticks.items():
        y = top + round((1 - place) * height)
        pen.line((right, y, right + 4, y), "black")
        write(row, (right + 7, y), label, "lm")
    write_upwards(row, (WIDTH - 12, top + height // 2), scale.label)


@cache
def _font() -> Any:
    return ImageFont.load_default(14)
