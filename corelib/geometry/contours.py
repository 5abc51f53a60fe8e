"""Between closed contours, in (x, y) indices, and a slice's coverage."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.geometry.arrays import Doubles

_LINES_PER_ROW = 4
# The part of a contour's area that must lie in another for it to be a hole, since holes may touch the outline.
_WITHIN = 0.98
# A copy with fewer points may lack this part of the area.
_THINNED = 0.15
# What reaches less than this part into a slice gets no contour there.
_LEAST_DEPTH = 0.02
_RIM_WEIGHT = 0.7


def filled(
    contours: Sequence[Doubles], shape: tuple[int, ...], *, alike: float = 0.05, exclusive: bool = False
) -> NDArray[np.float32]:
    """The part of each pixel that is inside: exact along x, and sampled on a few lines along y.

    A contour within another is a hole, and those that overlap in part are united. Those that lie within `alike` pixels
    of each other count once. With `exclusive`, inside is whatever an odd number of them enclose.
    """
    lines, crossings, owners = _crossings(contours, shape)
    if exclusive or len(contours) == 1 or not len(lines):
        inside = np.arange(len(lines)) % 2 == 0
    else:
        inside = _nested(contours, owners, np.diff(crossings, append=crossings[-1]) / _LINES_PER_ROW, alike)
    rows, signs = lines // _LINES_PER_ROW, np.diff(inside.astype(int), prepend=0)
    steps, columns = np.zeros((shape[0], shape[1] + 2)), crossings.astype(int)
    np.add.at(steps, (rows, columns), signs * (1 - crossings + columns))
    np.add.at(steps, (rows, columns + 1), signs * (crossings - columns))
    return (steps.cumsum(axis=1)[:, :-2] / _LINES_PER_ROW).round(5).clip(0, 1).astype(np.float32)


def _crossings(contours: Sequence[Doubles], shape: tuple[int, ...]) -> tuple[np.ndarray, Doubles, np.ndarray]:
    """Each one's line, place and contour, in the order of reading. A contour crosses a line an even number of times."""
    starts = np.concatenate(contours)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours])
    heights = [(points[:, 1] + 0.5) * _LINES_PER_ROW - 0.5 for points in (starts, ends)]
    first, last = np.ceil(np.sort(heights, axis=0)).clip(0, shape[0] * _LINES_PER_ROW).astype(int)
    counts = last - first
    edges = np.repeat(np.arange(len(starts)), counts)
    lines = np.arange(len(edges)) - np.repeat(counts.cumsum() - counts - first, counts)
    along = (lines - heights[0][edges]) / (heights[1] - heights[0])[edges]
    crossings = (starts[edges, 0] + along * (ends - starts)[edges, 0] + 0.5).clip(0, shape[1])
    order = np.lexsort((crossings, lines))
    owners = np.repeat(np.arange(len(contours)), list(map(len, contours)))[edges]
    return lines[order], crossings[order], owners[order]


def _nested(contours: Sequence[Doubles], owners: np.ndarray, areas: Doubles, alike: float) -> NDArray[np.bool_]:
    """Whether the stretch after each crossing is inside. Stretches within the same contours are judged together."""
    keys = np.random.default_rng(0).integers(2**63, size=len(contours))
    _, firsts, regions = np.unique(np.bitwise_xor.accumulate(keys[owners]), return_index=True, return_inverse=True)
    within = np.array(
        [np.flatnonzero(owners == owner).searchsorted(firsts, "right") % 2 > 0 for owner in range(len(keys))]
    )
    shared = (within * np.bincount(regions, areas)) @ within.T
    sizes = shared.diagonal()
    lengths = np.array([np.linalg.norm(contour - np.roll(contour, 1, axis=0), axis=1).sum() for contour in contours])
    apart = sizes + sizes[:, None] - 2 * shared
    are_alike = np.triu((apart < alike * lengths) & (apart < shared), 1)
    for first, second in np.argwhere(np.triu(apart < _THINNED * shared, 1) & ~are_alike):
        coarser, finer = sorted((contours[first], contours[second]), key=len)
        are_alike[first, second] = _lies_on(coarser, finer, alike)
    is_repeat = are_alike.any(axis=0)
    counts = (sizes > 0) & ~is_repeat
    holds = (shared >= _WITHIN * sizes) & (sizes[:, None] > sizes) & counts & counts[:, None]

    def united(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        outermost = np.flatnonzero(chosen & ~holds[chosen].any(axis=0))
        return np.any([np.zeros(len(firsts), bool), *map(region, outermost.tolist())], axis=0)

    @cache
    def region(contour: int) -> NDArray[np.bool_]:
        return within[contour] & ~united(holds[contour])

    return united(counts)[regions]


def _lies_on(points: Doubles, contour: Doubles, tolerance: float) -> bool:
    edges = np.roll(contour, -1, axis=0) - contour
    squares = np.maximum(np.square(edges).sum(axis=1), 1e-12)
    for point in points:
        along = (((point - contour) * edges).sum(axis=1) / squares).clip(0, 1)
        if np.linalg.norm(contour + along[:, None] * edges - point, axis=1).min() > tolerance:
            return False
    return True


def traced(coverage: NDArray[np.float32]) -> list[Doubles]:
    """Contours round the fullest pixels, which enclose as much as each separate part covers.

    Where the coverage is a half, they would shrink whatever is curved. The last point does not repeat the first.
    """
    from skimage import measure

    contours = []
    for part in measure.regionprops(measure.label(coverage > 1e-3)):
        values, inside = np.pad(coverage[part.slice] * part.image, 1), np.pad(part.image, 1)
        if values.max() < _LEAST_DEPTH:
            continue
        # Where a slice is half reached, all its pixels are alike, and the innermost go first.
        depth = scipy.ndimage.distance_transform_edt(inside)
        ranks = values * (_RIM_WEIGHT + (1 - _RIM_WEIGHT) * depth / depth.max())
        area = float(values.sum(dtype=float))
        least = np.sort(ranks[inside])[-max(round(area), 1)] * (1 - 1e-6)
        level = (least + ranks[ranks < least].max()) / 2
        lines = [line[:-1, ::-1] for line in measure.find_contours(ranks, level)]
        contours += [line + part.bbox[1::-1] - 1 for line in _with_area(lines, area)]
    return contours


def outlined(mask: NDArray[np.bool_]) -> list[Doubles]:
    """Contours along the edges of the pixels."""
    from skimage import measure

    contours = []
    for line in measure.find_contours(np.pad(mask, 1).astype(float), 0.5):
        # It joins the middles of edges. Between two of them lies a corner.
        before, after = line[:-1, ::-1] - 1, line[1:, ::-1] - 1
        turns = (before != after).all(axis=1)
        contours.append(np.where(before % 1 > 0, before, after)[turns])
    return contours


def _with_area(lines: list[Doubles], area: float) -> list[Doubles]:
    """Moved along their normals, by a part of a pixel. Holes run the other way round, and so count as negative."""
    for _ in range(4):
        chords = [np.roll(line, -1, axis=0) - np.roll(line, 1, axis=0) for line in lines]
        normals = [chord[:, ::-1] * (1, -1) for chord in chords]
        enclosed = sum((line * normal).sum() for line, normal in zip(lines, normals, strict=True)) / 4
        lengths = [np.maximum(np.linalg.norm(normal, axis=1, keepdims=True), 1e-9) for normal in normals]
        step = np.clip((np.copysign(area, enclosed) - enclosed) / (sum(map(np.sum, lengths)) / 2), -0.5, 0.5)
        lines = [line + step * normal / length for line, normal, length in zip(lines, normals, lengths, strict=True)]
    return lines
