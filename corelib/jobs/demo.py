"""Generate a breathing chest and register it."""

from pathlib import Path

from corelib.io import write_field, write_landmarks, write_volume
from corelib.jobs.register import register_files
from corelib.progress import Progress, portion, silent
from corelib.results.folder import ResultFolder
from corelib.results.records import RegistrationRecord
from corelib.samples import breathing_pair
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings


def run_demo(
    out: Path, *, device: str = "auto", overwrite: bool = False, progress: Progress = silent
) -> RegistrationRecord:
    """The usual result folder, with the generated files in `inputs/`."""
    settings = RegistrationSettings(device=device)
    with ResultFolder(out, RegistrationRecord, overwrite=overwrite).claimed(()):
        progress(0, "Generating a breathing chest")
        inputs = _write_inputs(out / "inputs")
        return register_files(inputs, settings, out, overwrite=overwrite, progress=portion(progress, 0.3, 1))


def _write_inputs(folder: Path) -> PairInputs:
    pair, files = breathing_pair(), []
    for name, volume, points in (
        ("exhale", pair.exhale, pair.exhale_points),
        ("inhale", pair.inhale, pair.inhale_points),
    ):
        image, landmarks = folder / f"{name}.nrrd", folder / f"{name}_points.mrk.json"
        write_volume(volume, image)
        write_landmarks(points, landmarks)
        files.append(ImageFiles(image, landmarks=landmarks))
    write_volume(pair.exhale_lungs, folder / "exhale_lungs.nrrd")
    write_field(pair.motion, folder / "true_displacement.nrrd")
    return PairInputs(files[0], files[1])
