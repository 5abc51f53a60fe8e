"""Displacement fields as vector images, which ITK and 3D Slicer read as transforms."""

import logging
import re

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading, writing
from corelib.geometry import DisplacementField, Grid
from corelib.io import dicom
from corelib.io.images import itk_images, nifti
from corelib.io.transforms import itk_transforms, nifti_fields
from corelib.io.verdicts import verdict_header
from corelib.results.names import FIELD_FILE, MATRIX_KEY, RESULT_FILE
from corelib.results.records import LungsRecord, RegistrationRecord, read_result
from corelib.results.verdict import Verdict

OTHER_PATIENT_WARNING = "The images have different patient IDs. Check that they are the ones that were meant."

# With this, Slicer offers to load the file as a transform.
_DISPLACEMENT_INTENT = {"intent_code": "1006"}

_log = logging.getLogger(__name__)


def read_field(path: AnyPath, *, grid: Grid | None = None) -> DisplacementField:
    """Read a result folder, a vector image as ITK writes it, an ITK transform file, or a DICOM registration.

    A rigid registration, or a transform file that holds anything but one displacement field, is sampled on `grid`.

    field = corelib.read_field("run")
    """
    with reading(path) as source:
        is_folder = source.is_dir()
        if is_folder and not (source / RESULT_FILE).exists():
            raise ChronoRegError(f"It has no {RESULT_FILE}, so it is not a finished registration.", "Run it again.")
    if is_folder:
        record = read_result(source)
        if isinstance(record, RegistrationRecord) and record.different_patients:
            _log.warning(OTHER_PATIENT_WARNING)
        if isinstance(record, LungsRecord):
            raise ChronoRegError(f"{source}: Each lung has a field of its own.", "Read the folder left or right in it.")
        source /= FIELD_FILE
    with reading(source):
        if source.name.lower().endswith(itk_transforms.SUFFIXES):
            return itk_transforms.read_transform(source, grid)
        if source.name.lower().endswith(nifti.SUFFIXES):
            return nifti_fields.read_nifti_field(source)
        if source.suffix.lower() not in itk_images.READ_SUFFIXES:
            if dicom.is_dicom(source):
                from corelib.io.dicom.registrations import read_registration

                return read_registration(source, grid)[0]
            raise ChronoRegError("A field must be a result folder, .nrrd, .mha, .nii, an ITK transform or DICOM.")
        vectors, grid, header = itk_images.read_itk(source)
        if vectors.shape != (*grid.shape, grid.ndim):
            raise ChronoRegError(f"It is not a displacement field, which has {grid.ndim} values per voxel.")
        if header.get("space", "lps").lower() not in ("lps", "left-posterior-superior"):
            raise ChronoRegError(f"Its vectors are in the space '{header['space']}'.", "Save the field in LPS.")
        if "measurementframe" in header:
            vectors = _in_world(vectors, header["measurementframe"])
        matrix = None
        if MATRIX_KEY in header:
            try:
                matrix = np.array(header[MATRIX_KEY].split(), float).reshape(grid.ndim + 1, grid.ndim + 1)
            except ValueError as error:
                raise ChronoRegError(f"Its header's {MATRIX_KEY} is damaged.", "Copy the file again.") from error
        return DisplacementField(vectors, grid, initial_matrix=matrix)


def _in_world(vectors: np.ndarray, frame: str) -> np.ndarray:
    """A NRRD's vectors are coefficients of those that its measurement frame lists. ITK leaves them so."""
    size = vectors.shape[-1]
    try:
        axes = np.array(re.findall(r"[^\s(),]+", frame), np.float32).reshape(size, size)
    except ValueError as error:
        raise ChronoRegError("Its measurement frame is damaged.", "Save the field again.") from error
    return vectors if np.array_equal(axes, np.eye(size)) else vectors @ axes


def write_field(field: DisplacementField, path: AnyPath, *, verdict: Verdict | None = None) -> None:
    """Write .nrrd, .mha, .nii, .nii.gz or ITK's .h5. Only the first two keep the initial matrix.

    corelib.write_field(result.field, "displacement.nrrd")
    """
    with writing(path) as target:
        name = target.name.lower()
        if name.endswith(".h5"):
            itk_transforms.write_transform(field, target)
        elif name.endswith(nifti.SUFFIXES):
            nifti_fields.write_nifti_field(field, target, verdict)
        elif name.endswith(itk_images.WRITE_SUFFIXES):
            header = {**_DISPLACEMENT_INTENT, MATRIX_KEY: " ".join(map(repr, field.initial_matrix.ravel().tolist()))}
            itk_images.write_itk(field.vectors_mm, field.grid, target, header | verdict_header(verdict))
        else:
            raise ChronoRegError("End the name of a field in .nrrd, .mha, .nii, .nii.gz or .h5.")
