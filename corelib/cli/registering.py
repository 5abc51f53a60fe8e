"""`chronoreg register` and `chronoreg demo`."""

from pathlib import Path
from typing import Annotated

import typer

from corelib.cli import options
from corelib.cli.terminal import running, summarise
from corelib.settings.networks import ModelUse, check_model_options
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.startup import hasten_process


def register(
    fixed: options.Fixed,
    moving: options.Moving,
    out: options.Out,
    preset: options.Preset = RegistrationSettings.preset,
    params: options.Params = None,
    model: Annotated[
        Path | None, typer.Option(help="A trained network, in place of optical flow.", metavar="MODEL_DIR")
    ] = None,
    refine: Annotated[bool, options.declared(ModelUse, "refine")] = ModelUse.refine,
    fixed_landmarks: options.Points = None,
    moving_landmarks: options.Points = None,
    landmark_coordinates: options.Coordinates = None,
    fixed_mask: options.Mask = None,
    moving_mask: options.Mask = None,
    init: options.Init = RegistrationSettings.init,
    device: options.Device = RegistrationSettings.device,
    fixed_structures: options.Structures = None,
    moving_structures: options.Structures = None,
    max_distance_mm: options.MaxDistance = QualitySettings.max_distance_mm,
    min_dice: options.MinDice = QualitySettings.min_dice,
    max_volume_percent: options.MaxVolume = QualitySettings.max_volume_percent,
    max_folded_voxels: options.MaxFolded = QualitySettings.max_folded_voxels,
    consistency: options.Consistency = QualitySettings.consistency,
    fixed_series: options.Series = None,
    moving_series: options.Series = None,
    raw_size: options.RawSize = None,
    raw_spacing: options.RawSpacing = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Register MOVING to FIXED; write a field and a report."""
    given = dict(locals())
    hasten_process(fixed, moving)
    with running() as progress:
        inputs, quality = options.pair_inputs(given), options.filled(QualitySettings, given)
        settings = options.registration_settings(preset, params, init, device)
        check_model_options(settings, has_model=model is not None, refine=refine)
        from corelib.jobs.register import register_files

        record = register_files(
            inputs, settings, out, quality=quality, model=model, refine=refine, overwrite=overwrite, progress=progress
        )
    summarise(record, out)


def demo(
    out: options.Out = Path("chronoreg-demo"),
    device: options.Device = RegistrationSettings.device,
    overwrite: options.Overwrite = False,
) -> None:
    """Register a generated chest whose motion is known."""
    hasten_process()
    with running() as progress:
        settings = RegistrationSettings(device=device)
        from corelib.jobs.demo import run_demo

        record = run_demo(settings, out, overwrite=overwrite, progress=progress)
    summarise(record, out)
