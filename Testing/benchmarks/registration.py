"""Error, folding, time and peak memory of ChronoReg and its peers, in one run.

python -m Testing.benchmarks.registration [--pairs NAME ...] [--methods NAME ...] [--dirlab FOLDER]
"""

import argparse
import os
import platform
from functools import partial

import numpy as np

import corelib
from corelib.quality.landmark_error import mean_interval
from Testing.benchmarks import methods, pairs
from Testing.benchmarks.measuring import measure
from Testing.benchmarks.tables import print_header, print_row

_COLUMNS = (
    "Method", "Error (mm)", "Minus `{reference}` (95 % interval)", "Folded: lungs / all", "Seconds", "Runs",
    "Time / `{reference}`", "Bytes per voxel",
)  # fmt: skip


def row(name, own, reference):
    differences = own.errors_mm - reference.errors_mm
    paired = (
        ""
        if own is reference
        else "{:+.2f} ({:+.2f} to {:+.2f})".format(differences.mean(), *mean_interval(differences))
    )
    in_lungs = "-" if own.folded_in_lungs is None else f"{own.folded_in_lungs:,}"
    return (
        name, f"{own.errors_mm.mean():.2f}", paired, f"{in_lungs} / {own.folded:,}", f"{own.seconds:.2f}", own.runs,
        f"{own.seconds / reference.seconds:.1f}", f"{own.bytes_per_voxel:.0f}",
    )  # fmt: skip


def compare(title, pair, names, device, repeats):
    before = np.linalg.norm(pair.landmarks.fixed_mm - pair.landmarks.moving_mm, axis=1)
    size = " x ".join(map(str, pair.fixed.grid.shape[::-1]))
    print(f"\n{title}: {size} voxels, {len(before)} landmarks, {before.mean():.2f} mm apart as stored\n")
    print_header([column.format(reference=names[0]) for column in _COLUMNS])
    results = []
    for name in names:
        results.append(measure(name, pair, device, repeats))
        print_row(row(name, results[-1], results[0]))
    return dict(zip(names, results, strict=True))


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure((5 * len(results), 3.6), layout="constrained")
    for axes, (title, found) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for number, (name, own) in enumerate(sorted(found.items(), key=lambda item: item[1].seconds)):
            place, colour = (own.seconds, own.errors_mm.mean()), "0.35" if name in methods.PEERS else "tab:blue"
            axes.plot(*place, "o", color=colour)
            # By turns above and below, so that neighbours do not collide.
            offset = (0, -15 if number % 2 else 7)
            axes.annotate(name, place, offset, textcoords="offset points", ha="center", color=colour, fontsize=9)
        axes.set(title=title, xscale="log", xlabel="Seconds", ylabel="Mean landmark error (mm)")
        axes.margins(0.15)
        axes.set_ylim(0, 1.15 * max(own.errors_mm.mean() for own in found.values()))
        axes.xaxis.set_major_formatter("{x:g}")
    figure.savefig(path, dpi=90, metadata={"Software": None})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", nargs="+", choices=pairs.NAMES, default=pairs.NAMES[:2])
    parser.add_argument("--dirlab", metavar="FOLDER", help="run on the DIR-Lab cases under this folder instead")
    parser.add_argument(
        "--methods", nargs="+", choices=methods.NAMES, default=methods.NAMES, help="the first is the reference"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for ChronoReg; peers use the CPU")
    parser.add_argument("--repeats", type=int, default=5, help="the most runs whose median time is taken")
    parser.add_argument("--plot", metavar="FILE.png", help="error against time")
    options = parser.parse_args(arguments)
    if missing := [name for name in options.methods if not methods.is_installed(name)]:
        parser.error(f"{' and '.join(missing)} not installed. Run pip install '.[benchmark]', or set --methods.")
    print(f"ChronoReg {corelib.__version__} on {options.device}; {os.cpu_count()} cores, {platform.machine()}")
    try:
        loaders = (
            pairs.dirlab_cases(options.dirlab)
            if options.dirlab
            else {name: partial(pairs.load, name) for name in options.pairs}
        )
        results = {
            title: compare(title, load(), options.methods, options.device, options.repeats)
            for title, load in loaders.items()
        }
    except corelib.ChronoRegError as error:
        parser.error(str(error))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
