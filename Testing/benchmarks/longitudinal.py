"""PaIRNet with default settings: python -m Testing.benchmarks.longitudinal [PART ...]."""

import argparse
import itertools
import tempfile
import time

import numpy as np
import torch

import corelib
from corelib.longitudinal import compare, train
from corelib.longitudinal.model import mixes_of, viewport_of
from corelib.longitudinal.scoring import Scorer, viewed
from corelib.samples.tumours import moved, relit
from Testing.benchmarks import cohorts
from Testing.scenes import data_folder

THRESHOLDS = (0.6, 0.7, 0.8, 0.9)
# The paper's Table 5. Each takes an array.
DISTURBANCES = {
    "none": lambda image: image,
    **{f"x {by:+}": lambda image, by=by: moved(image, np.zeros((2, 2)), np.array([0, by])) for by in (-10, 10)},
    **{f"y {by:+}": lambda image, by=by: moved(image, np.zeros((2, 2)), np.array([by, 0])) for by in (-10, 10)},
    **{f"{by:+} degrees": lambda image, by=by: moved(image, np.full((2, 2), by), np.zeros(2)) for by in (-10, 10)},
    **{f"contrast {by}": lambda image, by=by: relit(image, 1, by) for by in (0.8, 1.2)},
    **{f"brightness {by}": lambda image, by=by: relit(image, by, 1) for by in (0.8, 1.2)},
}


def shown(figure, form=".3f"):
    interval = " ({:{form}} to {:{form}})".format(*figure["interval"], form=form) if figure["interval"] else ""
    return f"{figure['value']:{form}}{interval}"


def trained(name, rows, **settings):
    with tempfile.TemporaryDirectory() as folder:
        began, training = time.perf_counter(), train(rows, folder, **settings)
    test, measure = training.evaluation, training.evaluation["rivals"]["measure"]
    figures = shown(test["accuracy"]), shown(test["auc"], ".4f"), shown(measure["r_paper"]), shown(measure["r"])
    print(
        f"| {name} | {test['pairs']} | {' | '.join(figures)} | {(time.perf_counter() - began) / 60:.1f} |", flush=True
    )
    rivals = (f"{name} {shown(own['accuracy'])} of {own['pairs']}" for name, own in test["rivals"].items())
    print("  Rivals:", "; ".join(rivals), "\n  Parts:", [list(mix["weights"]) for mix in mixes_of(training.model)])
    return training


def tested_pairs(rows):
    """(earlier, later), with each image paired with itself too."""
    for _, own in itertools.groupby((row for row in rows if row.split == "test"), lambda row: row.subject):
        yield from itertools.combinations_with_replacement(own, 2)


def disturbed_r(model, rows, disturb):
    """The later image of each pair is disturbed, and r is computed here, not by the product."""

    def change(*images):
        return np.diff(Scorer(model, viewed(viewport_of(model), images, "ab"), torch.device("cpu")).scores([]))[0]

    changes = [
        (
            change(a.image, corelib.Volume(disturb(b.image.array.astype(float)), b.image.grid)),
            b.measure - a.measure,
        )
        for a, b in tested_pairs(rows)
    ]
    return np.corrcoef(np.transpose(changes))[0, 1]


def localisation(name, model, rows, kind):
    """The later image's map against its tumour. Thresholds are parts of the map's maximum."""
    found = []
    for earlier, later in tested_pairs(rows):
        if earlier is not later:
            change, inside = compare(model, [earlier.image, later.image], map=kind).maps[1].array, later.label.array > 0
            marked = [change > threshold * change.max() for threshold in THRESHOLDS]
            dice = [2 * (own & inside).sum() / (own.sum() + inside.sum()) for own in marked]
            found.append([change.any() and inside.flat[change.argmax()], *dice])
    peak, *dice = np.mean(found, axis=0)
    print(f"  {name}: peak inside in {peak:.1%}; Dice at {THRESHOLDS}: {np.round(dice, 3).tolist()}", flush=True)


def tumours(data):
    rows = cohorts.tumours(data, 2)
    for name, own in (("order", rows), ("radius", cohorts.supervised(rows))):
        model = trained(f"Tumours, {name}", own).model
        print("  r:", "; ".join(f"{key} {disturbed_r(model, rows, how):.3f}" for key, how in DISTURBANCES.items()))
        for kind in ("evidence", "paper"):
            localisation(f"{kind} map", model, rows, kind)
    baseline = trained("Tumours, baseline", cohorts.supervised(rows), baseline=True).model
    localisation("baseline's map", baseline, rows, "paper")


def generated(_):
    trained("Generated brains, order", cohorts.generated())
    trained("Generated brains without nuisance, order", cohorts.generated(nuisance=False))


def without_nuisance(data):
    trained("Tumours without nuisance, order", cohorts.tumours(data, 2, nuisance=False))


def starmen(data):
    rows = cohorts.starmen(data)
    trained("Starmen, order", rows)
    trained("Starmen, t*", cohorts.supervised(rows))


def tumours_in_3d(data):
    trained("3D tumours, order", cohorts.tumours(data, 3))


def oasis(data):
    volume = trained("OASIS-2, order", cohorts.oasis(data)).evaluation["rivals"]["measure"]
    print(
        f"  Brain volume orders {shown(volume['accuracy'])}; the model's lead is {shown(volume['advantage'], '+.3f')}."
    )


def main():
    parts = {
        "tumours": tumours,
        "generated": generated,
        "no-nuisance": without_nuisance,
        "starmen": starmen,
        "tumours-3d": tumours_in_3d,
        "oasis": oasis,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    names = parser.parse_args().parts
    print("| | Pairs | In order | AUC | r, as in the paper | r | Minutes |\n" + "|---" * 7 + "|")
    for name in names:
        parts[name](data_folder())


if __name__ == "__main__":
    main()
