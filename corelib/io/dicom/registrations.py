"""Spatial Registration objects. Their own frame is the fixed image's, and the source frame the moving's."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from scipy import ndimage

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField, Grid
from corelib.geometry.arrays import Doubles, apply_affine, finite_array
from corelib.geometry.grid import centred_grid, slabs_mm
from corelib.io.dicom import objects
from corelib.io.dicom.objects import ImageRecord, References, item
from corelib.io.dicom.rigid import rigid_mapping
from corelib.io.integrity import check_size, damaged
from corelib.results.verdict import Verdict

_RIGID, _DEFORMABLE = "1.2.840.10008.5.1.4.1.1.66.1", "1.2.840.10008.5.1.4.1.1.66.3"

_log = logging.getLogger(__name__)


def read_registration(
    path: Path, grid: Grid | None, images: tuple[ImageRecord, ImageRecord] | None = None
) -> tuple[DisplacementField, References, References]:
    """The field, and what it says of its fixed and its moving image. A rigid one is sampled on `grid`."""
    dataset = objects.read_object(path, "REG")
    if "RegistrationSequence" not in dataset:
        return _deformable(dataset)
    if not grid or grid.ndim != 3:
        raise ChronoRegError("It is a rigid registration, and needs a 3D grid.")
    with objects.parsing():
        matrix, fixed, moving = rigid_mapping(dataset, images)
    vectors = np.empty((*grid.shape, 3), np.float32)
    for rows, points in slabs_mm(grid):
        vectors[rows] = apply_affine(matrix, points) - points
    return DisplacementField(vectors, grid, initial_matrix=matrix), fixed, moving


def _deformable(dataset: Dataset) -> tuple[DisplacementField, References, References]:
    with objects.parsing():
        entries = dataset.get("DeformableRegistrationSequence") or ()
        fields = [entry for entry in entries if entry.get("DeformableRegistrationGridSequence")]
        if len(fields) != 1:
            raise ChronoRegError(f"It holds {len(fields)} deformation grids.", "Export one deformable registration.")
        (entry,), stored = fields, fields[0].DeformableRegistrationGridSequence[0]
        shape, origin, axes = tuple(stored.GridDimensions[::-1]), stored.ImagePositionPatient, objects.axes_of(stored)
        check_size(shape, 24)
        grid = Grid(shape=shape, spacing_mm=stored.GridResolution, origin_mm=origin, direction=axes)
        if len(stored.VectorGridData) != 12 * np.prod(shape):
            raise damaged("its vectors do not fill its grid")
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        vectors = _defined(np.frombuffer(stored.VectorGridData, f"{order}f4").reshape(*shape, 3).astype(np.float32))
        before, after = (_matrix(entry.get(f"{when}DeformationMatrixRegistrationSequence")) for when in ("Pre", "Post"))
        images = objects.image_uids(entry.get("ReferencedImageSequence"))
        listed = [
            one
            for listed in dataset.get("ReferencedSeriesSequence") or ()
            for one in listed.get("ReferencedInstanceSequence") or ()
        ]
        # The list at the top has both images, without saying which is which.
        others = objects.image_uids(listed) - images if images else frozenset()
        fixed = References(objects.uids_in([dataset], "FrameOfReferenceUID"), images=others)
        moving = References(objects.uids_in([entry], "SourceFrameOfReferenceUID"), images=images)
    if not (np.array_equal(before, np.eye(4)) and np.array_equal(after, np.eye(4))):
        for rows, points in slabs_mm(grid):
            vectors[rows] = apply_affine(after, apply_affine(before, points) + vectors[rows]) - points
    return DisplacementField(vectors, grid, initial_matrix=after @ before), fixed, moving


def _matrix(items: Any) -> Doubles:
    numbers = items[0].FrameOfReferenceTransformationMatrix if items else np.eye(4).ravel()
    return finite_array("FrameOfReferenceTransformationMatrix", numbers, (16,)).reshape(4, 4)


def _defined(vectors: np.ndarray) -> np.ndarray:
    """The standard marks an undefined vector with NaN."""
    undefined = np.isnan(vectors).any(axis=-1)
    if undefined.all() or not undefined.any():
        return vectors
    _log.warning(
        "%.1f %% of the field's vectors are undefined. They take the nearest one's value.", 100 * undefined.mean()
    )
    return vectors[*ndimage.distance_transform_edt(undefined, return_distances=False, return_indices=True)]


def write_registration(
    field: DisplacementField, fixed: ImageRecord, moving: ImageRecord, path: Path, verdict: Verdict | None = None
) -> None:
    """The vectors hold the whole mapping, so there are no matrices."""
    grid, vectors = field.grid, field.vectors_mm
    objects.require_square(grid)
    if np.linalg.det(grid.direction) < 0:
        grid = centred_grid(grid.centre_mm, grid.extent_mm, grid.spacing_mm, grid.direction * (1, 1, -1))
        vectors = vectors[::-1]
    lattice = item(
        **objects.placement(grid),
        GridDimensions=list(grid.shape[::-1]),
        GridResolution=grid.spacing_mm.tolist(),
        VectorGridData=vectors.astype("<f4").tobytes(),
    )
    entry = item(
        SourceFrameOfReferenceUID=moving["frame_uid"],
        ReferencedImageSequence=objects.image_items(moving),
        DeformableRegistrationGridSequence=[lattice],
        RegistrationTypeCodeSequence=[_content_based()],
    )
    _save(path, fixed, moving, verdict, SOPClassUID=uid.UID(_DEFORMABLE), DeformableRegistrationSequence=[entry])


def write_rigid_registration(
    matrix: Doubles, fixed: ImageRecord, moving: ImageRecord, path: Path, verdict: Verdict | None = None
) -> None:
    """`matrix` leads from fixed to moving points, and may be affine. The object holds its inverse."""
    if fixed["frame_uid"] == moving["frame_uid"]:
        _log.warning(
            "Both series have one frame of reference, so only its lists of images tell them apart in the DICOM "
            "registration. Check that the receiving system applies it."
        )
    identity = item(CodeValue="125021", CodingSchemeDesignator="DCM", CodeMeaning="Frame of Reference Identity")
    entries = [_rigid_entry(fixed, np.eye(4), identity), _rigid_entry(moving, np.linalg.inv(matrix), _content_based())]
    _save(path, fixed, moving, verdict, SOPClassUID=uid.UID(_RIGID), RegistrationSequence=entries)


def _rigid_entry(series: ImageRecord, matrix: Doubles, code: Dataset) -> Dataset:
    is_rigid = np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=1e-6) and np.linalg.det(matrix) > 0
    step = item(
        FrameOfReferenceTransformationMatrix=objects.decimals(matrix.round(12)),
        FrameOfReferenceTransformationMatrixType="RIGID" if is_rigid else "AFFINE",
    )
    return item(
        FrameOfReferenceUID=series["frame_uid"],
        ReferencedImageSequence=objects.image_items(series),
        MatrixRegistrationSequence=[item(MatrixSequence=[step], RegistrationTypeCodeSequence=[code])],
    )


def _content_based() -> Dataset:
    return item(CodeValue="125024", CodingSchemeDesignator="DCM", CodeMeaning="Image Content-based Alignment")


def _save(path: Path, fixed: ImageRecord, moving: ImageRecord, verdict: Verdict | None, **content: Any) -> None:
    date, time = objects.now()
    values = {
        **objects.identity(fixed, None),
        **_referenced(fixed, moving),
        "Modality": "REG",
        "Laterality": None,
        "SeriesDescription": "ChronoReg registration, for research",
        "ManufacturerModelName": "ChronoReg",
        "DeviceSerialNumber": "none",
        "ContentDate": date,
        "ContentTime": time,
        "ContentLabel": "CHRONOREG",
        "ContentDescription": None,
        "ContentCreatorName": None,
    }
    objects.save(path, values | content, verdict=verdict)


def _referenced(fixed: ImageRecord, moving: ImageRecord) -> dict[str, list[Dataset]]:
    fixed_item, other = objects.series_item(fixed), objects.series_item(moving)
    if fixed["study_uid"] != moving["study_uid"]:
        study = item(StudyInstanceUID=moving["study_uid"], ReferencedSeriesSequence=[other])
        return {"ReferencedSeriesSequence": [fixed_item], "StudiesContainingOtherReferencedInstancesSequence": [study]}
    if fixed["series_uid"] != moving["series_uid"]:
        return {"ReferencedSeriesSequence": [fixed_item, other]}
    both = list(dict.fromkeys([*fixed["instance_uids"], *moving["instance_uids"]]))
    return {"ReferencedSeriesSequence": [objects.series_item({**fixed, "instance_uids": both})]}
