"""Fields as NIfTI, which has no room for the initial matrix."""

from pathlib import Path
from typing import Any

import numpy as np

from corelib.errors import ChronoRegError
from corelib.geometry import DisplacementField
from corelib.geometry.grid import is_sheared
from corelib.io.images import nifti
from corelib.results.verdict import Verdict

_VECTOR_INTENTS = (1006, 1007)


def read_nifti_field(path: Path) -> DisplacementField:
    return field_in(path, nifti.checked_image(path))


def field_in(path: Path, image: Any) -> DisplacementField:
    """As ITK reads it: the intent "vector" is LPS, and "displacement vector" RAS."""
    shape, intent = image.shape, int(image.header["intent_code"])
    if (
        len(shape) != 5
        or shape[3] != 1
        or intent not in _VECTOR_INTENTS
        or image.header.get_intent()[2].startswith("NREG")
    ):
        raise ChronoRegError(
            "It is not a field as ITK, ANTs and elastix write it, so its units and axes are unknown.",
            "Convert it to LPS millimetres, of shape (x, y, z, 1, 3) and with the intent vector.",
        )
    vectors = np.asarray(image.dataobj, np.float32)[:, :, :, 0].transpose(2, 1, 0, 3)
    if shape[4] == 2 and shape[2] == 1:
        vectors = vectors[0]
    signs = np.array([-1, -1, 1][: shape[4]] if intent == _VECTOR_INTENTS[0] else 1, np.float32)
    return DisplacementField(vectors * signs, nifti.grid_of(path, image.header, vectors.shape[:-1]))


def write_nifti_field(field: DisplacementField, path: Path, verdict: Verdict | None) -> None:
    if is_sheared(field.grid):
        raise ChronoRegError("ITK cannot read NIfTI with the sheared grid of a tilted gantry.", "Use .nrrd or .h5.")
    vectors = field.vectors_mm.reshape(-1, *field.grid.shape[-2:], field.grid.ndim).transpose(2, 1, 0, 3)
    image = nifti.placed_image(vectors[:, :, :, None], field.grid, verdict)
    image.header.set_intent("vector")
    image.to_filename(path)
