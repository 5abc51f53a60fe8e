"""Compare one subject's files with a model, and write the result folder."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.geometry.grid import grid_record
from corelib.io import read_image, write_volume
from corelib.io.tables.delimited import write_table
from corelib.jobs.outputs import SCORES_FILE, change_file
from corelib.jobs.result_folder import alone_in_out, check_result_folder, filling, write_summaries
from corelib.longitudinal.comparing import compare_pictures, viewed
from corelib.longitudinal.model import load, viewport_of
from corelib.progress import Progress, portion, silent
from corelib.reports.comparison import comparison_report
from corelib.results.warning_log import collecting_warnings
from corelib.settings.comparison import ComparisonUse


@alone_in_out
def compare_files(
    model: Path,
    images: Sequence[Path],
    settings: ComparisonUse,
    out: Path,
    *,
    names: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the content of result.json. `names` stand for the files in the table and the report."""
    began = time.perf_counter()
    if len(images) < 2:
        raise ChronoRegError("Comparing needs at least two images.")
    check_result_folder(out, "compare", images, overwrite=overwrite)
    trained = load(model)
    # A DICOM folder is often named after the patient.
    names = names or ["DICOM series" if path.is_dir() else path.name for path in images]
    with collecting_warnings() as warnings:
        progress(0, "Reading")
        labels = [f"Image {number} ({name})" for number, name in enumerate(names, 1)]
        seen = viewed(viewport_of(trained), [partial(read_image, path) for path in images], labels)
        comparison = compare_pictures(trained, seen, settings, portion(progress, 0.2, 0.8))
    record = {
        "task": "compare",
        "inputs": {
            "model": str(model.absolute()),
            "images": [
                {"image": str(path.absolute()), "name": name, "grid": grid_record(image.picture.grid)}
                for path, name, image in zip(images, names, seen, strict=True)
            ],
        },
        "settings": vars(settings),
        "device": comparison.device,
        "supervised": trained.description["supervised"],
        "usual_change": trained.description["usual_change"],
        "scores": comparison.scores,
        "seconds": {},
        "warnings": warnings,
    }
    with filling(out, "compare") as draft:
        progress(0.8, "Writing the maps")
        for number, change in enumerate(comparison.maps, 1):
            write_volume(change, draft / change_file(number))
        rows = zip(range(1, len(images) + 1), names, comparison.scores, strict=True)
        write_table(draft / SCORES_FILE, ["image", "name", "score"], rows)
        progress(0.9, "Writing the report")
        report = comparison_report(record, [image.picture for image in seen], comparison)
        write_summaries(draft, record, report, time.perf_counter() - began)
        progress(1, "Finished")
    return record
