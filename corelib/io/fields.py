"""Displacement fields as vector images, which ITK and 3D Slicer read as transforms."""

from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, reading, writing
from corelib.geometry import DisplacementField
from corelib.io import itk_images
from corelib.records import RESULT_FILE, RESULT_FORMAT_VERSION, read_record

FIELD_FILE = "displacement.nrrd"
LUNGS_TASK = "tune-lungs"

_MATRIX_KEY = "chronoreg_initial_matrix"
# With this, Slicer offers to load the file as a transform.
_DISPLACEMENT_INTENT = {"intent_code": "1006"}


def read_field(path: AnyPath) -> DisplacementField:
    """Read the field of a result folder, or a NRRD or MetaImage file of LPS vectors in millimetres.

    field = corelib.read_field("run")
    """
    with reading(path) as source:
        is_folder = source.is_dir()
        if is_folder and not (source / RESULT_FILE).exists():
            raise ChronoRegError(f"It has no {RESULT_FILE}, so it is not a finished registration. Run it again.")
    if is_folder:
        if read_record(source / RESULT_FILE, RESULT_FORMAT_VERSION).get("task") == LUNGS_TASK:
            raise ChronoRegError(f"{source}: Each lung has a field of its own. Read the folder left or right in it.")
        source /= FIELD_FILE
    with reading(source):
        if source.suffix.lower() not in itk_images.READ_SUFFIXES:
            raise ChronoRegError("A field must be a result folder, or a .nrrd or .mha file.")
        vectors, grid, header = itk_images.read_itk(source)
        if vectors.shape != (*grid.shape, grid.ndim):
            raise ChronoRegError(f"It is not a displacement field, which has {grid.ndim} values per voxel.")
        if header.get("space", "lps").lower() not in ("lps", "left-posterior-superior"):
            raise ChronoRegError(f"Its vectors are in the space '{header['space']}'. Save the field in LPS.")
        matrix = None
        if _MATRIX_KEY in header:
            try:
                matrix = np.array(header[_MATRIX_KEY].split(), float).reshape(grid.ndim + 1, grid.ndim + 1)
            except ValueError as error:
                raise ChronoRegError(f"Its header's {_MATRIX_KEY} is damaged. Copy the file again.") from error
        return DisplacementField(vectors, grid, initial_matrix=matrix)


def is_our_field(path: Path) -> bool:
    with path.open("rb") as file:
        return _MATRIX_KEY.encode() in file.read(4096)


def write_field(field: DisplacementField, path: AnyPath) -> None:
    """Write .nrrd or .mha.

    corelib.write_field(result.field, "displacement.nrrd")
    """
    with writing(path) as target:
        if target.suffix.lower() not in itk_images.WRITE_SUFFIXES:
            raise ChronoRegError("End the name of a field in .nrrd or .mha.")
        header = {**_DISPLACEMENT_INTENT, _MATRIX_KEY: " ".join(map(repr, field.initial_matrix.ravel().tolist()))}
        itk_images.write_itk(np.ascontiguousarray(field.vectors_mm), field.grid, target, header)
