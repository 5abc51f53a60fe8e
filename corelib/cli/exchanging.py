"""`chronoreg export` and `chronoreg import`."""

from pathlib import Path
from typing import Annotated

import typer

from corelib.cli import options
from corelib.cli.terminal import running, summarise
from corelib.settings.quality import QualitySettings


def export_field(
    result: options.Result,
    out: Annotated[Path, typer.Option(help="It ends in .h5, .nii, .nii.gz, .nrrd, .mha or .dcm.", metavar="FILE")],
    inverse: Annotated[bool, typer.Option("--inverse", help="Write the inverse, on the moving image's grid.")] = False,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Write a result's field for another program."""
    with running():
        from corelib.jobs import apply

        apply.export_field(result, out, inverse=inverse, overwrite=overwrite)
    typer.echo(f"Field: {out}")


def import_field(
    field: Annotated[
        Path, typer.Argument(help="An ITK transform, a vector image or a DICOM registration.", metavar="FIELD")
    ],
    fixed: options.Fixed,
    moving: options.Moving,
    out: options.Out,
    then: Annotated[
        list[Path] | None,
        typer.Option(help="A transform that follows FIELD, as ANTs' affine follows its warp.", metavar="FILE"),
    ] = None,
    fixed_landmarks: options.Points = None,
    moving_landmarks: options.Points = None,
    landmark_coordinates: options.Coordinates = None,
    fixed_structures: options.Structures = None,
    moving_structures: options.Structures = None,
    fixed_mask: Annotated[
        Path | None, typer.Option(help="Assess where this image is positive.", metavar="FILE")
    ] = None,
    max_distance_mm: options.MaxDistance = QualitySettings.max_distance_mm,
    min_dice: options.MinDice = QualitySettings.min_dice,
    max_volume_percent: options.MaxVolume = QualitySettings.max_volume_percent,
    max_folded_voxels: options.MaxFolded = QualitySettings.max_folded_voxels,
    fixed_series: options.Series = None,
    moving_series: options.Series = None,
    raw_size: options.RawSize = None,
    raw_spacing: options.RawSpacing = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Assess another program's field, as a result."""
    given = dict(locals())
    with running() as progress:
        inputs, quality = options.pair_inputs(given), options.filled(QualitySettings, given)
        from corelib.jobs.importing import import_files

        record = import_files(field, inputs, quality, out, then=then or (), overwrite=overwrite, progress=progress)
    summarise(record, out)
