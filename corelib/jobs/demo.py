"""Generate a breathing chest and register it."""

from pathlib import Path
from typing import Any

from corelib.io import write_field, write_landmarks, write_volume
from corelib.jobs.register import register_files
from corelib.jobs.result_folder import alone_in_out, check_result_folder
from corelib.progress import Progress, portion, silent
from corelib.samples import breathing_pair
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings


@alone_in_out
def run_demo(
    settings: RegistrationSettings, out: Path, *, overwrite: bool = False, progress: Progress = silent
) -> dict[str, Any]:
    """The usual result folder, with the generated files in `inputs/`."""
    check_result_folder(out, "register", (), overwrite=overwrite)
    progress(0, "Generating a breathing chest")
    pair, folder = breathing_pair(), out / "inputs"
    files = []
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
    return register_files(
        PairInputs(files[0], files[1]), settings, out, overwrite=overwrite, progress=portion(progress, 0.3, 1)
    )
