"""How often `compare` warns, on subjects that the model has not seen: python -m Testing.benchmarks.comparison_warnings.

Give it two model folders to reuse their training: one for OASIS-2, and one for the tumours.
"""

import itertools
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import corelib
from corelib.longitudinal import train
from corelib.longitudinal.concerns import concerns
from corelib.longitudinal.maps import rigid_motion
from corelib.longitudinal.model import of_fold, viewport_of
from corelib.longitudinal.scoring import Scorer, viewed
from corelib.preprocessing.picture import as_picture
from Testing.benchmarks import cohorts
from Testing.scenes import data_folder

WARNINGS = {"Unlike the training": "was trained on", "Person or contrast": "another person", "Not reflected": "reflect"}
MOST_PAIRS = 60


def with_values(image, values):
    return corelib.Volume(values.astype(np.float32).reshape(image.grid.shape), image.grid)


def with_lesion(image, place, radius, level):
    """`level` is a part of the usual tissue's intensity."""
    values = image.array.astype(float)
    dark, tissue = values.min(), np.median(values[values > values.mean()])
    inside = (0.5 + radius - np.hypot(*(np.indices(values.shape).T - place).T)).clip(0, 1)
    return with_values(image, values + (dark + level * (tissue - dark) - values) * inside)


def inverted(image):
    """Fluid becomes bright and white matter dark, as from T1 to T2."""
    values = image.array.astype(float)
    dark, bright = values.min(), np.percentile(values, 99)
    return with_values(image, np.interp((values - dark) / (bright - dark), [0.05, 0.15, 1], [0, 200, 70]))


def cases(first, later, stranger, chest, random):
    shape, tissue = np.array(first.grid.shape), first.array > np.percentile(first.array, 70)
    places = np.argwhere(tissue)
    place = random.choice(places[np.linalg.norm((places - shape / 2) / shape, axis=1) < 0.25])
    noisy = with_values(first, first.array + random.normal(0, 0.02 * np.ptp(first.array), first.grid.shape))
    yield "Two visits", first, later
    yield "One visit, with fresh noise", first, noisy
    for small, large in ((5, 8), (10, 15)):
        grown = with_lesion(first, place, small, 0.2), with_lesion(noisy, place, large, 0.2)
        yield f"A dark tumour grows from {small} to {large} mm", *grown
    yield "Two visits, and a new dark tumour of 12 mm", first, with_lesion(later, place, 12, 0.2)
    yield "Two people", first, stranger
    yield "The later visit's contrast is inverted", first, inverted(later)
    yield "Both are inverted", inverted(first), inverted(later)
    yield "Both are a slice of a chest CT", chest, chest


def rates(training, chest):
    subjects = [list(own) for _, own in itertools.groupby(training.predictions, lambda one: one.row.subject)]
    random, found = np.random.default_rng(0), {}
    for number, visits in enumerate(subjects[:MOST_PAIRS]):
        model = of_fold(training.model, visits[0].fold - 1)
        # The scores are not needed, so nothing is registered.
        model = replace(model, description={**model.description, "deformation": None})
        rows = visits[0].row, visits[random.integers(1, len(visits))].row, subjects[number - 1][0].row
        images = [corelib.Volume((one := as_picture(row.image)).channels[0], one.grid) for row in rows]
        for name, *pair in cases(*images, chest[number % len(chest)], random):
            seen = viewed(viewport_of(model), pair, ["Image 1", "Image 2"])
            motion = rigid_motion(seen[1].view, seen[0].view)
            text = " ".join(concerns(Scorer(model, seen, torch.device("cpu")), [motion, motion]))
            given = [words in text for words in WARNINGS.values()]
            found.setdefault(name, []).append([*given, any(given)])
    print(f"| {min(len(subjects), MOST_PAIRS)} subjects | {' | '.join(WARNINGS)} | Any |\n" + "|---" * 5 + "|")
    for name, given in found.items():
        print(f"| {name} | {' | '.join(f'{100 * share:.0f} %' for share in np.mean(given, 0))} |", flush=True)


def chest_slices(data):
    volume = corelib.read_volume(next((data / "lung/breathing-pair").glob("exhale.*")))
    grid = corelib.Grid(shape=volume.grid.shape[1:], spacing_mm=(0.8, 0.8))
    return [corelib.Volume(plane, grid) for plane in volume.array[20:80:5]]


def main():
    data = data_folder()
    with tempfile.TemporaryDirectory() as scratch:
        folders = sys.argv[1:] or [Path(scratch, name) for name in ("oasis", "tumours")]
        for rows, folder in zip((cohorts.oasis(data), cohorts.tumours(data, 2)), folders, strict=True):
            rates(train(rows, folder), chest_slices(data))


if __name__ == "__main__":
    main()
