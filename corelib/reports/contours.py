"""Contours on a report's still slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles, apply_affine
from corelib.geometry.grid import box_round, corners_mm
from corelib.geometry.structures import Structure
from corelib.reports.canvas import shown_sizes, widened
from corelib.reports.lattices import plane_lattice, values_on
from corelib.reports.planes import Plane

_DASH = 5


@dataclass(frozen=True, eq=False)
class Contour:
    """`matrix` leads from the slices' points to the structure's."""

    name: str
    colour: tuple[int, ...]
    coverage: Volume
    is_dashed: bool = False
    matrix: Doubles | None = None

    @cached_property
    def level(self) -> float:
        """Half, or less for a structure that fills no voxel, which would otherwise vanish."""
        return float(self.coverage.array.max()) / 2 or 0.5


def contours_of(
    structures: Sequence[Structure], *, dashed: bool = False, matrix: Doubles | None = None
) -> list[Contour]:
    return [
        Contour(one.name, tuple(np.rint(255 * np.clip(one.colour[:3], 0, 1)).astype(int).tolist()), *own)
        for one in structures
        if one.coverage and (own := (one.coverage, dashed, matrix))
    ]


def in_drawing_order(contours: Sequence[Contour]) -> list[Contour]:
    """The small ones last: a tumour's contour is often that of the hole in its lung too."""
    return sorted(contours, key=lambda own: (own.is_dashed, -own.coverage.grid.extent_mm.prod()))


def inked(
    planes: Sequence[Plane], contours: Sequence[Contour], under: Sequence[Image.Image] = (), *, rimmed: bool = False
) -> list[Image.Image]:
    """For `plane_row`: a clear sheet for each plane, or a copy of each of `under`, with the contours on it.

    A dark rim keeps them visible on a wash of their own colour.
    """
    if not contours:
        return list(under)
    sheets = [sheet.copy() for sheet in under] or [Image.new("RGBA", size) for size in shown_sizes(planes)]
    for plane, sheet in zip(planes, sheets, strict=True):
        lattice = plane_lattice(plane, sheet.size)
        for contour in in_drawing_order(contours):
            _draw(sheet, lattice, contour, rimmed)
    return sheets


def _draw(sheet: Image.Image, lattice: Grid, contour: Contour, is_rimmed: bool) -> None:
    corners = corners_mm(contour.coverage.grid)
    corners = corners if contour.matrix is None else apply_affine(np.linalg.inv(contour.matrix), corners)
    if not (heights := lattice.to_index(corners)[:, 2]).min() <= 0 <= heights.max():
        return
    (_, rows, columns), part = box_round(lattice, corners, 2 * lattice.spacing_mm)
    inside = np.pad(values_on(contour.coverage, part, 0.0, contour.matrix)[0] >= contour.level, 1, "edge")
    # The pixels on both sides of the border, so that the line's middle lies on it.
    middle = inside[1:-1, 1:-1]
    level = (middle != inside[:-2, 1:-1]) | (middle != inside[2:, 1:-1])
    steep = (middle != inside[1:-1, :-2]) | (middle != inside[1:-1, 2:])
    if contour.is_dashed:
        down, across = (np.arange(side) // _DASH % 2 == 0 for side in middle.shape)
        level, steep = level & across, steep & ~level & down[:, None]
    line, corner = level | steep, (columns.start, rows.start)
    if is_rimmed:
        sheet.paste((0, 0, 0, 160), corner, Image.fromarray(widened(line)))
    sheet.paste((*contour.colour, 255), corner, Image.fromarray(line))
