"""`chronoreg tune`."""

from pathlib import Path
from typing import Annotated

import typer

from corelib.cli import options
from corelib.cli.terminal import running, summarise
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import LUNGS, TuningSettings, parse_vary
from corelib.startup import hasten_process

Points = Annotated[Path | None, typer.Option(help="Points in that image, to tune on.", metavar="FILE")]
SeparateLungs = Annotated[
    bool, typer.Option("--separate-lungs", help="Tune each lung by itself, from the fixed mask or an automatic one.")
]


def tune(
    fixed: options.Fixed,
    moving: options.Moving,
    out: options.Out,
    preset: options.Preset = RegistrationSettings.preset,
    params: options.Params = None,
    fixed_landmarks: Points = None,
    moving_landmarks: Points = None,
    objective: options.Objective = TuningSettings.objective,
    search: options.Search = TuningSettings.search,
    evaluations: options.Evaluations = TuningSettings.evaluations,
    seed: options.Seed = TuningSettings.seed,
    vary: options.Vary = None,
    separate_lungs: SeparateLungs = False,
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
    """Find this pair's parameters, and register with them.

    After Ctrl-C, the same command resumes.
    """
    given = dict(locals())
    hasten_process()
    with running(after_interrupt="The finished trials are kept. Run the same command to resume.") as progress:
        inputs, quality = options.pair_inputs(given), options.filled(QualitySettings, given)
        tuning = TuningSettings(search, evaluations, seed, objective, parse_vary(vary or ()))
        settings = options.registration_settings(preset, params, init, device)
        from corelib.jobs.tune import tune_files

        lungs = LUNGS if separate_lungs else [None]
        record = tune_files(
            inputs, settings, tuning, out, quality=quality, lungs=lungs, overwrite=overwrite, progress=progress
        )
    summarise(record, out)
