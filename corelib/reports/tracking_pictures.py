"""The pictures of a patient's change: each finding before and after, the growth, and a structure's size."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles, affine, affine_in_3d, apply_affine
from corelib.geometry.field import displaced, field_in_3d
from corelib.geometry.grid import centred_grid
from corelib.geometry.regridding import long_axes
from corelib.geometry.sampling import values_at_points
from corelib.geometry.volume import volume_in_3d
from corelib.reports.canvas import colours_of, jpeg_uri, linear_scale, picture_of, plane_row, washed, widened, write
from corelib.reports.lattices import upright, viewing_axes
from corelib.reports.planes import Plane, planes_through, sample
from corelib.results.records import Block
from corelib.results.records.tracks import FINDING_COLOURS, figure
from corelib.tracking.changes import KINDS, Change

_TILE, _GAP, _BETWEEN_PLANES = 176, 3, 20
# A close-up's side: over its finding's length, and at least in voxels.
_CLOSE_UP, _FEWEST_VOXELS = 2.2, 36
_BLUE_TO_RED = colours_of("2166ac 67a9cf f7f7f7 ef8a62 b2182b")
_LEAST_PERCENT, _MOST_PERCENT = 2, 100


def place_of(finding: Block, when: str = "") -> Doubles:
    return np.array([finding.get(f"{when}{axis}_mm", 0.0) for axis in "xyz"])


def finding_picture(finding: Block, first: Volume, later: Volume, change: Change) -> str:
    """Before, after and the difference with the outline, in two planes. `later` is 3D, and as it was scanned."""
    whole, point_mm = upright(first.grid, viewing_axes(first.grid)), place_of(finding)
    side_mm = max(_CLOSE_UP * finding["length_mm"], _FEWEST_VOXELS * whole.spacing_mm[long_axes(whole)].min())
    side_mm = min(side_mm, whole.extent_mm.max())
    # With three voxels a side, the middle one lies on the point.
    extent_mm = np.where(long_axes(whole), side_mm, side_mm / 3)
    near = centred_grid(point_mm, extent_mm, np.full(3, side_mm / 3), whole.direction)
    planes = planes_through(near, point_mm, _TILE)[:2]
    # Warped, a lesion that has grown would have its old size again.
    rigid, (gain, offset) = _rigid_at(finding, change), _evening(planes, later, change)
    pairs = np.array([(_values(first, own), gain * _values(later, own, rigid) + offset) for own in planes])
    low, high = _percentiles(pairs, 0.2, 99.8)
    sheet = Image.new("RGB", (2 * (3 * _TILE + 2 * _GAP) + _BETWEEN_PLANES, _TILE), "white")
    for number, (plane, (before, after)) in enumerate(zip(planes, pairs, strict=True)):
        greys = [*((own - low) / (high - low or 1) for own in (before, after))]
        greys.append(0.5 + _values(volume_in_3d(change.difference), plane) / (2 * (high - low) or 1))
        tiles = [np.repeat(np.nan_to_num(own)[..., None], 3, axis=-1) for own in greys]
        inside = sample(change.findings.array, first.grid, plane.points_mm, order=0) == KINDS.index(finding["kind"]) + 1
        inside &= np.isfinite(before)
        tiles[2][widened(inside) & widened(~inside)] = FINDING_COLOURS[finding["kind"]]
        pictures = list(map(picture_of, tiles))
        for picture, caption in zip(pictures, ("Visit 1", f"Visit {finding['visit']}", "Difference"), strict=True):
            _caption(picture, (4, 3), caption, "la")
        _caption(pictures[0], (4, _TILE - 3), plane.title.partition(",")[0], "ld")
        _caption(pictures[1], (4, _TILE - 3), f"{side_mm:.0f} mm wide", "ld")
        for x, letter in zip((9, _TILE - 9), plane.side_letters, strict=True):
            _caption(pictures[0], (x, _TILE // 2), letter, "mm", "orange")
        for place, picture in enumerate(pictures):
            sheet.paste(picture, ((3 * number + place) * (_TILE + _GAP) + number * (_BETWEEN_PLANES - _GAP), 0))
    return jpeg_uri(sheet)


def _rigid_at(finding: Block, change: Change) -> Doubles:
    """From the first scan to the later one: the patient's turn, and the finding's own shift."""
    left, _, right = np.linalg.svd(affine_in_3d(change.field.initial_matrix)[:3, :3])
    return affine(turn := left @ right, place_of(finding, "later_") - turn @ place_of(finding))


def _evening(planes: Sequence[Plane], later: Volume, change: Change) -> tuple[float, float]:
    """The gain and offset that gave the later scan the first one's greys round there."""
    field = field_in_3d(change.field)
    points = np.concatenate([plane.points_mm[::11, ::11].reshape(-1, 3) for plane in planes])
    points = field.grid.to_world(field.grid.to_index(points[field.grid.contains(points)]).round())
    sources = displaced(field, points)
    pairs = np.array(
        [sample(later.array, later.grid, sources), sample(change.later.array, field.grid, points, order=0)]
    )
    is_known = later.grid.contains(sources) & np.isfinite(pairs).all(axis=0)
    # Where the later scan is only padding, the aligned one holds the first, and they do not differ.
    scanned, evened = pairs[:, is_known & (sample(change.difference.array, field.grid, points, order=0) != 0)]
    (low, high), (evened_low, evened_high) = _percentiles(scanned, 10, 98), _percentiles(evened, 10, 98)
    gain = (evened_high - evened_low) / (high - low) if high > low else 1.0
    return gain, evened_high - gain * high


