"""Train PaIRNet on a table of visits, and write the model with its report."""

import dataclasses
from pathlib import Path

from corelib.files import writing
from corelib.io import read_visits
from corelib.io.tables.delimited import write_rows, write_table
from corelib.longitudinal import Training
from corelib.longitudinal.model import mixes_of
from corelib.longitudinal.trainer import train_on_visits
from corelib.progress import Progress, portion, silent
from corelib.reports.comparison import comparison_training_report
from corelib.results.folder import ResultFolder
from corelib.results.names import HISTORY_FILE, TEST_FILE
from corelib.results.records import PairnetRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.comparison import ComparisonTraining
from corelib.settings.inputs import VisitColumns
from corelib.training.splits import SPLITS


def train_comparison_files(
    cohort: Path,
    columns: VisitColumns,
    settings: ComparisonTraining,
    out: Path,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> PairnetRecord | None:
    """Under torchrun, the other processes than the first return None."""
    folder = ResultFolder(out, PairnetRecord)
    folder.refuse_inputs([cohort])
    with collecting_warnings() as warnings:
        rows = read_visits(cohort, **vars(columns))
        training, dataset, processes = train_on_visits(rows, out, settings, overwrite, portion(progress, 0, 0.98))
    if not processes.is_main:
        return None

    progress(0.98, "Writing the report")
    ends = {(row["fold"], row["intensities"], row["learning_rate"]): row["seconds"] for row in training.history}
    record = PairnetRecord(
        inputs={"cohort": str(cohort.absolute()), **vars(columns)},
        settings=dataclasses.asdict(dataset.settings),
        device=processes.device.type,
        processes=processes.size,
        images=len(dataset.rows),
        folds=[
            {split: [dataset.rows[visits[0]].subject for visits in dataset.subjects(fold, split)] for split in SPLITS}
            | network
            | {
                "intensities": "cohort" if mix["window"] or dataset.viewport.window else "image",
                "parts": list(mix["weights"]),
            }
            for fold, (network, mix) in enumerate(
                zip(training.model.description["networks"], mixes_of(training.model), strict=True)
            )
        ],
        frame=dataclasses.asdict(dataset.viewport),
        test=training.evaluation,
        seconds={"train": sum(ends.values())},
        warnings=warnings,
    )
    with writing(out / HISTORY_FILE) as target:
        write_rows(target, training.history, list(training.history[-1]))
    _write_predictions(out, training)
    record = folder.finish(record, comparison_training_report(record, training))
    progress(1, "Finished")
    return record


def _write_predictions(out: Path, training: Training) -> None:
    if not training.predictions:
        return
    names = ("subject", "line", "time", "target", "measure")
    rows = (
        [*(getattr(scored.row, name) for name in names), scored.fold, scored.score] for scored in training.predictions
    )
    with writing(out / TEST_FILE) as target:
        write_table(target, [*names, "fold", "score"], rows)
