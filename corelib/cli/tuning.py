"""`chronoreg tune`."""

from pathlib import Path
from typing import Annotated

import typer

from corelib.cli import options
from corelib.cli.terminal import running, summarise
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import LUNGS, TuningSettings, parse_vary

Points = Annotated[Path | None, typer.Option(help="Points in that image, to tune on.", metavar="FILE")]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        help="A parameter to tune; repeat it or use commas. By default, those that matter most for the preset.",
        metavar="NAME[=LOW:HIGH[:STEP]]",
    ),
]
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
    objective: Annotated[str, options.declared(TuningSettings, "objective")] = TuningSettings.objective,
    search: Annotated[str, options.declared(TuningSettings, "search")] = TuningSettings.search,
    evaluations: Annotated[int, options.declared(TuningSettings, "evaluations")] = TuningSettings.evaluations,
    seed: Annotated[int, options.declared(TuningSettings, "seed")] = TuningSettings.seed,
    vary: Vary = None,
    separate_lungs: SeparateLungs = False,
    landmark_coordinates: options.Coordinates = None,
    fixed_mask: options.Mask = None,
    moving_mask: options.Mask = None,
    init: options.Init = RegistrationSettings.init,
    device: options.Device = RegistrationSettings.device,
    fixed_series: options.Series = None,
    moving_series: options.Series = None,
    raw_size: options.RawSize = None,
    raw_spacing: options.RawSpacing = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Find the parameters that suit this pair, and register with them.

    After Ctrl-C, the same command resumes.
    """
    with running(after_interrupt="The finished trials are kept. Run the same command to resume.") as progress:
        inputs = PairInputs(
            ImageFiles(fixed, fixed_series, fixed_mask, fixed_landmarks),
            ImageFiles(moving, moving_series, moving_mask, moving_landmarks),
            landmark_coordinates,
            raw_size,
            raw_spacing,
        )
        tuning = TuningSettings(search, evaluations, seed, objective, parse_vary(vary or ()))
        settings = options.registration_settings(preset, params, init, device)
        from corelib.jobs.tune import tune_files

        lungs = LUNGS if separate_lungs else [None]
        record = tune_files(inputs, settings, tuning, out, lungs=lungs, overwrite=overwrite, progress=progress)
    summarise(record, out)
