"""How well `segment` labels unseen scans: python -m Testing.benchmarks.segmenting COHORT [--draws 2] [--scans 30].

Each draw takes ten training scans at random as atlases. The command's job runs three times for each scan, and its
labels.nrrd is scored: with the default fusion, with a majority vote, and with one atlas, each of the ten in turn.
Settings were chosen on the validation split.
"""

import argparse
import csv
import logging
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK

import corelib
from corelib.atlases import segmenting
from corelib.quality.landmark_error import FEWEST_FOR_INTERVAL, mean_interval
from Testing.benchmarks.tables import print_header, print_row
from Testing.scenes import data_folder

ATLASES = 10


def registering_once():
    """The three runs of one scan share their registrations."""
    kept, real = {}, segmenting.propagated

    def propagated(name, atlas, target, method, shelf, progress):
        if (key := atlas.image.array.tobytes()) not in kept:
            kept[key] = real(name, atlas, target, method, {}, progress)
        return kept[key]

    return mock.patch.object(segmenting, "propagated", propagated)


def scored(result, truth_path):
    """The mean Dice and the mean absolute error of the volume, over the true labels."""
    paths = result.folder / "labels.nrrd", truth_path
    found, truth = (SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)).astype(int).ravel() for path in paths)
    ours, true, both = (np.bincount(own, minlength=1000)[1:] for own in (found, truth, truth[found == truth]))
    ours, true, both = ours[true > 0], true[true > 0], both[true > 0]
    return np.mean(2 * both / (ours + true)), np.mean(abs(ours / true - 1))


def with_interval(values):
    interval = " ({:.3f} to {:.3f})".format(*mean_interval(values)) if len(values) >= FEWEST_FOR_INTERVAL else ""
    return f"{values.mean():.4f}{interval}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", choices=["hippocampus", "ixi-2mm"])
    parser.add_argument("--draws", type=int, default=2)
    parser.add_argument("--scans", type=int, default=30)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model")
    parser.add_argument("--refine", action="store_true")
    asked = parser.parse_args()
    folder = data_folder() / "brain" / asked.cohort
    logging.basicConfig(level=logging.WARNING)
    with (folder / "cohort.csv").open(encoding="utf-8") as file:
        rows = [(row["split"], folder / row["image"], folder / row["label"]) for row in csv.DictReader(file)]
    training, scans = ([row[1:] for row in rows if row[0] == split] for split in ("train", asked.split))
    options = {"model": asked.model, "refine": asked.refine, "device": "cpu"}
    columns = "Draw", "One atlas", "Majority", "Weighted", "Gain over majority", "Worst scan", "Volume error, %"
    print_header([*columns, "Verdicts", "Left out", "CPU seconds a scan"])
    for draw in range(asked.draws):
        atlases = [training[k] for k in np.random.default_rng(draw).choice(len(training), ATLASES, replace=False)]
        scores, verdicts, left_out, seconds = [], Counter(), 0, []
        for number, (image, truth) in enumerate(scans[: asked.scans]):
            with registering_once(), tempfile.TemporaryDirectory() as out:
                began = time.process_time()
                fused = corelib.segment(image, atlases, Path(out, "weighted"), **options)
                seconds.append(time.process_time() - began)
                with mock.patch("corelib.jobs.segment.segmentation_report", return_value=""):
                    majority, single = (
                        corelib.segment(image, own, Path(out, name), fusion="majority", **options)
                        for name, own in (("majority", atlases), ("single", [atlases[number % ATLASES]]))
                    )
                scores.append([scored(own, truth) for own in (single, majority, fused)])
                verdicts[fused.verdict] += 1
                left_out += len(fused.left_out)
        dices, errors = np.transpose(scores)
        figures = [
            f"{dices[0].mean():.4f}",
            f"{dices[1].mean():.4f}",
            *map(with_interval, (dices[2], dices[2] - dices[1])),
        ]
        figures += [f"{dices[2].min():.3f}", f"{100 * errors[2].mean():.1f}"]
        print_row([draw + 1, *figures, dict(verdicts), left_out, f"{np.median(seconds):.1f}"])


if __name__ == "__main__":
    main()
