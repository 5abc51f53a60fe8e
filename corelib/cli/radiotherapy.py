"""`chronoreg phases`, `apply` and `accumulate`."""

from pathlib import Path
from typing import Annotated

import typer

from corelib.cli import options
from corelib.cli.terminal import running, summarise
from corelib.settings.declaring import declaration
from corelib.settings.quality import QualitySettings
from corelib.settings.radiotherapy import PHASE_INIT, AccumulationSettings, ApplySettings, PhaseSettings
from corelib.settings.registration import RegistrationSettings

Structures = Annotated[
    Path | None, typer.Option(help="A structure set, segmentation or label map of the reference phase.", metavar="FILE")
]
AnySeries = Annotated[
    bool, typer.Option("--any-series", help=declaration(ApplySettings, "any_series").metadata["help"])
]
OtherPatient = Annotated[
    bool, typer.Option("--other-patient", help=declaration(ApplySettings, "other_patient").metadata["help"])
]


def phases(
    study: Annotated[Path, typer.Argument(help="A folder of DICOM or of volumes, or a 4D file.", metavar="INPUT")],
    out: options.Out,
    reference: Annotated[str | None, options.declared(PhaseSettings, "reference", "PHASE")] = PhaseSettings.reference,
    phase: Annotated[list[str] | None, options.declared(PhaseSettings, "phase", "NAME=SOURCE")] = None,
    structures: Structures = None,
    ventilation_blur_mm: Annotated[
        float, options.declared(PhaseSettings, "ventilation_blur_mm")
    ] = PhaseSettings.ventilation_blur_mm,
    any_series: AnySeries = False,
    preset: options.Preset = RegistrationSettings.preset,
    params: options.Params = None,
    init: options.Init = PHASE_INIT,
    device: options.Device = RegistrationSettings.device,
    max_distance_mm: options.MaxDistance = QualitySettings.max_distance_mm,
    max_folded_voxels: options.MaxFolded = QualitySettings.max_folded_voxels,
    consistency: options.Consistency = QualitySettings.consistency,
    overwrite: options.Overwrite = False,
) -> None:
    """Register a 4DCT's phases; map ventilation and motion."""
    given = dict(locals()) | {"phase": tuple(phase or ())}
    with running() as progress:
        settings = options.registration_settings(preset, params, init, device)
        asked, quality = options.filled(PhaseSettings, given), options.filled(QualitySettings, given)
        from corelib.jobs.phases import register_phases

        record = register_phases(
            study, settings, asked, quality, out, structures=structures, overwrite=overwrite, progress=progress
        )
    summarise(record, out)


def apply(
    result: options.Result,
    source: Annotated[
        Path,
        typer.Argument(help="An image, labels, a segmentation, points, a structure set or a dose.", metavar="INPUT"),
    ],
    out: Annotated[Path, typer.Option(help="Its ending gives the format; none, a DICOM series.", metavar="FILE")],
    inverse: options.Inverse = False,
    kind: Annotated[str, options.declared(ApplySettings, "kind")] = ApplySettings.kind,
    any_series: AnySeries = False,
    other_patient: OtherPatient = False,
    series: options.Series = None,
    landmark_coordinates: options.Coordinates = None,
    overwrite: options.OverwriteFile = False,
) -> None:
    """Carry INPUT from the moving image to the fixed one."""
    given = dict(locals())
    with running():
        settings = options.filled(ApplySettings, given)
        from corelib.jobs.apply import apply_file

        done = apply_file(
            result, source, out, settings, series=series, landmark_coordinates=landmark_coordinates, overwrite=overwrite
        )
    typer.echo(done)


def accumulate(
    study: Annotated[Path, typer.Argument(help="The folder that chronoreg phases wrote.", metavar="PHASES_DIR")],
    doses: Annotated[
        Path, typer.Argument(help="A table of phase, dose and weight; or one dose for all phases.", metavar="DOSES")
    ],
    out: options.Out,
    structures: Structures = None,
    weights: Annotated[str, options.declared(AccumulationSettings, "weights")] = AccumulationSettings.weights,
    any_series: AnySeries = False,
    other_patient: OtherPatient = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Add up the phases' doses, with a DVH and D95."""
    given = dict(locals())
    with running() as progress:
        settings = options.filled(AccumulationSettings, given)
        from corelib.jobs.accumulate import accumulate_files

        record = accumulate_files(
            study, doses, settings, out, structures=structures, overwrite=overwrite, progress=progress
        )
    summarise(record, out)
