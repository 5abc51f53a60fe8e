"""Error, folding, time and peak memory of ChronoReg and its peers, in one run.

python -m Testing.benchmarks.registration [--pairs NAME ...] [--methods NAME ...] [--dirlab FOLDER]
"""

import argparse
import itertools
import os
import platform
from functools import partial

import numpy as np

import corelib
from corelib.quality.landmark_error import mean_interval
from Testing.benchmarks import methods, pairs
from Testing.benchmarks.measuring import mean_dice, measure
from Testing.benchmarks.tables import print_header, print_row

_COLUMNS = (
    "Method", "Error (mm)", "Minus `{reference}` (95 % interval)", "Folded: lungs / all", "Seconds", "Runs",
    "Time / `{reference}`", "Bytes per voxel",
)  # fmt: skip


def score(own):
    return f"Dice {own.dice:.3f}" if own.errors_mm is None else f"{own.errors_mm.mean():.2f}"


def row(name, own, reference):
    paired = ""
    if own is not reference and own.errors_mm is not None:
        differences = own.errors_mm - reference.errors_mm
        paired = "{:+.2f} ({:+.2f} to {:+.2f})".format(differences.mean(), *mean_interval(differences))
    in_lungs = "-" if own.folded_in_lungs is None else f"{own.folded_in_lungs:,}"
    return (
        name, score(own), paired, f"{in_lungs} / {own.folded:,}", f"{own.seconds:.2f}", own.runs,
        f"{own.seconds / reference.seconds:.1f}", f"{own.bytes_per_voxel:.0f}",
    )  # fmt: skip


def compare(title, pair, names, device, repeats):
    if pair.labels:
        stored = f"Dice {mean_dice(*pair.labels, np.eye(4)):.3f}"
    else:
        before = np.linalg.norm(pair.landmarks.fixed_mm - pair.landmarks.moving_mm, axis=1)
        stored = f"{len(before)} landmarks, {before.mean():.2f} mm apart"
    print(f"\n{title}: {' x '.join(map(str, pair.fixed.grid.shape[::-1]))} voxels, {stored} as stored\n")
    print_header([column.format(reference=names[0]) for column in _COLUMNS])
    results = {}
    for name in names:
        if methods.suits(name, pair.kind):
            results[name] = measure(name, pair, device, repeats)
            print_row(row(name, results[name], next(iter(results.values()))))
    return results


def summarise(results, names):
    """The most accurate is bold. The last column is the time of the most accurate peer, over the first method's."""
    print()
    print_header(("Pair", *names, f"Best peer's time / `{names[0]}`"))
    for title, found in results.items():
        shown = [name for name in names if name in found]
        shown.sort(key=lambda name: -found[name].dice if found[name].dice else found[name].errors_mm.mean())
        cells = {
            name: f"{score(found[name])}, {found[name].seconds:.{1 + (name not in methods.PEERS)}f} s" for name in shown
        }
        cells[shown[0]] = f"**{cells[shown[0]]}**"
        peer = next((found[name] for name in shown if name in methods.PEERS), None)
        ratio = f"{peer.seconds / found[names[0]].seconds:.0f}" if peer and names[0] in found else ""
        print_row((f"`{title}`", *(cells.get(name, "") for name in names), ratio))


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure((5 * len(results), 3.6), layout="constrained")
    for axes, (title, found) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for (name, own), marker in zip(found.items(), itertools.cycle("osD^")):
            colour = "0.35" if name in methods.PEERS else "tab:blue"
            axes.plot(own.seconds, own.errors_mm.mean(), marker, color=colour, label=name)
        axes.set(title=title, xscale="log", xlabel="Seconds", ylabel="Mean landmark error (mm)")
        axes.margins(0.15)
        axes.set_ylim(0, 1.15 * max(own.errors_mm.mean() for own in found.values()))
        axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=90, metadata={"Software": None})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", nargs="+", choices=sorted({*pairs.NAMES, *pairs.REAL}), default=pairs.REAL)
    parser.add_argument("--dirlab", metavar="FOLDER", help="run on the DIR-Lab cases under this folder instead")
    parser.add_argument(
        "--methods", nargs="+", choices=methods.NAMES, default=methods.NAMES, help="the first is the reference"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for ChronoReg; peers use the CPU")
    parser.add_argument("--repeats", type=int, default=5, help="the most runs whose median time is taken")
    parser.add_argument("--plot", metavar="FILE.png", help="error against time, on the lungs")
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
    if len(results) > 1:
        summarise(results, [name for number, name in enumerate(options.methods) if not number or name in methods.PEERS])
    if options.plot:
        plot({title: found for title, found in results.items() if title not in pairs.REAL[2:]}, options.plot)


if __name__ == "__main__":
    main()
