"""Leaving out what lies beyond a CBCT's field of view."""

from dataclasses import replace

import numpy as np

from corelib.geometry import Volume
from corelib.kernels import Kernels, cpu_kernels
from corelib.preprocessing.field_of_view import field_of_view
from corelib.preprocessing.prepared_image import PreparedImage

# A CT's field of view is a plain cylinder that is chosen to hold the anatomy. A CBCT's detector allows about this.
_WIDEST_PLAIN_MM = 280.0


def cone_beam_view(volume: Volume) -> np.typing.NDArray[np.bool_] | None:
    """On its 3D grid. None unless it is a CBCT."""
    inside = field_of_view(volume)
    return None if inside is None or _is_wide_cylinder(inside, volume) else inside


def within_field_of_view(image: PreparedImage, volume: Volume, kernels: Kernels | None = None) -> PreparedImage:
    """`image`, prepared from `volume` by `kernels`. Unless that is a CBCT, it comes back as it is."""
    if (inside := cone_beam_view(volume)) is None:
        return image
    known = (kernels or cpu_kernels()).copy_of(inside[None])
    if image.known is not None:
        known *= image.known
    return replace(image, intensities=image.intensities * known, known=known, is_cone_beam=True)


def _is_wide_cylinder(inside: np.typing.NDArray[np.bool_], volume: Volume) -> bool:
    for axis in range(3):
        slices = np.moveaxis(inside, axis, 0)
        if all(np.array_equal(slices[len(slices) // 2], end) for end in (slices[0], slices[-1])) and slices[0].any():
            spacing_mm = np.delete(volume.grid.spacing_mm[::-1], axis)
            return bool(max(slices[0].sum(axis=a).max() * spacing_mm[a] for a in (0, 1)) > _WIDEST_PLAIN_MM)
    return False
