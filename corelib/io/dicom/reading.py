"""One DICOM series as a volume. Its geometry comes from the slices' positions, never from thickness tags."""

import logging
import re
from collections import defaultdict
from typing import Any

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.volume import adopt_volume
from corelib.io.dicom.naming import series_label
from corelib.io.dicom.pixels import stored_frames
from corelib.io.dicom.slices import Slice, find_series
from corelib.io.dicom.stacks import stacked, without_strays
from corelib.io.images.itk_images import itk_reading
from corelib.io.images.raw import holds_int16
from corelib.io.integrity import check_size
from corelib.preprocessing.cohort import Image

_RESCALING = ("RescaleSlope", "RescaleIntercept")

_log = logging.getLogger(__name__)


def read_series(path: AnyPath, series: str | None) -> tuple[Volume, dict[str, Any]]:
    return read_slices(find_series(checked_path(path), series))


def read_slices(slices: list[Slice]) -> tuple[Volume, dict[str, Any]]:
    """The volume, the UIDs by which other objects refer to it, and its description and date."""
    slices, strays = without_strays(slices)
    stack = stacked(slices)
    if strays:
        names = ", ".join(one.name for one in strays[:5])
        _log.warning("%d images of a DICOM series are not of its volume, and are left out: %s.", len(strays), names)
    check_size(stack.grid.shape, 4)
    voxels, uids = _rescaled(stack.slices), series_uids(stack.slices)
    if stack.places is not None:
        voxels, uids["slice_places"] = _evened(voxels, stack.places), stack.places.tolist()
    return adopt_volume(voxels.astype(np.int16) if holds_int16(voxels) else voxels, stack.grid), uids


def _rescaled(slices: list[Slice]) -> np.ndarray:
    voxels = np.empty((len(slices), slices[0].header.Rows, slices[0].header.Columns), np.float32)
    by_file = defaultdict(list)
    for index, one in enumerate(slices):
        by_file[one.path].append((index, one))
    for path, in_file in by_file.items():
        try:
            frames = stored_frames(path)
        except ChronoRegError as error:
            raise error.about(path.name) from error
        for index, one in in_file:
            slope, intercept = (one.numbers(name, 1)[0] if one.text(name) else 0 for name in _RESCALING)
            voxels[index] = frames[one.frame or 0] * (slope or 1.0) + intercept
    return voxels


def _evened(voxels: np.ndarray, places: Doubles) -> np.ndarray:
    even = np.empty((round(places[-1]) + 1, *voxels.shape[1:]), np.float32)
    for index, place in enumerate(np.interp(range(len(even)), places, range(len(places)))):
        below = min(int(place), len(places) - 2)
        even[index] = voxels[below] + (place - below) * (voxels[below + 1] - voxels[below])
    return even


def series_uids(slices: list[Slice]) -> dict[str, Any]:
    keywords = {
        "series": "SeriesInstance",
        "frame": "FrameOfReference",
        "study": "StudyInstance",
        "sop_class": "SOPClass",
    }
    return {
        **{f"{name}_uid": slices[0].text(f"{keyword}UID") for name, keyword in keywords.items()},
        "modality": slices[0].text("Modality"),
        **series_label(slices[0].path),
        "first_file": str(slices[0].path.absolute()),
        "instance_uids": [one.text("SOPInstanceUID") for one in slices],
        **({"frame_numbers": [(one.frame or 0) + 1 for one in slices]} if slices[0].frame is not None else {}),
    }


def read_projection(path: AnyPath) -> Image | None:
    """A lone radiograph or photograph, which has no place in the patient. None for anything else."""
    first, *others = find_series(checked_path(path), None)
    is_colour = first.header.get("SamplesPerPixel", 1) != 1
    if others or int(first.header.get("NumberOfFrames") or 1) > 1:
        return None
    if not is_colour and all(map(first.text, ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"))):
        return None
    with itk_reading(first.path) as name:
        pixels = sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO"))[0]
    spacing = next(
        (name for name in ("PixelSpacing", "ImagerPixelSpacing") if re.search("[1-9]", first.text(name))), None
    )
    if pixels.ndim == 3 or not spacing:
        return pixels
    return adopt_volume(pixels, Grid(shape=pixels.shape, spacing_mm=first.numbers(spacing, 2)[::-1]))
