"""Networks on a labelled cohort: python -m Testing.benchmarks.learning default|trained|score|ablation|networks."""

import argparse
import multiprocessing
import os
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK as sitk
from scipy import stats

import corelib
from corelib.curriculum import Curriculum, train
from corelib.jobs.train_registration import train_files
from corelib.quality.landmark_error import mean_interval
from corelib.settings.inputs import CohortInputs
from corelib.settings.networks import NetworkTraining
from Testing.scenes import data_folder

ARMS = ("none", "voxel", "blur", "tolerance", "all")
METHODS = ("Flow", "Network", "Refined")
NETWORKS = ("pyramid", "voxelmorph", "transmorph", "hvit")


def itk_image(array, grid, **options):
    image = sitk.GetImageFromArray(array, **options)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def itk_dice(field, fixed, moving):
    """SimpleITK carries the labels and scores them, so none of the product's own scoring is trusted."""
    transform = sitk.DisplacementFieldTransform(itk_image(field.vectors_mm.astype(float), field.grid, isVector=True))
    wanted, source = (itk_image(labels.array.astype(np.uint16), labels.grid) for labels in (fixed, moving))
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(wanted, sitk.Resample(source, wanted, transform, sitk.sitkNearestNeighbor))
    shared = np.setdiff1d(np.intersect1d(fixed.array, moving.array), [0])
    return np.mean([overlap.GetDiceCoefficient(int(label)) for label in shared])


def scored(rows, **method):
    """For each pair of consecutive rows: Dice, % folded, and seconds."""
    scores = []
    for fixed, moving in zip(rows[::2], rows[1::2], strict=False):
        result = corelib.register(fixed.image(), moving.image(), **method)
        folded = 100 * (result.field.jacobian().array <= 0).mean()
        scores.append((itk_dice(result.field, fixed.label(), moving.label()), folded, result.seconds))
    return np.array(scores)


@contextmanager
def curriculum_clock():
    """The seconds spent in the plug-in. Timing two whole runs would measure the machine's drift instead."""
    spent = [0.0]

    def timed(method):
        def call(*arguments):
            began, result = time.perf_counter(), method(*arguments)
            spent[0] += time.perf_counter() - began
            return result

        return call

    with mock.patch.multiple(
        Curriculum, **{name: timed(getattr(Curriculum, name)) for name in ("step", "blur", "loss")}
    ):
        yield spent


def split_rows(table, split):
    return [row for row in corelib.read_cohort(table) if row.split == split]


def short_run(table, images, settings):
    with tempfile.TemporaryDirectory() as out, curriculum_clock() as spent:
        training = train(split_rows(table, "train")[:images] + split_rows(table, "val"), out, **settings)
    seconds, test = training.history[-1]["seconds"], scored(split_rows(table, "test"), model=training.model).mean(0)
    run = {"val": training.model.description["validation"]["dice"], "test": test[0], "folded": test[1]}
    run |= {"seconds": seconds, "added": 100 * spent[0] / (seconds - spent[0])}
    print(settings, {name: round(float(value), 4) for name, value in run.items()}, flush=True)
    return run


