"""How often `compare` warns, on subjects that the model has not seen: python -m Testing.benchmarks.comparison_warnings.

Give it two model folders to reuse their training: one for OASIS-2, and one for the generated tumours.
"""

import itertools
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import corelib
from corelib.longitudinal import train
from corelib.longitudinal.concerns import concerns
from corelib.longitudinal.familiarity import looks_of
from corelib.longitudinal.limits import MOST_PAIRS, limits_of
from corelib.longitudinal.maps import rigid_motion
from corelib.longitudinal.model import of_fold, viewport_of
from corelib.longitudinal.scoring import Scorer, viewed
from corelib.preprocessing.picture import as_picture
from corelib.progress import silent
from corelib.training.process_group import ProcessGroup
from Testing.benchmarks import cohorts
from Testing.scenes import data_folder

WARNINGS = {"Unlike the training": "was trained on", "Person or contrast": "another person", "Not reflected": "reflect"}
CPU = torch.device("cpu")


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


def cases(visits, stranger, chest, random):
    for pair in itertools.combinations(visits, 2):
        yield "Two visits", *pair
    first, later = visits[0], visits[random.integers(1, len(visits))]
    shape, tissue = np.array(first.grid.shape), first.array > np.percentile(first.array, 70)
    places = np.argwhere(tissue)
    place = random.choice(places[np.linalg.norm((places - shape / 2) / shape, axis=1) < 0.25])
    views = [((one.array - one.array.min()) / np.ptp(one.array))[None].astype(np.float32) for one in (first, later)]
    later_place = (rigid_motion(*views).matrix @ [*place, 1])[:2]
    noisy = with_values(first, first.array + random.normal(0, 0.02 * np.ptp(first.array), first.grid.shape))
    yield "One visit, with fresh noise", first, noisy
    for name, second, there in (("One visit", noisy, place), ("Two visits", later, later_place)):
        for small, large in ((5, 8), (10, 15)):
            grown = with_lesion(first, place, small, 0.2), with_lesion(second, there, large, 0.2)
            yield f"{name}, and a dark tumour grows from {small} to {large} mm", *grown
    yield "Two visits, and a new dark tumour of 12 mm", first, with_lesion(later, later_place, 12, 0.2)
    yield "Two people", first, stranger
    yield "The later visit's contrast is inverted", first, inverted(later)
    yield "Both are inverted", inverted(first), inverted(later)
    yield "Both are a slice of a chest CT", chest, chest


def described(model, **entries):
    # The scores are not needed, so nothing is registered.
    return replace(model, description={**model.description, "deformation": None, **entries})


def fold_models(training):
    """A cross-validated model takes its limits from all subjects, so here each fold gets its own from the others'."""
    model, viewport = training.model, viewport_of(training.model)
    if len(model.networks) == 1:
        yield described(model)
        return
    for fold in range(len(model.networks)):
        rows = [one.row for one in training.predictions if one.fold != fold + 1]
        looks = looks_of([viewport.view(as_picture(row.image)) for row in rows], [row.subject for row in rows])
        limits = limits_of(rows, viewport, MOST_PAIRS, ProcessGroup(CPU), silent)
        yield described(of_fold(model, fold), looks=looks, limits=limits)


def warned(model, pair):
    text = " ".join(concerns(Scorer(model, viewed(viewport_of(model), pair, ["Image 1", "Image 2"]), CPU)))
    given = [words in text for words in WARNINGS.values()]
    return [*given, any(given)]


def trials(subjects, chest):
    """`subjects` have a model and rows. Each trial has its subject, its case, and whether each warning came."""
    random = np.random.default_rng(0)
    for number, (model, rows) in enumerate(subjects):
        pictures = [as_picture(row.image) for row in (subjects[number - 1][1][0], *rows)]
        stranger, *visits = (corelib.Volume(one.channels[0], one.grid) for one in pictures)
        without_limits = described(model, looks=None, limits=None)
        for name, *pair in cases(visits, stranger, chest[number % len(chest)], random):
            yield rows[0].subject, name, [*warned(model, pair), warned(without_limits, pair)[-1]]


def held_out(training):
    models = list(fold_models(training))
    subjects = [list(own) for _, own in itertools.groupby(training.predictions, lambda one: one.row.subject)]
    return [(models[own[0].fold - 1], [one.row for one in own]) for own in subjects]


def newly_generated(training):
    """The test split has only 20."""
    rows = cohorts.generated(50, seed=1)
    return [(described(training.model), list(own)) for _, own in itertools.groupby(rows, lambda row: row.subject)]


def show(title, found):
    by_case = defaultdict(list)
    for _, name, given in found:
        by_case[name].append(given)
    print(f"| {title} | Pairs | {' | '.join(WARNINGS)} | Any | Any, without its limits |\n" + "|---" * 7 + "|")
    for name, given in by_case.items():
        print(f"| {name} | {len(given)} | {' | '.join(f'{share:.1%}' for share in np.mean(given, 0))} |", flush=True)


def chest_slices(data):
    volume = corelib.read_volume(next((data / "lung/breathing-pair").glob("exhale.*")))
    grid = corelib.Grid(shape=volume.grid.shape[1:], spacing_mm=(0.8, 0.8))
    return [corelib.Volume(plane, grid) for plane in volume.array[20:80:5]]


def main():
    data = data_folder()
    with tempfile.TemporaryDirectory() as scratch:
        oasis, generated = sys.argv[1:] or [Path(scratch, name) for name in ("oasis", "generated")]
        show("OASIS-2", trials(held_out(train(cohorts.oasis(data), oasis)), chest_slices(data)))
        show("Generated", trials(newly_generated(train(cohorts.generated(), generated)), chest_slices(data)))


if __name__ == "__main__":
    main()
