"""Generate a patient whose motion is known, and do one of the jobs on it."""

from pathlib import Path
from typing import Any

from corelib.errors import OccupiedError
from corelib.files import move_all, naming, staging
from corelib.io import write_field, write_landmarks, write_volume
from corelib.jobs.register import register_files
from corelib.progress import Progress, portion, silent
from corelib.results.folder import ResultFolder
from corelib.results.records import Record, RegistrationRecord
from corelib.samples import breathing_pair
from corelib.settings.demo import DemoSettings
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from corelib.tasks import TASKS

_SPACING_MM = 2.0, 2.0, 2.5
_FRACTIONS, _ATLASES = 5, 6
_TASKS = {"4dct": "phases", "course": "course", "visits": "track", "atlases": "segment"}


def run_demo(
    out: Path,
    *,
    kind: str = "pair",
    spacing_mm: float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Record:
    """The job's usual result folder, with the generated files in `inputs/`."""
    asked = DemoSettings(kind=kind, spacing_mm=spacing_mm)
    spacing = (asked.spacing_mm,) * 3 if asked.spacing_mm else _SPACING_MM
    settings, inputs, rest = RegistrationSettings(device=device), out / "inputs", portion(progress, 0.3, 1)
    if kind != "pair":
        return _from_files(kind, spacing, out, device=device, overwrite=overwrite, progress=progress)
    with ResultFolder(out, RegistrationRecord, overwrite=overwrite).claimed(()):
        progress(0, "Generating a breathing chest")
        return register_files(_write_pair(inputs, spacing), settings, out, overwrite=overwrite, progress=rest)


def _from_files(
    kind: str, spacing_mm: tuple[float, float, float], out: Path, *, device: str, overwrite: bool, progress: Progress
) -> Record:
    # These import pydicom, which the pair does without.
    from corelib.outputs.cohorts import write_organ_atlases
    from corelib.outputs.sample_files import write_sample_course, write_sample_study, write_sample_visits
    from corelib.samples.breathing_study import breathing_study
    from corelib.samples.course import treatment_course
    from corelib.samples.follow_up import follow_up

    task, inputs = TASKS[_TASKS[kind]], out / "inputs"
    given: dict[str, Any] = {"structures": inputs / "structures.dcm", "device": device, "overwrite": overwrite}
    with ResultFolder(out, task.result, overwrite=overwrite).claimed(()), staging(out) as draft:
        if inputs.exists() and not overwrite:
            raise OccupiedError(f"{out}: The demo would replace its inputs.")
        progress(0, "Generating a patient")
        if kind == "course":
            write_sample_course(course := treatment_course(_FRACTIONS, spacing_mm=spacing_mm), draft / "new")
            given |= {"planning": inputs / "planning", "fractions": inputs / "fractions.csv"}
            given |= {"planned_dose": inputs / "dose.dcm", "planned_fractions": course.planned_fractions}
        elif kind == "visits":
            folders = write_sample_visits(follow_up(spacing_mm=spacing_mm), draft / "new")
            given["images"] = [inputs / name for name in folders]
        elif kind == "atlases":
            files = write_organ_atlases(draft / "new", _ATLASES, spacing_mm[0])
            given = {"device": device, "overwrite": overwrite} | {role: inputs / name for role, name in files.items()}
        else:
            write_sample_study(breathing_study(spacing_mm=spacing_mm), draft / "new")
            given["study"] = inputs / "4dct"
        with naming(inputs, "written"):
            made = [(path, inputs / path.name) for path in (draft / "new").iterdir()]
            move_all([*((place, draft / place.name) for _, place in made if place.exists()), *made])
        return task.load()(**task.bind(out=out, **given), progress=portion(progress, 0.2, 1))


def _write_pair(folder: Path, spacing_mm: tuple[float, float, float]) -> PairInputs:
    pair, files = breathing_pair(spacing_mm=spacing_mm), []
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
