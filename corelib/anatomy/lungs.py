"""A rough lung mask from CT, and its left and right halves.

It says where to look and where to crop. It is no segmentation: it holds the large airways and lacks dense tumours.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from corelib.errors import ChronoRegError
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.regridding import blurring_bands, coarsened, filtered, long_axes
from corelib.geometry.volume import adopt_volume
from corelib.kernels import cpu_kernels
from corelib.preprocessing.prepared_image import PreparedImage

Mask = NDArray[np.bool_]

_WORKING_MM = 3.0
# Air channels and couch shells thinner than twice this do not connect anything.
_THIN_MM = 4.0
# The part of a lung's surface that touches the body. For the air round the patient, it is under a half.
_LEAST_ENCLOSED = 0.6
_LEAST_LITRES = 0.2
_SMALLER_LUNG_SHARE = 0.15
_PARTING_DEPTHS_MM = (0, 3, 6, 9, 12, 15)


def find_lungs(scan: PreparedImage) -> Volume | None:
    """The large air spaces inside the body, on the scan's grid, or None. The scan is on the host."""
    if not long_axes(scan.grid).all():
        return None
    small = scan.on(cpu_kernels(), coarsened(scan.grid, _WORKING_MM))
    grid, values = small.grid, small.known_intensities()[0]
    if np.isnan(values).all():
        return None
    threshold = _air_threshold(values[np.isfinite(values)])
    air = values < threshold
    body = _grown(_largest(_worn(values >= threshold, _THIN_MM, grid)), 2 * _THIN_MM, grid) & (values >= threshold)

    cores, _ = scipy.ndimage.label(_worn(air, _THIN_MM, grid))
    litres = np.bincount(cores.ravel(), minlength=2)[1:] * grid.spacing_mm.prod() / 1e6
    distance_mm, owners = _nearest(cores, grid)
    spaces = (air & (distance_mm <= 3 * _THIN_MM) & (owners == label + 1) for label in np.flatnonzero(litres > 0.02))
    enclosed = [space for space in spaces if _enclosure(space, body, grid) >= _LEAST_ENCLOSED]
    largest = max((space.sum() for space in enclosed), default=0)
    if largest * grid.spacing_mm.prod() / 1e6 < _LEAST_LITRES:
        return None
    lungs = np.any([space for space in enclosed if space.sum() >= _SMALLER_LUNG_SHARE * largest], axis=0)
    # Closing takes the vessels in.
    lungs |= _worn(_grown(lungs, 1.5 * _THIN_MM, grid), 1.5 * _THIN_MM + 1, grid)
    return adopt_volume(_on(lungs, grid, scan.grid).astype(np.uint8), scan.grid)


def split_lungs(mask: Volume) -> dict[str, Volume]:
    """The patient's "left" and "right" lung. Several labels, such as lobes, are each kept whole."""
    inside = mask.array > 0
    labels = np.unique(mask.array[inside])
    if mask.grid.ndim == 3 and len(labels):
        left = _left_labels(mask, labels) if len(labels) > 1 else _left_part(inside, mask.grid)
        if left is not None and _side_by_side(left, inside & ~left, mask.grid):
            return {"left": Volume(left, mask.grid), "right": Volume(inside & ~left, mask.grid)}
    raise ChronoRegError(
        "There are not two lungs side by side.", "Tune the whole image, or give a lung mask with a label for each lung."
    )


def _left_labels(mask: Volume, labels: NDArray[np.generic]) -> Mask:
    places = np.array([_centre_mm(mask.array == label, mask.grid)[0] for label in labels])
    return np.isin(mask.array, labels[places > (places.min() + places.max()) / 2])


