"""Searches replayed on the stored exhaustive grid of the paper's two parameters.

python -m Testing.benchmarks.replay [--compute]
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from corelib.settings.tuning import SPACES
from corelib.tuning import minimise
from corelib.tuning.annealing import PAPER_TEMPERATURE
from Testing.benchmarks import pairs
from Testing.benchmarks.tables import print_header, print_row

GRID_FILE = Path(__file__).parent / "stored/followup_grid.csv"
SPACE = {name: SPACES["intensity"][name] for name in ("smoothness", "iterations")}
EVALUATIONS = 100
TOLERANCES_MM = (0.05, 0.01, 0.002)


def compute_grid():
    trials = pairs.tuned(pairs.load("followup-pair"), preset="paper", search="grid").trials
    with GRID_FILE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*SPACE, "error_mm", "folded"])
        # The first trial is the untuned setting, which lies between the grid's points.
        writer.writerows([*trial.params.values(), f"{trial.error_mm:.4f}", trial.folded] for trial in trials[1:])


def stored_grid():
    """The mean landmark error of each (smoothness, iterations)."""
    return {(row[0], row[1]): row[2] for row in np.loadtxt(GRID_FILE, delimiter=",", skiprows=1).tolist()}


def ours(grid, seed, search):
    """As in the paper, every search sets out from the grid's worst setting."""
    found = minimise(
        lambda params: grid[tuple(params.values())],
        SPACE,
        search=search,
        evaluations=EVALUATIONS,
        seed=seed,
        start=_worst(grid),
        temperature=PAPER_TEMPERATURE,
    )
    return [trial.cost for trial in found.trials]


def _worst(grid):
    return dict(zip(SPACE, map(int, max(grid, key=grid.get)), strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--compute", action="store_true", help="compute and store the grid first")
    parser.add_argument("--seeds", type=int, default=100)
    options = parser.parse_args(arguments)
    if options.compute:
        compute_grid()
    grid = stored_grid()
    errors = np.array(list(grid.values()))
    shares = ", ".join(f"{np.mean(errors <= errors.min() + limit):.1%} within {limit} mm" for limit in TOLERANCES_MM)
    print(f"{len(grid)} settings, {errors.min():.3f} to {errors.max():.3f} mm; of them, {shares} of the best\n")
    print_header(["Search", *(f"Seeds within {limit} mm" for limit in TOLERANCES_MM), "Mean gap (mm)"])
    for name, search in {"FSA-AMC": "fsa-amc", "Random": "random", "Optuna's TPE": "tpe"}.items():
        gaps = np.array([min(ours(grid, seed, search)) for seed in range(options.seeds)]) - errors.min()
        print_row([name, *(np.sum(gaps <= limit) for limit in TOLERANCES_MM), f"{gaps.mean():.4f}"])


if __name__ == "__main__":
    main()
