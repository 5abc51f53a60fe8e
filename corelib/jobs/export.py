"""Write a result's field for another program."""

from pathlib import Path

from corelib.files import writing
from corelib.io import write_field
from corelib.io.dicom import objects, registrations
from corelib.io.stored_registration import check_output, read_registration
from corelib.progress import Progress, silent


def export_field(
    result: Path, out: Path, *, inverse: bool = False, overwrite: bool = False, progress: Progress = silent
) -> Path:
    check_output(out, result, result, overwrite=overwrite)
    progress(0, "Exporting")
    registration = read_registration(result, inverse=inverse)
    if out.suffix.lower() != ".dcm":
        write_field(registration.resampling, out)
        return out
    with writing(out) as target:
        for role, image in registration.record.inputs.items():
            objects.require_dicom(image, f"the {role} image")
        registrations.write_registration(registration.resampling, registration.target, registration.source, target)
    return out
