"""`chronoreg tune`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from corelib.cli import options
from corelib.cli.terminal import running
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings, parse_vary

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
        from corelib.jobs.outputs import REPORT_FILE
        from corelib.jobs.tune import tune_files

        record = tune_files(
            inputs, settings, tuning, out, separate_lungs=separate_lungs, overwrite=overwrite, progress=progress
        )
    typer.echo(f"Tuned in {record['seconds']['tune']:.0f} s on {record['device']}.")
    for lung, summary in record["lungs"].items() if separate_lungs else [("", record["tuning"])]:
        for line in _lines(summary):
            typer.echo(f"{lung.title()} lung: {line}" if lung else line)
    typer.echo(f"Report: {out / REPORT_FILE}")


def _lines(tuning: dict[str, Any]) -> Iterator[str]:
    best = tuning["best"]
    values = ", ".join(f"{name} {value:.4g}" for name, value in best["params"].items())
    yield f"Trial {best['trial']} of {tuning['trials']} was chosen: {values}."
    if tuning["held_out_mm"]:
        untuned = f"untuned {tuning['untuned_mm']['mean']:.2f} mm"
        yield f"Error at unseen landmarks: {_mm(tuning['held_out_mm'])}; {untuned}; gain {_mm(tuning['gain_mm'])}."
    else:
        yield (
            f"Error at the {tuning['points']} {tuning['objective']} that it was tuned on: {best['error_mm']:.2f} mm, "
            f"which is optimistic; untuned {tuning['untuned']['error_mm']:.2f} mm."
        )


def _mm(summary: dict[str, Any]) -> str:
    interval = " (95 %: {:.2f} to {:.2f})".format(*summary["interval"]) if summary["interval"] else ""
    return f"{summary['mean']:.2f} mm{interval}"
