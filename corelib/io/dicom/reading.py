"""One DICOM series as a volume. Its geometry comes from the slices' positions, never from thickness tags."""

import re
from typing import Any

import numpy as np
import SimpleITK as sitk

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, checked_path
from corelib.geometry import Grid, Volume
from corelib.geometry.arrays import affine
from corelib.geometry.cohort import Image
from corelib.geometry.grid import grid_from_affine
from corelib.geometry.volume import adopt_volume
from corelib.io.dicom.slices import Slice, find_series
from corelib.io.integrity import check_size
from corelib.io.itk_images import itk_reading
from corelib.io.raw import holds_int16

# Positions are stored as rounded decimals.
_POSITION_TOLERANCE_MM = 0.02
_STEP_TOLERANCE = 0.05


def read_series(path: AnyPath, series: str | None) -> tuple[Volume, dict[str, Any]]:
    return read_slices(find_series(checked_path(path), series))


def read_slices(slices: list[Slice]) -> tuple[Volume, dict[str, Any]]:
    """The volume, and the UIDs by which other objects refer to it."""
    _check_alike(slices)
    along_x, along_y = slices[0].numbers("ImageOrientationPatient", 6).reshape(2, 3)
    normal = np.cross(along_x, along_y)
    slices.sort(key=lambda one: float(one.numbers("ImagePositionPatient", 3) @ normal))
    grid = _grid(slices)
    check_size(grid.shape, 4)

    voxels = np.empty(grid.shape, np.float32)
    for index, one in enumerate(slices):
        try:
            with itk_reading(one.path) as name:
                image = sitk.ReadImage(name, sitk.sitkFloat32, "GDCMImageIO")
        except ChronoRegError as error:
            raise ChronoRegError(f"{one.path.name}: {error}") from error
        voxels[index] = sitk.GetArrayViewFromImage(image)[0]
    return adopt_volume(voxels.astype(np.int16) if holds_int16(voxels) else voxels, grid), series_uids(slices)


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
        "first_file": str(slices[0].path.absolute()),
        "instance_uids": [one.text("SOPInstanceUID") for one in slices],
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


def _check_alike(slices: list[Slice]) -> None:
    first = slices[0]
    for one in slices:
        if int(one.header.get("NumberOfFrames") or 1) > 1 or one.header.get("SamplesPerPixel", 1) != 1:
            raise ChronoRegError(
                f"{one.path.name} is a multi-frame or colour image, which cannot be read. Convert it to NIfTI or NRRD."
            )
        if ("RescaleIntercept" in one.header) != ("RescaleIntercept" in first.header):
            raise ChronoRegError(
                f"Only one of {first.path.name} and {one.path.name} has a RescaleIntercept. Export the series again."
            )
        for keyword, count in (("Rows", 1), ("Columns", 1), ("PixelSpacing", 2), ("ImageOrientationPatient", 6)):
            if abs(one.numbers(keyword, count) - first.numbers(keyword, count)).max() > 1e-3:
                raise ChronoRegError(
                    f"{first.path.name} and {one.path.name} differ in {keyword}, so they are not one volume. "
                    "Put the slices of each volume in a folder of their own."
                )


def _grid(slices: list[Slice]) -> Grid:
    first = slices[0]
    along_x, along_y = first.numbers("ImageOrientationPatient", 6).reshape(2, 3)
    between_rows, between_columns = first.numbers("PixelSpacing", 2)
    positions = np.array([one.numbers("ImagePositionPatient", 3) for one in slices])
    step = np.cross(along_x, along_y)
    if len(slices) > 1:
        _check_even(slices, positions)
        # With a tilted gantry this step is not along the normal; the grid is then sheared, as the scan is.
        step = (positions[-1] - positions[0]) / (len(slices) - 1)
    axes = np.transpose([along_x * between_columns, along_y * between_rows, step])
    return grid_from_affine((len(slices), first.header.Rows, first.header.Columns), affine(axes, positions[0]))


def _check_even(slices: list[Slice], positions: np.ndarray) -> None:
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)

    def names(gap: int) -> str:
        return f"{slices[gap].path.name} and {slices[gap + 1].path.name}"

    if gaps.min() < 1e-3:
        raise ChronoRegError(
            f"{names(int(gaps.argmin()))} lie at the same position: the series holds a duplicate slice, or several "
            "phases or echoes. Put the slices of one volume in a folder of their own."
        )
    usual = np.quantile(gaps, 0.5, method="lower")
    tolerance = _POSITION_TOLERANCE_MM + _STEP_TOLERANCE * usual
    worst = int(abs(gaps - usual).argmax())
    drift = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(slices)), axis=1).max()
    if abs(gaps[worst] - usual) > 2 * tolerance or drift > tolerance:
        raise ChronoRegError(
            f"A slice is missing, or the slices are unevenly spaced: {names(worst)} are {gaps[worst]:.2f} mm apart, "
            f"the others {usual:.2f} mm, and slices lie up to {drift:.2f} mm off an even stack. "
            "Export the whole series again, or resample it."
        )
