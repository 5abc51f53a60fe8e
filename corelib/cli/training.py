"""`chronoreg train-registration`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from corelib.cli import options
from corelib.cli.terminal import RESUMES, running, summarise
from corelib.settings.inputs import CohortColumns, CohortInputs
from corelib.settings.networks import NetworkTraining


def _training(name: str, metavar: str | None = None) -> Any:
    return options.declared(NetworkTraining, name, metavar)


def _column(name: str) -> Any:
    return options.declared(CohortColumns, name, "NAME")


def train_registration(
    cohort: Annotated[Path, typer.Argument(help="A table of scans, or a folder of them.", metavar="COHORT")],
    out: options.ModelOut,
    network: Annotated[str, _training("network")] = NetworkTraining.network,
    size: Annotated[str, _training("size")] = NetworkTraining.size,
    curriculum: Annotated[str, _training("curriculum", "PARTS")] = NetworkTraining.curriculum,
    epochs: Annotated[int | None, _training("epochs")] = NetworkTraining.epochs,
    seed: Annotated[int, _training("seed")] = NetworkTraining.seed,
    atlas: Annotated[Path | None, typer.Option(help="Register this image to each patient.", metavar="FILE")] = None,
    atlas_label: Annotated[Path | None, typer.Option(help="The atlas's label map.", metavar="FILE")] = None,
    fold_free: Annotated[bool, _training("fold_free")] = NetworkTraining.fold_free,
    similarity: Annotated[str, _training("similarity")] = NetworkTraining.similarity,
    window: Annotated[int, _training("window")] = NetworkTraining.window,
    smoothness: Annotated[float | None, _training("smoothness")] = NetworkTraining.smoothness,
    dice_weight: Annotated[float, _training("dice_weight")] = NetworkTraining.dice_weight,
    tolerance_schedule: Annotated[str, _training("tolerance_schedule")] = NetworkTraining.tolerance_schedule,
    learning_rate: Annotated[float | None, _training("learning_rate")] = NetworkTraining.learning_rate,
    flip: Annotated[bool, _training("flip")] = NetworkTraining.flip,
    spacing_mm: Annotated[float | None, _training("spacing_mm")] = NetworkTraining.spacing_mm,
    init: Annotated[str, _training("init")] = NetworkTraining.init,
    device: options.Device = NetworkTraining.device,
    mixed_precision: Annotated[bool, _training("mixed_precision")] = NetworkTraining.mixed_precision,
    activation_checkpointing: Annotated[
        bool, _training("activation_checkpointing")
    ] = NetworkTraining.activation_checkpointing,
    subject_column: Annotated[str | None, _column("subject_column")] = CohortColumns.subject_column,
    image_column: Annotated[str, _column("image_column")] = CohortColumns.image_column,
    label_column: Annotated[str | None, _column("label_column")] = CohortColumns.label_column,
    split_column: Annotated[str | None, _column("split_column")] = CohortColumns.split_column,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a network to register scans like COHORT's.

    After Ctrl-C, the same command resumes.
    """
    given = dict(locals())
    with running(after_interrupt=RESUMES) as progress:
        columns = options.filled(CohortColumns, given)
        inputs = CohortInputs(cohort=cohort, columns=columns, atlas=atlas, atlas_label=atlas_label)
        settings = options.filled(NetworkTraining, given)
        from corelib.jobs.train_registration import train_files

        record = train_files(inputs, settings, out, overwrite=overwrite, progress=progress)
    if record:
        summarise(record, out)
