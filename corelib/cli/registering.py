"""`chronoreg register` and `chronoreg demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from corelib.cli.terminal import running
from corelib.settings.declaring import declaration
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings


def _choice(settings: type, name: str) -> Any:
    metadata = declaration(settings, name).metadata
    return typer.Option(help=metadata["help"], metavar="|".join(metadata["choices"]))


Out = Annotated[Path, typer.Option(help="The folder for the result.", metavar="DIR")]
Preset = Annotated[str, _choice(RegistrationSettings, "preset")]
Device = Annotated[str, _choice(RegistrationSettings, "device")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished result in that folder.")]
Series = Annotated[str | None, typer.Option(help="Which of several DICOM series to read.", metavar="NUMBER|UID")]
Mask = Annotated[Path | None, typer.Option(help="Match only where this image is positive.", metavar="FILE")]
Points = Annotated[Path | None, typer.Option(help="Points in that image. They only score the result.", metavar="FILE")]


def register(
    fixed: Annotated[Path, typer.Argument(help="The image that stays: a file or a DICOM folder.", metavar="FIXED")],
    moving: Annotated[Path, typer.Argument(help="The image that is warped onto it.", metavar="MOVING")],
    out: Out,
    preset: Preset = RegistrationSettings.preset,
    params: Annotated[
        Path | None,
        typer.Option(help="Values that replace the preset's, as in a result's params.json.", metavar="FILE"),
    ] = None,
    fixed_landmarks: Points = None,
    moving_landmarks: Points = None,
    landmark_coordinates: Annotated[str | None, _choice(PairInputs, "landmark_coordinates")] = None,
    fixed_mask: Mask = None,
    moving_mask: Mask = None,
    init: Annotated[str, _choice(RegistrationSettings, "init")] = RegistrationSettings.init,
    device: Device = RegistrationSettings.device,
    fixed_series: Series = None,
    moving_series: Series = None,
    raw_size: Annotated[
        tuple[int, int, int] | None, typer.Option(help="The voxel counts of raw volumes.", metavar="X Y Z")
    ] = None,
    raw_spacing: Annotated[
        tuple[float, float, float] | None, typer.Option(help="The voxel size of raw volumes, in mm.", metavar="X Y Z")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Register MOVING to FIXED, and write the field and a report."""
    with running() as progress:
        inputs = PairInputs(
            ImageFiles(fixed, fixed_series, fixed_mask, fixed_landmarks),
            ImageFiles(moving, moving_series, moving_mask, moving_landmarks),
            landmark_coordinates,
            raw_size,
            raw_spacing,
        )
        settings = RegistrationSettings(preset=preset, init=init, device=device)
        from corelib.io.records import read_params
        from corelib.jobs.register import register_files

        if params:
            settings = replace(settings, params=read_params(params, preset))
        record = register_files(inputs, settings, out, overwrite=overwrite, progress=progress)
    _summarise(record, out)


def demo(
    out: Out = Path("chronoreg-demo"), device: Device = RegistrationSettings.device, overwrite: Overwrite = False
) -> None:
    """Register a generated breathing chest whose motion is known."""
    with running() as progress:
        settings = RegistrationSettings(device=device)
        from corelib.jobs.demo import run_demo

        record = run_demo(settings, out, overwrite=overwrite, progress=progress)
    _summarise(record, out)


def _summarise(record: dict[str, Any], out: Path) -> None:
    from corelib.jobs.register import REPORT_FILE

    typer.echo(f"Registered in {record['seconds']['register']:.2f} s on {record['device']}; start: {record['init']}.")
    if error := record.get("tre_mm"):
        typer.echo(
            f"Landmark error: {error['mean']:.2f} mm mean, {error['max']:.2f} mm largest, {error['before']:.2f} mm "
            f"before ({record['landmarks']['used']} pairs)."
        )
    typer.echo(f"Folded voxels: {record['jacobian']['folded_voxels']:,}.")
    typer.echo(f"Report: {out / REPORT_FILE}")
