"""`chronoreg train-comparison`, `chronoreg compare` and `chronoreg generate-tumours`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from corelib.cli import options
from corelib.cli.terminal import RESUMES, running, summarise
from corelib.settings.comparison import ComparisonTraining as Training
from corelib.settings.comparison import ComparisonUse, TumourCohort
from corelib.settings.inputs import VisitColumns


def _training(name: str) -> Any:
    return options.declared(Training, name)


def _column(name: str, metavar: str | None = "COLUMN") -> Any:
    return options.declared(VisitColumns, name, metavar)


def train_comparison(
    cohort: Annotated[Path, typer.Argument(help="A table of subjects, times and images.", metavar="COHORT")],
    out: options.ModelOut,
    target: Annotated[str | None, _column("target")] = VisitColumns.target,
    measure: Annotated[str | None, _column("measure")] = VisitColumns.measure,
    subject_column: Annotated[str, _column("subject_column")] = VisitColumns.subject_column,
    time_column: Annotated[str | None, _column("time_column")] = VisitColumns.time_column,
    image_column: Annotated[str, _column("image_column")] = VisitColumns.image_column,
    image_pattern: Annotated[str | None, _column("image_pattern", "PATTERN")] = VisitColumns.image_pattern,
    split_column: Annotated[str | None, _column("split_column")] = VisitColumns.split_column,
    group_column: Annotated[str | None, _column("group_column")] = VisitColumns.group_column,
    date_order: Annotated[str | None, _column("date_order", None)] = VisitColumns.date_order,
    backbone: Annotated[str, _training("backbone")] = Training.backbone,
    baseline: Annotated[bool, _training("baseline")] = Training.baseline,
    epochs: Annotated[int | None, _training("epochs")] = Training.epochs,
    seed: Annotated[int, _training("seed")] = Training.seed,
    folds: Annotated[int | None, _training("folds")] = Training.folds,
    patience: Annotated[int, _training("patience")] = Training.patience,
    learning_rate: Annotated[float | None, _training("learning_rate")] = Training.learning_rate,
    search_learning_rate: Annotated[bool, _training("search_learning_rate")] = Training.search_learning_rate,
    batch_size: Annotated[int | None, _training("batch_size")] = Training.batch_size,
    side: Annotated[int | None, _training("side")] = Training.side,
    scale: Annotated[str, _training("scale")] = Training.scale,
    intensities: Annotated[str, _training("intensities")] = Training.intensities,
    rotation_degrees: Annotated[float, _training("rotation_degrees")] = Training.rotation_degrees,
    shift: Annotated[float, _training("shift")] = Training.shift,
    zoom: Annotated[float, _training("zoom")] = Training.zoom,
    contrast: Annotated[float, _training("contrast")] = Training.contrast,
    noise: Annotated[float, _training("noise")] = Training.noise,
    flip: Annotated[bool, _training("flip")] = Training.flip,
    device: options.Device = Training.device,
    mixed_precision: Annotated[bool, _training("mixed_precision")] = Training.mixed_precision,
    overwrite: options.Overwrite = False,
) -> None:
    """Learn what changes over time in the images of COHORT.

    After Ctrl-C, the same command resumes.
    """
    given = dict(locals())
    with running(after_interrupt=RESUMES) as progress:
        columns, settings = options.filled(VisitColumns, given), options.filled(Training, given)
        from corelib.jobs.train_comparison import train_comparison_files

        record = train_comparison_files(cohort, columns, settings, out, overwrite=overwrite, progress=progress)
    if record:
        summarise(record, out)


def compare(
    model: Annotated[Path, typer.Argument(help="The folder that train-comparison wrote.", metavar="MODEL_DIR")],
    images: Annotated[list[Path], typer.Argument(help="Two or more images of one subject.", metavar="IMAGE IMAGE...")],
    out: options.Out,
    map: Annotated[str, options.declared(ComparisonUse, "map")] = ComparisonUse.map,
    device: options.Device = ComparisonUse.device,
    overwrite: options.Overwrite = False,
) -> None:
    """Score images against the first, and map the change."""
    with running() as progress:
        settings = ComparisonUse(map=map, device=device)
        from corelib.jobs.compare import compare_files

        record = compare_files(model, images, settings, out, overwrite=overwrite, progress=progress)
    summarise(record, out)


def generate_tumours(
    out: options.Out,
    images: Annotated[
        Path | None, typer.Option(help="A folder of images to draw on, one for each subject.", metavar="DIR")
    ] = None,
    subjects: Annotated[int | None, options.declared(TumourCohort, "subjects")] = TumourCohort.subjects,
    dimensions: Annotated[int, options.declared(TumourCohort, "dimensions", "2|3")] = TumourCohort.dimensions,
    nuisance: Annotated[bool, options.declared(TumourCohort, "nuisance")] = TumourCohort.nuisance,
    seed: Annotated[int, options.declared(TumourCohort, "seed")] = TumourCohort.seed,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a cohort of growing tumours of known size."""
    given = dict(locals())
    with running() as progress:
        settings = options.filled(TumourCohort, given)
        from corelib.jobs.sample_cohort import write_tumour_cohort

        table = write_tumour_cohort(out, settings, images=images, overwrite=overwrite, progress=progress)
    typer.echo(f"Table: {table}")
