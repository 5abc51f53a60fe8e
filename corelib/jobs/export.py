"""Write a result's field for another program."""

from pathlib import Path

import numpy as np

from corelib.errors import ChronoRegError
from corelib.files import writing
from corelib.io import write_field
from corelib.io.dicom import objects, registrations
from corelib.io.stored_registration import check_output, read_registration
from corelib.io.transforms.matrices import write_matrix
from corelib.progress import Progress, silent

_OF_A_MATRIX_ALONE = (".tfm", ".txt", ".mat")


def export_field(
    result: Path, out: Path, *, inverse: bool = False, overwrite: bool = False, progress: Progress = silent
) -> Path:
    check_output(out, result, result, overwrite=overwrite)
    progress(0, "Exporting")
    registration = read_registration(result, inverse=inverse)
    registration.say_verdict()
    if (record := registration.record).is_linear and out.suffix.lower() in (*_OF_A_MATRIX_ALONE, ".h5", ".dcm"):
        matrix = np.linalg.inv(record.initial_matrix) if inverse else np.array(record.initial_matrix)
        write_matrix(matrix, out, (registration.target, registration.source), verdict=record.verdict)
        return out
    if out.suffix.lower() in _OF_A_MATRIX_ALONE:
        raise ChronoRegError(f"{out}: That format is for a rigid or affine result.", "Write a DVF as .h5 or .nrrd.")
    if out.suffix.lower() != ".dcm":
        write_field(registration.resampling, out, verdict=record.verdict)
        return out
    with writing(out) as target:
        for role, image in registration.record.inputs.items():
            objects.require_dicom(image, f"the {role} image")
        registrations.write_registration(
            registration.resampling, registration.target, registration.source, target, record.verdict
        )
    return out
