"""The landmark errors of a registration report."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from corelib.geometry.arrays import Doubles
from corelib.quality.landmark_error import LandmarkErrors
from corelib.reports.canvas import WIDTH, round_values, write, write_upwards

_SIZE, _TOP = (450, 235), 12
# Pillow's lines have hard edges, so they are drawn this much larger and then shrunk.
_FINER = 2
_GREY, _ORANGE, _BLUE = "#999999", "#ff7f0e", "#1f77b4"


class _Chart:
    """Both axes start at 0."""

    def __init__(self, largest_x: float, largest_y: float) -> None:
        self._limits = np.maximum([largest_x, largest_y], 0.01) * 1.05
        self._area = Image.new("RGB", (_FINER * _SIZE[0], _FINER * _SIZE[1]), "white")

    def line(self, x: ArrayLike, y: ArrayLike, colour: str) -> None:
        ImageDraw.Draw(self._area).line((_FINER * self._pixels(x, y)).ravel().tolist(), colour, 2 * _FINER)

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str) -> None:
        pen, radius = ImageDraw.Draw(self._area), 2.5 * _FINER
        for across, down in np.unique((_FINER * self._pixels(x, y)).round(), axis=0).tolist():
            pen.ellipse((across - radius, down - radius, across + radius, down + radius), colour)

    def draw(self, page: Image.Image, left: int, titles: tuple[str, str], legend: Mapping[str, str], at: int) -> None:
        """The legend is on the right, from `at` pixels below the top."""
        pen, right, bottom = ImageDraw.Draw(page), left + _SIZE[0], _TOP + _SIZE[1]
        page.paste(self._area.reduce(_FINER), (left, _TOP))
        pen.rectangle((left, _TOP, right, bottom), outline="black")
        for value in round_values(0, self._limits[0]):
            x = left + round(self._pixels(value, 0)[0, 0])
            pen.line((x, bottom, x, bottom + 4), "black")
            write(page, (x, bottom + 14), f"{value:g}")
        for value in round_values(0, self._limits[1]):
            y = _TOP + round(self._pixels(0, value)[0, 1])
            pen.line((left - 4, y, left, y), "black")
            write(page, (left - 8, y), f"{value:g}", "rm")
        write(page, ((left + right) / 2, bottom + 36), titles[0])
        write_upwards(page, (left - 52, (_TOP + bottom) // 2), titles[1])
        for number, (name, colour) in enumerate(legend.items()):
            y = _TOP + at + 20 * number
            pen.line((right - 140, y, right - 115, y), colour, 2)
            write(page, (right - 108, y), name, "lm")

    def _pixels(self, x: ArrayLike, y: ArrayLike) -> Doubles:
        shares = np.column_stack([x, y]) / self._limits
        return (shares * (1, -1) + (0, 1)) * _SIZE


def landmark_chart(errors: LandmarkErrors, *, with_start: bool) -> Image.Image:
    page = Image.new("RGB", (WIDTH, 300), "white")
    stages = {"Before": (errors.before_mm, _GREY)}
    stages |= {"After the start": (errors.aligned_mm, _ORANGE)} if with_start else {}
    stages |= {"After": (errors.after_mm, _BLUE)}
    spread = _Chart(max(values.max() for values, _ in stages.values()), 1)
    for values, colour in stages.values():
        spread.line(np.sort(values).repeat(2), np.linspace(0, 1, len(values) + 1).repeat(2)[1:-1], colour)
    legend = {name: colour for name, (_, colour) in stages.items()}
    spread.draw(page, 75, ("Error (mm)", "Share of landmarks within it"), legend, _SIZE[1] - 20 * len(legend))

    gain, reach = _Chart(errors.aligned_mm.max(), errors.after_mm.max()), 1.1 * errors.aligned_mm.max() + 0.02
    gain.line([0, reach], [0, reach], _GREY)
    gain.dots(errors.aligned_mm, errors.after_mm, _BLUE)
    gain.draw(page, 630, ("Error after the start (mm)", "Error after (mm)"), {"No gain": _GREY}, 16)
    return page