def short_runs(options, variants):
    work = partial(short_run, options.cohort, options.images)
    if options.workers == 1:
        return list(map(work, variants))
    threads = str(max(os.cpu_count() // options.workers, 1))
    with mock.patch.dict(os.environ, OMP_NUM_THREADS=threads, NUMBA_NUM_THREADS=threads):
        pool = multiprocessing.get_context("spawn").Pool(options.workers)
    with pool:
        return pool.map(work, variants, chunksize=1)


def with_interval(values, form=".4f"):
    reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return f"{np.mean(values):{form}} ± {reach:.4f}"


def ablation(options):
    seeds = range(options.seeds)
    variants = [{"curriculum": arm, "seed": seed, "epochs": options.epochs} for seed in seeds for arm in options.arms]
    runs = short_runs(options, variants)
    print("| Curriculum | Validation Dice | Gain | Test Dice | Gain | Folded, % | Time added, % |\n" + "|---" * 7 + "|")
    for number, arm in enumerate(options.arms):
        own, base = (
            {name: np.array([run[name] for run in runs[first :: len(options.arms)]]) for name in runs[0]}
            for first in (number, 0)
        )
        cells = [arm]
        for split in ("val", "test"):
            cells += [with_interval(own[split]), with_interval(own[split] - base[split], "+.4f") if number else ""]
        print("|", " | ".join([*cells, f"{own['folded'].mean():.3f}", f"{own['added'].mean():.1f}"]), "|")


def networks(options):
    runs = short_runs(options, [{"network": name, "curriculum": "none", "epochs": options.epochs} for name in NETWORKS])
    print("| Network | Validation Dice | Test Dice | Training, s |\n" + "|---" * 4 + "|")
    for name, run in zip(NETWORKS, runs, strict=True):
        print(f"| {name} | {run['val']:.3f} | {run['test']:.3f} | {run['seconds']:.0f} |")


def default(options):
    settings = NetworkTraining(curriculum=options.curriculum, epochs=options.epochs)
    with tempfile.TemporaryDirectory() as folder, curriculum_clock() as spent:
        out = options.model or Path(folder)
        record = train_files(CohortInputs(cohort=options.cohort), settings, out, overwrite=True)
        model, seconds = corelib.curriculum.load(out), record.seconds
    print(f"Whole job {seconds['total'] / 60:.1f} min, of which training {seconds['train'] / 60:.1f} min.")
    print(f"The curriculum ({settings.curriculum}) added {100 * spent[0] / (seconds['train'] - spent[0]):.1f} %.")
    print(f"Dice after the start: {record.test['dice']['start']['mean']:.3f}.")
    score(options, model)


def trained(options):
    """With the options given, and with labels on only the first so many training scans. The same command resumes."""
    rows = split_rows(options.cohort, "train")[: options.images]
    rows[options.labelled :] = [replace(row, label=None) for row in rows[options.labelled :]]
    settings = {name: getattr(options, name) for name in ("epochs", "dice_weight", "labeller_steps")}
    model = train(rows + split_rows(options.cohort, "val"), options.model, **settings).model
    print(f"{time.process_time():.0f} CPU seconds.", model.description.get("labeller"), model.description["refinement"])
    score(options, model)


def score(options, model=None):
    rows = split_rows(options.cohort, "test")[: options.pairs and 2 * options.pairs]
    model = model or corelib.curriculum.load(options.model)
    methods = {"Flow": {"init": "affine"}, "Network": {"model": model}, "Refined": {"model": model, "refine": True}}
    print("| | Dice (95 % interval) | Folded, % | Seconds |\n" + "|---" * 4 + "|")
    for name in options.methods:
        dice, folded, times = scored(rows, **methods[name]).T
        interval = "{:.3f} to {:.3f}".format(*mean_interval(dice))
        others = f"{folded.mean():.3f} | {times.mean():.2f}"
        print(f"| {name} | {dice.mean():.3f} ({interval}) | {others} |")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("default", "trained", "score", "ablation", "networks"))
    parser.add_argument("--cohort", type=Path, default=data_folder() / "brain/hippocampus/cohort.csv")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--images", type=int, help="Train on only the first so many.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--arms", nargs="+", default=ARMS, help="Gains are over the first.")
    parser.add_argument("--workers", type=int, default=1, help="Short runs at a time.")
    parser.add_argument("--curriculum", default=NetworkTraining.curriculum, help="For the default run.")
    parser.add_argument("--model", type=Path, help="Where default and trained keep a model, and score finds it.")
    parser.add_argument("--pairs", type=int, help="Score only the first so many test pairs.")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS, help="What to score.")
    parser.add_argument("--dice-weight", type=float, default=0.0)
    parser.add_argument("--labeller-steps", type=int)
    parser.add_argument("--labelled", type=int, default=10**6, help="Only so many training scans keep their labels.")
    options = parser.parse_args(arguments)
    if options.part in ("trained", "score") and not options.model:
        parser.error(f"{options.part} needs --model")
    parts = {"default": default, "trained": trained, "score": score, "ablation": ablation, "networks": networks}
    parts[options.part](options)


if __name__ == "__main__":
    main()