def growth_picture(first: Volume, change: Change, point_mm: Doubles) -> str:
    """The scale follows the change: an ageing brain's is a few percent, and a tumour's a hundred."""
    planes, growth = planes_through(first.grid, point_mm), volume_in_3d(change.growth)
    greys, percents = [_values(first, own) for own in planes], [100 * (_values(growth, own) - 1) for own in planes]
    low, high = _percentiles(np.concatenate([own.ravel() for own in greys]), 0.5, 99.5)
    reach = _percentiles(abs(np.concatenate([own.ravel() for own in percents])), 0, 99.9)[1]
    reach = min(max(reach, _LEAST_PERCENT), _MOST_PERCENT)
    scale, shares = linear_scale(_BLUE_TO_RED, -reach, reach, "Growth, %"), [own / reach for own in percents]
    pictures = [
        washed((grey - low) / (high - low or 1), scale.of((share + 1) / 2), np.nan_to_num(2 * abs(share)).clip(0, 0.75))
        for grey, share in zip(greys, shares, strict=True)
    ]
    return jpeg_uri(plane_row(planes, pictures, scale))


def size_chart(rows: Sequence[Block], size: str) -> Block:
    """For an SVG whose plot is 100 wide and 50 high: each visit's x, and the y of its size and of that's ends."""
    rows = [row for row in rows if all(row[size + end] is not None for end in ("", "_low", "_high"))]
    axis = "days" if len({row["days"] for row in rows}) > 1 else "visit"
    times = np.array([row[axis] for row in rows], float)
    sizes = np.array([[row[size + end] for end in ("", "_low", "_high")] for row in rows], float)
    x, y = (times - times.min()) / (np.ptp(times) or 1), (sizes.max() - sizes) / (np.ptp(sizes) or 1)
    return {
        "points": sorted(np.c_[100 * x, 50 * y].round(1).tolist()),
        "sizes": [figure(sizes.min()), figure(sizes.max())],
        "times": [f"{axis.removesuffix('s')} {time:.0f}" for time in (times.min(), times.max())],
    }


def _values(volume: Volume, plane: Plane, matrix: Doubles | None = None) -> np.ndarray:
    points_mm = plane.points_mm if matrix is None else apply_affine(matrix, plane.points_mm)
    return values_at_points(volume.array[None], volume.grid, points_mm, outside=np.nan)[0]


def _caption(picture: Image.Image, at: tuple[int, int], text: str, anchor: str, colour: str = "white") -> None:
    picture.paste(sheet := _lettering(at, text, anchor, colour), mask=sheet)


@lru_cache(32)
def _lettering(at: tuple[int, int], text: str, anchor: str, colour: str) -> Image.Image:
    """Drawing it for each finding would take a third of their time."""
    write(
        sheet := Image.new("RGBA", (_TILE, _TILE)), at, text, anchor, fill=colour, stroke_width=2, stroke_fill="black"
    )
    return sheet


def _percentiles(values: np.ndarray, low: float, high: float) -> list[float]:
    known = values[np.isfinite(values)]
    return np.percentile(known[:: len(known) // 20_000 + 1], (low, high)).tolist() if known.size else [0.0, 0.0]
