"""Compare one subject's files with a model, and write the result folder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.geometry.grid import grid_record
from corelib.io import read_image, write_volume
from corelib.io.tables.delimited import write_table
from corelib.longitudinal.comparing import compare_pictures
from corelib.longitudinal.model import load, viewport_of
from corelib.longitudinal.scoring import viewed
from corelib.progress import Progress, portion, silent
from corelib.reports.comparison import comparison_report
from corelib.results.folder import ResultFolder
from corelib.results.names import SCORES_FILE, change_file
from corelib.results.records import ComparisonRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.comparison import ComparisonUse


def compare_files(
    model: Path,
    images: Sequence[Path],
    settings: ComparisonUse,
    out: Path,
    *,
    names: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> ComparisonRecord:
    """`names` stand for the files in the table and the report."""
    folder = ResultFolder(out, ComparisonRecord, overwrite=overwrite)
    if len(images) < 2:
        raise ChronoRegError("Comparing needs at least two images.")
    # A DICOM folder is often named after the patient.
    names = names or ["DICOM series" if path.is_dir() else path.name for path in images]
    with folder.claimed(images), collecting_warnings() as warnings:
        trained = load(model)
        progress(0, "Reading")
        labels = [f"Image {number} ({name})" for number, name in enumerate(names, 1)]
        seen = viewed(viewport_of(trained), [partial(read_image, path) for path in images], labels)
        comparison = compare_pictures(trained, seen, settings.covariates, settings, portion(progress, 0.2, 0.8))
        record = ComparisonRecord(
            inputs={
                "model": str(model.absolute()),
                "images": [
                    {"image": str(path.absolute()), "name": name, "grid": grid_record(image.picture.grid)}
                    for path, name, image in zip(images, names, seen, strict=True)
                ],
            },
            settings=vars(settings),
            device=comparison.device,
            supervised=trained.description["supervised"],
            usual_change=trained.description["usual_change"],
            scores=comparison.scores,
            warnings=warnings,
        )
        with folder.drafting() as draft:
            progress(0.8, "Writing the maps")
            for number, change in enumerate(comparison.maps, 1):
                write_volume(change, draft / change_file(number))
            rows = zip(range(1, len(images) + 1), names, comparison.scores, strict=True)
            write_table(draft / SCORES_FILE, ["image", "name", "score"], rows)
            progress(0.9, "Writing the report")
            report = comparison_report(record, [image.picture for image in seen], comparison)
            record = folder.finish(record, report)
            progress(1, "Finished")
    return record
