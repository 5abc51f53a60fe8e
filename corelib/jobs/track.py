"""Measure the change between one patient's scans, or between each subject's of a cohort."""

from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.io.visits.scans import Patient
from corelib.io.visits.times import one_for_each, typed_times
from corelib.outputs.visits.patient import track_patient
from corelib.progress import Progress, silent
from corelib.results.records import CohortRecord, TrackRecord
from corelib.settings.tracking import TrackSettings
from corelib.settings.visits import CohortLayout, VisitFiles, VisitOptions


def track_files(
    files: VisitFiles,
    options: VisitOptions,
    settings: TrackSettings,
    layout: CohortLayout,
    out: Path,
    *,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrackRecord | CohortRecord:
    """One path in place of the images is a cohort."""
    count = len(files.images)
    if count == 1:
        from corelib.jobs.track_cohort import track_cohort

        return track_cohort(
            files, options, settings, layout, out, scheduler=scheduler, overwrite=overwrite, progress=progress
        )
    if not count:
        raise ChronoRegError("Tracking needs at least two images.")
    given = [name for name, value in vars(layout).items() if value != getattr(CohortLayout, name)]
    if given := given + ["scheduler"] * bool(scheduler):
        raise ChronoRegError(
            f"--{given[0].replace('_', '-')} is for a cohort.", "Give its table or BIDS folder in place of the images."
        )
    is_shared = len(files.series) == 1 and "," not in files.series[0]
    series = files.series * count if is_shared else one_for_each(files.series, count, "--series", "4,301")
    times = typed_times(files.times, count, options)
    patient = Patient(
        tuple(files.images),
        tuple(one or None for one in series or [""] * count),
        times,
        files.structures,
        files.different_patients,
    )
    return track_patient(patient, options, settings, out, overwrite=overwrite, progress=progress)
