"""Spatial Registration objects. Each entry's matrix leads from its own frame of reference to the object's."""

from functools import reduce

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.geometry.arrays import Doubles, finite_array
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord, References

_Entry = tuple[References, Doubles]


def rigid_mapping(
    dataset: Dataset, images: tuple[ImageRecord, ImageRecord] | None
) -> tuple[Doubles, References, References]:
    """The matrix from fixed to moving points, and what the object says of those images."""
    own_frames = objects.uids_in([dataset], "FrameOfReferenceUID")
    entries = list(map(_entry, dataset.RegistrationSequence))
    # The entry for its own frame may be left out.
    if not any(_is_own(entry, own_frames) for entry in entries):
        entries.append((References(own_frames), np.eye(4)))
    fixed, moving = _by_uids(entries, images) or _by_frame(entries, own_frames)
    return np.linalg.inv(moving[1]) @ fixed[1], fixed[0], moving[0]


def _entry(item: Dataset) -> _Entry:
    steps = [
        finite_array("FrameOfReferenceTransformationMatrix", step.FrameOfReferenceTransformationMatrix, (16,))
        for step in item.MatrixRegistrationSequence[0].MatrixSequence
    ]
    # The first of the sequence is applied first.
    matrix = reduce(lambda done, step: step.reshape(4, 4) @ done, steps, np.eye(4))
    if not np.allclose(matrix[3], (0, 0, 0, 1)) or abs(np.linalg.det(matrix)) < 1e-6:
        raise ChronoRegError("Its matrix is not a rigid or affine mapping, row by row.", "Export it again.")
    images = objects.image_uids(item.get("ReferencedImageSequence"))
    return References(objects.uids_in([item], "FrameOfReferenceUID"), images=images), matrix


def _is_own(entry: _Entry, own_frames: frozenset[str]) -> bool:
    return np.allclose(entry[1], np.eye(4), atol=1e-6) and entry[0].frames <= own_frames


def _by_uids(entries: list[_Entry], images: tuple[ImageRecord, ImageRecord] | None) -> tuple[_Entry, _Entry] | None:
    """So it serves in either direction, and between any two of several images."""
    if not images or not all("series_uid" in image for image in images):
        return None
    chosen = []
    for image in images:
        named = [entry for entry in entries if entry[0].is_on(image)]
        framed = [entry for entry in entries if image["frame_uid"] in entry[0].frames]
        unnamed = [entry for entry in framed if not entry[0].images]
        chosen += [found[0] for found in (named, framed, unnamed) if len(found) == 1][:1]
    return (chosen[0], chosen[1]) if len(chosen) == 2 and chosen[0] is not chosen[1] else None


def _by_frame(entries: list[_Entry], own_frames: frozenset[str]) -> tuple[_Entry, _Entry]:
    if len(entries) != 2:
        raise ChronoRegError(
            f"It relates {len(entries)} images.", "Import it with two of its DICOM series as FIXED and MOVING."
        )
    fixed, moving = sorted(entries, key=lambda entry: not _is_own(entry, own_frames))
    return fixed, moving
