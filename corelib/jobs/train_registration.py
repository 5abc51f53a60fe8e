"""Train a registration network on a cohort's files, and write the model with its report."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corelib.files import writing
from corelib.geometry.arrays import Doubles
from corelib.io import read_cohort, read_volume
from corelib.io.tables.delimited import write_rows
from corelib.learned.evaluation import STAGES, PairScore
from corelib.learned.refinement import NONE
from corelib.learned.trainer import Training, train, unused_labels
from corelib.preprocessing.cohort import CohortRow
from corelib.progress import Progress, portion, silent
from corelib.quality.landmark_error import FEWEST_FOR_INTERVAL, mean_interval
from corelib.reports.training import training_report
from corelib.results.folder import ResultFolder
from corelib.results.names import HISTORY_FILE, TEST_FILE
from corelib.results.records import NetworkRecord
from corelib.results.warning_log import collecting_warnings
from corelib.settings.inputs import CohortInputs
from corelib.settings.networks import NetworkTraining
from corelib.training.splits import SPLITS


def train_files(
    inputs: CohortInputs, settings: NetworkTraining, out: Path, *, overwrite: bool = False, progress: Progress = silent
) -> NetworkRecord | None:
    """Under torchrun, the other processes than the first return None."""
    folder = ResultFolder(out, NetworkRecord)
    folder.refuse_inputs([inputs.cohort])
    with collecting_warnings() as warnings:
        rows, atlas = read_cohort(inputs.cohort, **vars(inputs.columns)), _atlas(inputs)
        training = train(
            rows, out, atlas=atlas, overwrite=overwrite, progress=portion(progress, 0, 0.99), **vars(settings)
        )
    if not training._processes.is_main:
        return None

    progress(0.99, "Writing the report")
    paths = {name: getattr(inputs, name) for name in ("cohort", "atlas", "atlas_label")}
    record = NetworkRecord(
        inputs={name: path and str(path.absolute()) for name, path in paths.items()} | vars(inputs.columns),
        settings=dataclasses.asdict(training.model.settings),
        device=training._processes.device.type,
        processes=training._processes.size,
        splits={
            split: [member.row.subject for member in training._members if member.split == split] for split in SPLITS
        },
        spacing_mm=training.model.spacing_mm.tolist(),
        best_epoch=training.model.description["epoch"],
        validation=training.model.description["validation"],
        labeller=training.model.description.get("labeller"),
        refinement=training.model.description["refinement"],
        test=_test_summary(training.test, training.model.refinement) if training.test else None,
        hint=unused_labels(training._members, training.model.settings),
        seconds={"train": training.history[-1]["seconds"]},
        warnings=warnings,
    )
    with writing(out / HISTORY_FILE) as target:
        write_rows(target, training.history, list(training.history[-1]))
    _write_test(out, training)
    record = folder.finish(record, training_report(record, training))
    progress(1, "Finished")
    return record


def _atlas(inputs: CohortInputs) -> CohortRow | None:
    if not inputs.atlas:
        return None
    label = partial(read_volume, inputs.atlas_label) if inputs.atlas_label else None
    return CohortRow(subject="atlas", image=partial(read_volume, inputs.atlas), label=label)


def _test_summary(scores: Sequence[PairScore], refinement: str) -> dict[str, Any]:
    labelled = [score for score in scores if score.dice["start"]]
    dice = {stage: np.array([score.mean_dice(stage) for score in labelled]) for stage in STAGES}

    def summary(values: Doubles) -> dict[str, Any]:
        interval = mean_interval(values) if len(values) >= FEWEST_FOR_INTERVAL else None
        return {"mean": float(values.mean()), "interval": interval}

    def means(measure: str) -> dict[str, float]:
        return {stage: float(np.mean([getattr(score, measure)[stage] for score in scores])) for stage in STAGES[1:]}

    return {
        "pairs": len(scores),
        "dice": {stage: summary(values) for stage, values in dice.items()} if labelled else None,
        # Validation chose the stage, so the test does not flatter it.
        "over_flow": summary(dice["network" if refinement == NONE else "refined"] - dice["flow"]) if labelled else None,
        "folded_percent": means("folded_percent"),
        "seconds": means("seconds"),
    }


def _write_test(out: Path, training: Training) -> None:
    if not training.test:
        return
    rows: list[dict[str, Any]] = []
    for score in training.test:
        names = {"fixed": score.fixed, "moving": score.moving}
        folded = {f"folded_percent_{stage}": score.folded_percent[stage] for stage in STAGES[1:]}
        rows.append(names | {"label": "all"} | {f"dice_{stage}": score.mean_dice(stage) for stage in STAGES} | folded)
        for label in score.dice["start"]:
            rows.append(names | {"label": label} | {f"dice_{stage}": score.dice[stage][label] for stage in STAGES})
    with writing(out / TEST_FILE) as target:
        write_rows(target, rows)
