"""What tuning gains with landmarks and without, and what it costs beside separate registrations.

python -m Testing.benchmarks.tuning [--pairs NAME ...] [--variants NAME ...] [--presets NAME ...] [--time]
"""

import argparse
import itertools
import logging
import time

import corelib
from corelib.quality.landmark_error import mean_interval
from corelib.settings.flow import PRESETS
from Testing.benchmarks import pairs
from Testing.benchmarks.hard_pairs import VARIANTS
from Testing.benchmarks.tables import print_header, print_row

_ERROR_COLUMNS = (
    "Untuned", "Landmarks: held out", "Gain (95 % interval)", "Landmarks: seen", "Keypoints", "Gain (95 % interval)",
    "Share of the held-out gain",
)  # fmt: skip
_TIME_COLUMNS = ("Objective", "Search (s)", "Separately (s)", "Ratio")


def error_rows(pair, **options):
    ours, blind = (pairs.tuned(pair, objective=name, **options).error for name in ("landmarks", "keypoints"))
    gains = [error.untuned_mm - error.held_out_mm for error in (ours, blind)]
    texts = ["{:+.3f} ({:+.2f} to {:+.2f})".format(gain.mean(), *mean_interval(gain)) for gain in gains]
    untuned, held_out, seen, keypoints = (
        f"{errors.mean():.3f}" for errors in (ours.untuned_mm, ours.held_out_mm, ours.field_mm, blind.field_mm)
    )
    share = f"{gains[1].mean() / gains[0].mean():.0%}" if gains[0].mean() > 0 else "-"
    yield untuned, held_out, texts[0], seen, keypoints, texts[1], share


def time_rows(pair, *, preset, **options):
    # Loading the kernels is part of neither time.
    corelib.register(pair.fixed, pair.moving, preset=preset)
    for objective in ("landmarks", "keypoints"):
        began = time.perf_counter()
        trials = pairs.tuned(pair, preset=preset, objective=objective, **options).trials
        search = time.perf_counter() - began
        separately = sum(
            corelib.register(pair.fixed, pair.moving, preset=preset, params=trial.params).seconds for trial in trials
        )
        yield objective, f"{search:.0f}", f"{separately:.0f}", f"{search / separately:.2f}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", nargs="+", choices=pairs.NAMES, default=pairs.NAMES[:2])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, help="all of them, or with --time only plain")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["default", "paper"])
    parser.add_argument("--vary", nargs="+", default=())
    parser.add_argument("--evaluations", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", action="store_true", help="measure time instead of error")
    options = parser.parse_args(arguments)
    logging.getLogger("corelib").setLevel(logging.ERROR)
    columns, rows = (_TIME_COLUMNS, time_rows) if options.time else (_ERROR_COLUMNS, error_rows)
    print_header(["Pair", "Preset", *columns])
    for name, variant in itertools.product(
        options.pairs, options.variants or (["plain"] if options.time else VARIANTS)
    ):
        pair = VARIANTS[variant](pairs.load(name))
        for preset in options.presets:
            for row in rows(pair, preset=preset, vary=options.vary, evaluations=options.evaluations, seed=options.seed):
                print_row([f"{name}, {variant}", preset, *row])


if __name__ == "__main__":
    main()
