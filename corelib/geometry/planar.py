"""A structure's coverage from its closed contours, whichever planes they lie in."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from corelib.geometry.arrays import Doubles, affine
from corelib.geometry.contours import filled
from corelib.geometry.grid import Grid, box_round, grid_from_affine
from corelib.geometry.regridding import resolution_along
from corelib.geometry.sampling import parts_for, step_for, subdivided
from corelib.geometry.slabs import slab_edges, slab_overlaps
from corelib.geometry.structures import MOST_PARTS, SAMPLES, boxed
from corelib.geometry.volume import Volume

_SAME_PLANE_MM, _FINEST_MM = 0.1, 0.4
# In slices.
_FLAT, _ON_SLICE, _APART = 0.2, 0.1, 0.3

_log = logging.getLogger(__name__)


def coverage_of(
    name: str, contours: Sequence[Doubles], image: Grid, slices: Doubles, *, exclusive: bool
) -> Volume | None:
    """`slices` are the places of the image's own slices along its grid's z. Each contour stands for a slab."""
    if not (contours := [_one_lap(contour) for contour in contours if len(contour) > 2]):
        return None
    frame = (
        image
        if 2 * sum(_is_flat(contour, image) for contour in contours) >= len(contours)
        else _frame_of(contours, image)
    )
    flat = [contour for contour in contours if _is_flat(contour, frame)]
    if len(flat) < len(contours):
        _log.warning(
            "%d contours of %r are not parallel to its others, and are left out.", len(contours) - len(flat), name
        )
    if not flat:
        return None
    points = np.concatenate(flat)
    if image.contains(points).mean() < 0.99 or not all(image.contains(contour).any() for contour in flat):
        _log.warning("%r reaches beyond its image, and is cut off there.", name)
    heights = np.array([frame.to_index(contour)[:, 2].mean() for contour in flat])
    planes, members = _planes(heights, _SAME_PLANE_MM / frame.spacing_mm[2])
    if frame is image and (nearest := _own_slices(name, planes, slices)) is not None:
        members, edges = nearest[members], slab_edges(slices)
    else:
        usual = float(np.median(np.diff(planes))) if len(planes) > 1 else 1.0
        count = round((planes[-1] - planes[0]) / usual) + 3
        lattice = frame.index_to_world @ affine(np.diag([1, 1, usual]), (0, 0, planes[0] - usual))
        frame = grid_from_affine((count, *frame.shape[1:]), lattice)
        edges = slab_edges((planes - planes[0]) / usual + 1, widest_gap=1.75)
    by_slab = defaultdict(list)
    for slab, contour in zip(members.tolist(), flat, strict=True):
        by_slab[slab].append(contour)
    by_slab.pop(-1, None)
    if not (coverage := _painted(by_slab, edges, frame, points, exclusive)):
        _log.warning("The contours of %r enclose nothing of the image.", name)
    return coverage


def _one_lap(contour: Doubles) -> Doubles:
    """One that runs round twice would cancel itself."""
    for start in np.flatnonzero((contour == contour[0]).all(axis=1)):
        if 2 < start <= len(contour) / 2 and np.array_equal(contour[start:], contour[:-start]):
            return contour[:start]
    return contour


def _painted(
    by_slab: dict[int, list[Doubles]], edges: Doubles, frame: Grid, points: Doubles, exclusive: bool
) -> Volume | None:
    """On pixels that are finer than the image's, so that a small structure keeps its shape."""
    box, part = box_round(frame, points, frame.spacing_mm * (2, 2, np.diff(edges).max() + 1))
    fine = subdivided(part, (*parts_for(part, max(step_for(part, SAMPLES), _FINEST_MM), MOST_PARTS)[:2], 1))
    shares, values = slab_overlaps(edges, frame.shape[0])[box[0]], np.zeros(fine.shape, np.float32)
    alike = _SAME_PLANE_MM / max(fine.spacing_mm[:2])
    for slab, contours in by_slab.items():
        pixels = filled(
            [fine.to_index(contour)[:, :2] for contour in contours],
            fine.shape[1:],
            alike=min(alike, 0.3),
            exclusive=exclusive,
        )
        for z in np.flatnonzero(shares[:, slab]):
            values[z] += np.float32(shares[z, slab]) * pixels
    return boxed(values, fine)


def _is_flat(contour: Doubles, frame: Grid) -> bool:
    return bool(np.ptp(frame.to_index(contour)[:, 2]) <= 2 * _FLAT)


def _frame_of(contours: Sequence[Doubles], image: Grid) -> Grid:
    """A grid round them whose slices are parallel to the largest."""
    largest, points = max(contours, key=lambda contour: np.ptp(contour, axis=0).sum()), np.concatenate(contours)
    axes = np.linalg.svd(largest - largest.mean(axis=0), full_matrices=False)[2].T
    spacing = np.array([*[image.spacing_mm.min()] * 2, resolution_along(image, axes)[2]])
    low, high = (points @ axes).min(axis=0) - 2 * spacing, (points @ axes).max(axis=0) + 2 * spacing
    shape = (np.ceil((high - low) / spacing)[::-1] + 1).tolist()
    return Grid(shape=shape, spacing_mm=spacing, origin_mm=axes @ low, direction=axes)


def _planes(heights: Doubles, tolerance: float) -> tuple[Doubles, np.ndarray]:
    """The distinct heights, rising, and which of them each contour has."""
    order, members = np.argsort(heights), np.empty(len(heights), int)
    members[order] = np.cumsum(np.diff(heights[order], prepend=heights.min()) > tolerance)
    return np.bincount(members, heights) / np.bincount(members), members


def _in_runs(gaps: Doubles) -> np.ndarray:
    """Whether each is about as wide as one beside it."""
    are_equal = np.isclose(gaps[:-1], gaps[1:], rtol=0.1)
    return (np.append(are_equal, False) | np.append(False, are_equal))[: len(gaps)]


def _own_slices(name: str, planes: Doubles, slices: Doubles) -> np.ndarray | None:
    """The slice of each plane, or -1 beyond the image. None where the contours have planes of their own."""
    edges = slab_edges(slices)
    nearest = np.where((edges[0, 0] <= planes) & (planes < edges[-1, 1]), edges[:, 1].searchsorted(planes, "right"), -1)
    within = nearest[nearest >= 0]
    offsets = (planes[nearest >= 0] - slices[within]) / np.diff(edges)[within, 0]
    astray = int((abs(offsets) > _ON_SLICE).sum())
    is_crowded = (np.diff(within) == 0) & (np.diff(offsets) > _APART)
    # Planes of another scan come in runs of equal gaps. Strays do not.
    is_doubtful = is_crowded if is_crowded.any() else np.full_like(is_crowded, 3 * astray > len(within))
    if 2 * (is_doubtful & _in_runs(np.diff(planes[nearest >= 0]))).sum() > is_doubtful.sum():
        _log.warning("%r was drawn on other planes than the image's slices, and is read in those.", name)
        return None
    if astray:
        _log.warning(
            "%r has contours off the image's slices, in %d planes. Each is taken as on the nearest.", name, astray
        )
    if len(steps := np.diff(np.unique(within))) > 2 and np.median(steps) > 1:
        _log.warning(
            "%r is not drawn on every slice, and the gaps stay empty. Interpolate it where it was drawn.", name
        )
    return nearest
