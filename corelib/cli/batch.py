"""`chronoreg batch`."""

from pathlib import Path
from typing import Annotated

import typer

from corelib.cli import options
from corelib.cli.terminal import running, summarise
from corelib.errors import ChronoRegError
from corelib.settings.quality import QualitySettings
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, parse_vary

_SOME_FAILED = 1


def batch(
    pairs: Annotated[Path, typer.Argument(help="A table with the columns fixed and moving.", metavar="PAIRS")],
    out: options.Out,
    tune: Annotated[bool, typer.Option("--tune", help="Tune each pair.")] = False,
    scheduler: Annotated[str | None, typer.Option(help="Run on this Dask cluster.", metavar="ADDRESS")] = None,
    preset: options.Preset = RegistrationSettings.preset,
    params: options.Params = None,
    objective: options.Objective = TuningSettings.objective,
    search: options.Search = TuningSettings.search,
    evaluations: options.Evaluations = TuningSettings.evaluations,
    seed: options.Seed = TuningSettings.seed,
    vary: options.Vary = None,
    landmark_coordinates: options.Coordinates = None,
    init: options.Init = RegistrationSettings.init,
    device: options.Device = RegistrationSettings.device,
    max_distance_mm: options.MaxDistance = QualitySettings.max_distance_mm,
    min_dice: options.MinDice = QualitySettings.min_dice,
    max_volume_percent: options.MaxVolume = QualitySettings.max_volume_percent,
    max_folded_voxels: options.MaxFolded = QualitySettings.max_folded_voxels,
    consistency: options.Consistency = QualitySettings.consistency,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Do every pair again.")] = False,
) -> None:
    """Register or tune each pair of a table.

    The same command does only what is missing. The exit code is 1 if a pair is not finished.
    """
    given = dict(locals())
    with running(after_interrupt="The finished pairs are kept. Run the same command to resume.") as progress:
        tuning = TuningSettings(search, evaluations, seed, objective, parse_vary(vary or ()))
        if not tune and tuning != TuningSettings(vary={}):
            raise ChronoRegError("The options of a search need --tune.")
        registration = options.registration_settings(preset, params, init, device)
        from corelib.jobs.batch import run_batch
        from corelib.jobs.batch_pair import BatchSettings

        settings = BatchSettings(registration, options.filled(QualitySettings, given), tuning if tune else None)
        more = {"scheduler": scheduler, "landmark_coordinates": landmark_coordinates}
        record = run_batch(pairs, settings, out, overwrite=overwrite, progress=progress, **more)
    summarise(record, out)
    if record["failed"]:
        raise typer.Exit(_SOME_FAILED)
