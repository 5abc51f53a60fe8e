"""A field from whatever holds one, and what is made of fields."""

from __future__ import annotations

import os

from numpy.typing import ArrayLike

from corelib import alignment
from corelib.api.images import about, library_of
from corelib.files import AnyPath
from corelib.geometry import DisplacementField, Grid, composing
from corelib.geometry.arrays import finite_array
from corelib.geometry.foreign import NibabelImage, SimpleITKImage, SimpleITKTransform
from corelib.registration.result import Registration
from corelib.settings.checking import checked

FieldLike = Registration | DisplacementField | AnyPath | SimpleITKTransform | SimpleITKImage | NibabelImage


@checked
def compose(first: FieldLike, second: FieldLike) -> DisplacementField:
    """The field on `first`'s grid that takes points through `first` and then through `second`.

    If `first` registers A (fixed) with B, and `second` B (fixed) with C, the result registers A with C.
    Points that leave `second`'s grid follow its initial matrix, as in `to_moving`.
    """
    start = field_from(first, "first")
    return composing.compose(start, field_from(second, "second", start.grid))


@checked
def rigid_parameters(matrix: ArrayLike, isocentre_mm: ArrayLike) -> alignment.RigidParameters:
    """The shifts and rotations of a 4 x 4 matrix from fixed to moving points, about an isocentre in the fixed image."""
    return alignment.rigid_parameters(
        finite_array("matrix", matrix, (4, 4)), finite_array("isocentre_mm", isocentre_mm, (3,))
    )


def field_from(given: FieldLike, name: str, grid: Grid | None = None) -> DisplacementField:
    """A transform that is no field is sampled on `grid`."""
    if isinstance(given, Registration | DisplacementField):
        return given.field if isinstance(given, Registration) else given
    if isinstance(given, str | os.PathLike):
        from corelib.io import read_field

        return read_field(given, grid=grid)
    with about(name):
        if not isinstance(given, SimpleITKTransform):
            return library_of(given).field_of(given, name)
        from corelib.io.transforms.itk_transforms import field_of

        return field_of(given, grid)
