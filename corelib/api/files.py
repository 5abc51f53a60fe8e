"""Reading and writing images, fields, points and cohorts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from numpy.typing import ArrayLike

from corelib import io
from corelib.api.fields import FieldLike, field_from
from corelib.api.origins import origin_of
from corelib.files import AnyPath
from corelib.geometry import DisplacementField, Landmarks
from corelib.geometry.arrays import finite_array
from corelib.geometry.volume import GridLike, ImageLike, grid_from, volume_from
from corelib.preprocessing.cohort import CohortRow
from corelib.results.verdict import Verdict
from corelib.settings.checking import check_options, checked
from corelib.settings.declaring import options_of
from corelib.settings.inputs import VisitColumns

read_cohort = checked(io.read_cohort)
read_image = checked(io.read_image)


@checked
def write_volume(volume: ImageLike, path: AnyPath, *, dicom_modality: str | None = None) -> None:
    """Write .nrrd, .mha, .nii, .nii.gz or raw .img; or, with `dicom_modality` "CT" or "MR", a new DICOM folder.

    corelib.write_volume(result.field.warp(moving), "warped.nii.gz")
    """
    taken = volume_from(volume, "volume")
    io.write_volume(taken, path, dicom_modality=dicom_modality, verdict=origin_of(taken).verdict)


@checked
def read_field(path: AnyPath, *, grid: GridLike | None = None) -> DisplacementField:
    """Read a result folder, a vector image as ITK writes it, an ITK transform file, or a DICOM registration.

    A rigid registration, or a transform file that holds anything but one displacement field, is sampled on `grid`,
    which may be the fixed image.

        field = corelib.read_field("run")
    """
    return io.read_field(path, grid=None if grid is None else grid_from(grid, "grid"))


@checked
def write_field(field: FieldLike, path: AnyPath) -> None:
    """Write .nrrd, .mha, .nii, .nii.gz or ITK's .h5. Only the first two keep the initial matrix.

    corelib.write_field(result.field, "displacement.nrrd")
    """
    io.write_field(field_from(field, "field"), path)


@checked
def write_matrix(matrix: ArrayLike, path: AnyPath, *, verdict: Mapping[str, Any] | None = None) -> None:
    """Write an affine matrix from fixed to moving points as an ITK transform: .tfm, .txt, .mat or .h5.

    `verdict`, that block of a result.json, becomes a comment in the first two.
    """
    from corelib.io.transforms import matrices

    side = 3 if len(finite_array("matrix", matrix, (None, None))) == 3 else 4
    matrices.write_matrix(finite_array("matrix", matrix, (side, side)), path, verdict=cast(Verdict | None, verdict))


@checked
def read_landmarks(path: AnyPath, *, grid: GridLike | None = None, coordinates: str | None = None) -> Landmarks:
    """Read Slicer markups, an elastix point file, or a table of numbers.

    `grid` is the image which the points belong to, or its grid; voxel indices need it. `coordinates` says what
    the numbers mean where the file does not: "lps", "ras", "index0", "index1" or "image-mm".

        points = corelib.read_landmarks("points.csv", grid=fixed, coordinates="index0")
    """
    return io.read_landmarks(path, grid=None if grid is None else grid_from(grid, "grid"), coordinates=coordinates)


@checked
def write_landmarks(landmarks: Landmarks, path: AnyPath) -> None:
    """Write .mrk.json, .fcsv, .csv, or .txt as an elastix point file. All say that they are in LPS.

    corelib.write_landmarks(points, "points.mrk.json")
    """
    io.write_landmarks(landmarks, path, verdict=origin_of(landmarks).verdict)


@checked
def read_visits(path: AnyPath, **columns: Any) -> list[CohortRow]:
    """The rows of a CSV, TSV or xlsx table with the columns subject, time and image. No image is read yet.

    `columns` are the table's options of `chronoreg train-comparison`. Dates become days since the subject's first.

        visits = corelib.read_visits("visits.xlsx", time_column="Scan date", image_pattern="scans/{Scan ID}.png")
    """
    check_options(columns, options_of(VisitColumns))
    return io.read_visits(path, **{name: str(value) if value else value for name, value in columns.items()})
