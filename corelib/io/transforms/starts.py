"""An earlier registration, as the start of another."""

import logging
from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.composing import matrix_field
from corelib.geometry.field import components_of, field_on
from corelib.io import stored_registration
from corelib.io.dicom import objects, registrations
from corelib.io.dicom.objects import ImageRecord, References
from corelib.io.transforms import itk_transforms
from corelib.io.transforms.fields import read_field

# Above the rounding of a field's single precision.
_LINEAR_WITHIN_MM = 1e-3
# How surely a start was made for an image, from least to most.
_OTHER_FRAME, _UNLIKE, _ALIKE, _SAME = range(4)

_log = logging.getLogger(__name__)


def read_start(path: AnyPath, fixed: ImageRecord, moving: ImageRecord) -> Doubles | DisplacementField:
    """From fixed to moving points: a matrix where the mapping is linear, and otherwise a field.

    A result folder or a DICOM registration names its images, which are checked. A transform file does not.
    """
    grid = Grid(**fixed["grid"])
    start: Doubles | DisplacementField | None = None
    with reading(path) as source:
        if objects.modality_of(source):
            start = _from_dicom(source, fixed, moving)
        elif source.is_file() and source.name.lower().endswith(itk_transforms.SUFFIXES):
            start = itk_transforms.read_matrix(source)
    if start is None:
        start = _from_folder(source, fixed, moving) if source.is_dir() else read_field(source, grid=grid)
    if (ndim := start.grid.ndim if isinstance(start, DisplacementField) else len(start) - 1) != grid.ndim:
        raise ChronoRegError(f"{source}: It is {ndim}D, and the images are {grid.ndim}D.", "Give a start for them.")
    return _simplest(start) if isinstance(start, DisplacementField) else start


def _from_folder(folder: Path, fixed: ImageRecord, moving: ImageRecord) -> DisplacementField:
    stored = stored_registration.read_registration(folder)
    likeness = [[_likeness(earlier, image) for image in (fixed, moving)] for earlier in (stored.target, stored.source)]
    with reading(folder):
        _check_images(likeness, folder)
    return stored.field


def _from_dicom(path: Path, fixed: ImageRecord, moving: ImageRecord) -> DisplacementField:
    # A rigid object is sampled on this grid, and keeps its matrix.
    unit = Grid(shape=(2, 2, 2), spacing_mm=(1, 1, 1))
    field, *named = registrations.read_registration(path, unit, (fixed, moving))
    _check_images([[_named_likeness(references, image) for image in (fixed, moving)] for references in named], path)
    return field


def _likeness(earlier: ImageRecord, image: ImageRecord) -> int:
    if earlier.get("frame_uid") and image.get("frame_uid"):
        uids = [earlier["frame_uid"]], [earlier["series_uid"]], earlier.get("instance_uids", ())
        return _named_likeness(References(*map(frozenset, uids)), image)
    if Grid(**earlier["grid"]) != Grid(**image["grid"]):
        return _UNLIKE
    return _SAME if earlier.get("image") == image.get("image") else _ALIKE


def _named_likeness(references: References, image: ImageRecord) -> int:
    if references.is_on(image):
        return _SAME
    if not (references.frames and image.get("frame_uid")):
        return _UNLIKE
    return _ALIKE if image["frame_uid"] in references.frames else _OTHER_FRAME


def _check_images(likeness: list[list[int]], path: Path) -> None:
    """Rows are the start's fixed and moving image, and columns those at hand.

    A start for other series of the same two examinations is often meant, so that gets only a warning.
    """
    straight, crossed = np.diag(likeness), np.diag(np.fliplr(likeness))
    if crossed.min() > max(straight.max(), _UNLIKE):
        raise ChronoRegError(
            "It is the wrong way round: its fixed image is the moving one here.",
            "Swap the images, or export its inverse and start from that.",
        )
    for role, alike in zip(("fixed", "moving"), straight, strict=True):
        if alike == _OTHER_FRAME:
            raise ChronoRegError(
                f"It was made in another frame of reference than the {role} image.", "Give a start for these images."
            )
    if doubted := [role for role, alike in zip(("fixed", "moving"), straight, strict=True) if alike != _SAME]:
        _log.warning(
            "The start %r may have been made for another %s image. Check that it suits these.",
            path.resolve().name,
            " and ".join(doubted),
        )


def _simplest(field: DisplacementField) -> Doubles | DisplacementField:
    """Other programs' fields have no initial matrix, and get the one that fits best."""
    fitted = field_on(field, field.grid)
    for matrix in (field.initial_matrix, fitted.initial_matrix):
        if abs(components_of(field) - components_of(matrix_field(matrix, field.grid))).max() < _LINEAR_WITHIN_MM:
            return matrix
    return fitted if np.array_equal(field.initial_matrix, np.eye(field.grid.ndim + 1)) else field