def _left_part(inside: Mask, full: Grid) -> Mask | None:
    """The lungs touch at the airways and in front of the heart, so they are worn down until they part."""
    grid = coarsened(full, _WORKING_MM)
    depth_mm = scipy.ndimage.distance_transform_edt(_on(inside, full, grid), grid.spacing_mm[::-1])
    for worn_mm in _PARTING_DEPTHS_MM:
        parts, _ = scipy.ndimage.label(depth_mm > worn_mm)
        sizes = np.bincount(parts.ravel(), minlength=3)[1:]
        second, first = np.argsort(sizes)[-2:]
        if sizes[second] > _SMALLER_LUNG_SHARE * sizes[first]:
            right, left = sorted((parts == first + 1, parts == second + 1), key=lambda part: _centre_mm(part, grid)[0])
            return inside & _on(_nearest(left + 2 * right, grid)[1] == 1, grid, full)
    return None


def _side_by_side(left: Mask, right: Mask, grid: Grid) -> bool:
    if not (left.any() and right.any()):
        return False
    apart = _centre_mm(left, grid) - _centre_mm(right, grid)
    return bool(apart[0] > 1.5 * np.linalg.norm(apart[1:]))


def _air_threshold(values: NDArray[np.float32]) -> float:
    """Midway between the medians of the dark and the bright voxels, so that no unit or offset is assumed."""
    threshold = float(values.mean())
    for _ in range(4):
        if not values.min() < threshold < values.max():
            break
        threshold = float(np.median(values[values < threshold]) + np.median(values[values >= threshold])) / 2
    return threshold


def _enclosure(space: Mask, body: Mask, grid: Grid) -> float:
    """The top and bottom of the scan do not count: it may end within the lungs."""
    sideways = [(0, 0) if axis == 2 - abs(grid.direction[2]).argmax() else (1, 1) for axis in range(3)]
    space, body = np.pad(_without_holes(space), sideways), np.pad(scipy.ndimage.binary_dilation(body), sideways)
    rim = scipy.ndimage.binary_dilation(space) & ~space
    return float((rim & body).sum() / max(rim.sum(), 1))


def _without_holes(mask: Mask) -> Mask:
    """Several times as quick as SciPy's own, which floods the outside layer by layer."""
    parts, _ = scipy.ndimage.label(~np.pad(mask, 1))
    return parts[1:-1, 1:-1, 1:-1] != parts[0, 0, 0]


def _grown(mask: Mask, distance_mm: float, grid: Grid) -> Mask:
    """Over a few voxels, joining shifted copies is far quicker than a distance transform."""
    reach = np.ceil(distance_mm / grid.spacing_mm[::-1]).astype(int)
    corners = np.argwhere(np.ones(2 * reach + 1))
    padded, grown = np.pad(mask, np.c_[reach, reach]), np.zeros_like(mask)
    for corner in corners[np.linalg.norm((corners - reach) * grid.spacing_mm[::-1], axis=1) <= distance_mm]:
        grown |= padded[tuple(map(slice, corner, corner + mask.shape))]
    return grown


def _worn(mask: Mask, distance_mm: float, grid: Grid) -> Mask:
    return ~_grown(~mask, distance_mm, grid)


def _nearest(labels: NDArray[np.integer], grid: Grid) -> tuple[NDArray[np.float64], NDArray[np.integer]]:
    """For each voxel, the distance to the nearest labelled one, and its label."""
    distance_mm, indices = scipy.ndimage.distance_transform_edt(labels == 0, grid.spacing_mm[::-1], return_indices=True)
    return distance_mm, labels[tuple(indices)]


def _largest(mask: Mask) -> Mask:
    parts, _ = scipy.ndimage.label(mask)
    return parts == np.bincount(parts.ravel(), minlength=2)[1:].argmax() + 1


def _centre_mm(mask: Mask, grid: Grid) -> Doubles:
    return grid.to_world([indices.mean() for indices in np.nonzero(mask)[::-1]])


def _on(mask: Mask, source: Grid, target: Grid) -> Mask:
    kernels = cpu_kernels()
    return filtered(kernels, kernels.upload(mask[None]), blurring_bands(source, target, 0))[0] >= 0.5
