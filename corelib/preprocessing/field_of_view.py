"""A CBCT's field of view: a cylinder with cone ends, beyond which the scanner writes one constant.

That constant is often the value of air, to which the air round the patient is clipped too. So the wall shows only
where it cuts the patient, and a circle is fitted to that arc.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles

_FEWEST_SLICES, _SAMPLED_SLICES = 8, 24
_TRIED_CIRCLES = 300
_DEGREES_PER_SECTOR = 3
# Any smooth outline stays within a voxel of a circle for an arc in proportion to sqrt(voxel / radius).
_LEAST_WALL_DEGREES, _CHANCE_DEGREES = 60, 900
_LEAST_CONE_DEGREES = 45
_MOST_BEYOND_WALL = 5e-4
# The outermost voxels are partly empty, or bright from truncated projections.
_RIM_VOXELS = 2.5
_PADDING_AT_MOST = -1900


def field_of_view(volume: Volume) -> NDArray[np.bool_] | None:
    """The voxels within a round field of view, less its rim, or None where the image shows no such edge.

    The cylinder must lie along one of the array's axes. A CT's plain cylinder within padding gives None, because
    padding is known by its value.
    """
    if volume.grid.ndim != 3 or min(volume.grid.shape) < _FEWEST_SLICES:
        return None
    values, counts = np.unique(volume.array[np.ix_(*[(0, -1)] * 3)], return_counts=True)
    fill = values[counts.argmax()]
    if counts.max() < 4 or not np.isfinite(fill):
        return None
    for axis in range(3):
        slices, spacing_mm = np.moveaxis(volume.array, axis, 0), np.delete(volume.grid.spacing_mm[::-1], axis)
        inside = _cylinder_with_cones(slices, fill, spacing_mm)
        if inside is not None:
            return np.ascontiguousarray(np.moveaxis(inside, 0, axis))
    return None


def _cylinder_with_cones(slices: NDArray[Any], fill: float, spacing_mm: Doubles) -> NDArray[np.bool_] | None:
    measured = slices[:: -(-len(slices) // _SAMPLED_SLICES)] != fill
    measured = measured[measured.any(axis=(1, 2))]
    counts, voxel_mm = measured.sum(axis=0, dtype=np.uint8), float(spacing_mm.max())
    wall = _fitted_circle(_outline(counts > len(measured) / 2) * spacing_mm, voxel_mm)
    if wall is None or len(measured) < _FEWEST_SLICES / 2:
        return None
    centre, radius = wall
    rows, columns = np.indices(counts.shape, sparse=True)
    offsets = (rows * spacing_mm[0] - centre[0]) + 1j * (columns * spacing_mm[1] - centre[1])
    distances = abs(offsets).astype(np.float32)
    if counts[distances > radius + voxel_mm].sum() > _MOST_BEYOND_WALL * counts.sum():
        return None
    ends = (_cone_radii(slices[::way], fill, offsets, radius, voxel_mm)[::way] for way in (1, -1))
    radii = np.minimum(*ends)
    if fill <= _PADDING_AT_MOST and not ((radii > 0) & (radii < radius)).any():
        return None
    radii = np.pad(radii, 1, "edge")
    radii = np.minimum(radii[:-2], radii[2:]) - _RIM_VOXELS * voxel_mm
    return np.asarray(distances < radii[:, None, None])


def _outline(inside: NDArray[np.bool_]) -> Doubles:
    """Where each row and column enters and leaves the region, as indices. The image's own border does not count."""
    points = []
    for way, lines in ((1, inside), (-1, inside.T)):
        numbers, last = np.flatnonzero(lines.any(axis=1)), lines.shape[1] - 1
        for places in (lines[numbers].argmax(axis=1) - 0.5, last + 0.5 - lines[numbers, ::-1].argmax(axis=1)):
            points.append(np.column_stack([numbers, places])[(places > 0) & (places < last), ::way])
    return np.vstack(points)


def _fitted_circle(points: Doubles, voxel_mm: float) -> tuple[Doubles, float] | None:
    """By RANSAC, the centre and radius of a circle that has a long arc of the points on it, and few beyond it."""
    if len(points) < _LEAST_WALL_DEGREES / _DEGREES_PER_SECTOR:
        return None
    # |p|^2 = 2 c . p + r^2 - |c|^2 is linear in its three unknowns.
    design, squares = np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(axis=1)
    triples = np.random.default_rng(0).integers(len(points), size=(_TRIED_CIRCLES, 3))
    triples = triples[abs(np.linalg.det(design[triples])) > voxel_mm**2]
    if not len(triples):
        return None
    circles = np.linalg.solve(design[triples], squares[triples, None])[..., 0]
    for _ in range(3):
        radii = np.sqrt(circles[:, 2:] + (circles[:, :2] ** 2).sum(axis=1, keepdims=True))
        beyond = (squares - circles @ design.T) / (2 * radii * voxel_mm)
        near = abs(beyond) < 0.7
        on_circle = near[(near.sum(axis=1) - (beyond > 2).sum(axis=1)).argmax()]
        if on_circle.sum() < 3:
            return None
        circles = np.linalg.lstsq(design[on_circle], squares[on_circle], rcond=None)[0][None]
    centre = circles[0, :2]
    offsets = (points[on_circle] - centre) @ (1, 1j)
    radius = float(abs(offsets).mean())
    least = max(_LEAST_WALL_DEGREES, _CHANCE_DEGREES * (voxel_mm / radius) ** 0.5)
    return (centre, radius) if _degrees_covered(offsets) >= least else None


def _cone_radii(slices: NDArray[Any], fill: float, offsets: NDArray[Any], radius: float, voxel_mm: float) -> Doubles:
    """The radius of each slice, from one end until the wall is reached. `offsets` are complex, from the axis."""
    radii, distances = np.full(len(slices), radius), abs(offsets)
    for index, voxels in enumerate(slices):
        measured = voxels != fill
        reach = float(distances[measured].max(initial=0))
        if reach > radius - voxel_mm:
            break
        rim = offsets[measured & (distances > reach - 1.5 * voxel_mm)]
        # A slice that is not round is a patient in clipped air.
        if reach < 10 * voxel_mm or _degrees_covered(rim) >= _LEAST_CONE_DEGREES:
            radii[index] = reach
    return np.minimum.accumulate(radii[::-1])[::-1]


def _degrees_covered(offsets: NDArray[Any]) -> int:
    return _DEGREES_PER_SECTOR * len(np.unique(np.angle(offsets, deg=True) // _DEGREES_PER_SECTOR))
