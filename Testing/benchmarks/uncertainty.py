"""How well uncertainty.nrrd holds the true error: python -m Testing.benchmarks.uncertainty [--only PART ...]."""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

import corelib
from corelib.jobs.register import register_files
from corelib.settings.inputs import ImageFiles, PairInputs
from corelib.settings.registration import RegistrationSettings
from Testing.benchmarks import known_motions, multimodal, pairs, sliding
from Testing.benchmarks.added_time import added_seconds
from Testing.benchmarks.tables import print_header, print_row
from Testing.scenes import data_folder

TISSUES = ("lung", "bone", "soft")
_FEWEST_POINTS = 200


def stored(fixed, moving, **options):
    """The field and the radius, as the command writes them."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("fixed.nrrd", "moving.nrrd", "result")]
        for volume, path in zip((fixed, moving), paths, strict=False):
            corelib.write_volume(volume, path)
        register_files(PairInputs(*map(ImageFiles, paths[:2])), RegistrationSettings(device="cpu", **options), paths[2])
        return corelib.read_field(paths[2]), corelib.read_volume(paths[2] / "uncertainty.nrrd")


def at(radius, points_mm):
    return ndimage.map_coordinates(radius.array, radius.grid.to_index(points_mm).T[::-1], order=1, mode="nearest")


def scored(known, **options):
    """The field, and each point's error and radius."""
    field, radius = stored(known.fixed, known.moving, **options)
    return field, np.linalg.norm(field.to_moving(known.fixed_mm) - known.moving_mm, axis=1), at(radius, known.fixed_mm)


def _held(known, errors, radii):
    parts = (known.kinds == tissue for tissue in TISSUES)
    return [f"{100 * (errors <= radii)[part].mean():.1f}" if part.sum() >= _FEWEST_POINTS else "" for part in parts]


def dense():
    columns = "Lung (% held)", "Bone", "Soft", "Rank correlation", "That of inverse consistency"
    print_header(("Scan and motion", *columns, "Median radius (mm)", "In the lungs"))
    for name, make in known_motions.REPORTED.items():
        field, errors, radii = scored(known := make())
        back = corelib.register(known.moving, known.fixed, device="cpu").field
        misses = np.linalg.norm(back.to_moving(field.to_moving(known.fixed_mm)) - known.fixed_mm, axis=1)
        body, lung = np.isin(known.kinds, TISSUES), known.kinds == "lung"
        ranks = (stats.spearmanr(guess[body], errors[body]).statistic for guess in (radii, misses))
        medians = (f"{np.median(radii[part]):.2f}" if part.sum() >= _FEWEST_POINTS else "" for part in (body, lung))
        print_row((name, *_held(known, errors, radii), *(f"{rank:.2f}" for rank in ranks), *medians))


def methods():
    print_header(("Method", "Lung (% held)", "Bone", "Soft", "Median error (mm)", "Median radius"))
    known = known_motions.REPORTED["Chest CT, a breath of 25 mm"]()
    body = np.isin(known.kinds, TISSUES)
    for name, options in {
        **{f"`{preset}`": {"preset": preset} for preset in ("fast", "accurate", "paper")},
        "Cross-contrast": {"data_term": "cross-contrast"},
        "Affine": {"transform": "affine"},
    }.items():
        _, errors, radii = scored(known, **options)
        print_row((name, *_held(known, errors, radii), *(f"{np.median(own[body]):.2f}" for own in (errors, radii))))


def landmark_precision_mm(grid):
    """The 95 % radius of the error that comes of placing both points of a pair on the nearest voxel's centre."""
    rounding = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 100_000, 3)).sum(axis=0) * grid.spacing_mm
    return np.percentile(np.linalg.norm(rounding, axis=1), 95)


def landmarks():
    print_header(("Landmarks", "Count", "Precision (mm)", "Held with it (%)", "Without", "Median error (mm)", "Radius"))
    for name, knowns in known_motions.real_landmarks().items():
        errors, radii = np.hstack([scored(known)[1:] for known in knowns])
        precisions = [np.full(len(own.kinds), landmark_precision_mm(own.fixed.grid)) for own in knowns]
        precisions = np.concatenate(precisions)
        held = (f"{100 * (errors <= np.hypot(radii, more)).mean():.0f}" for more in (precisions, 0))
        stated = " and ".join(f"{value:.1f}" for value in np.unique(precisions))
        print_row((f"`{name}`", len(errors), stated, *held, f"{np.median(errors):.2f}", f"{np.median(radii):.2f}"))


def contrasts():
    print_header(("Real pair of two contrasts", "Held (%)", "Median error (mm)", "Median radius"))
    for name in multimodal.NAMES:
        _, errors, radii = scored(sliding.Marked(*multimodal.load(name), None))
        figures = f"{100 * (errors <= radii).mean():.0f}", f"{np.median(errors):.2f}", f"{np.median(radii):.2f}"
        print_row((f"`{name}`", *figures))


def loops():
    """Real motion at every voxel: from A to C by way of B must end where A to C does, within the three radii."""
    print_header(("Three real scans", "Held (%)", "Median miss (mm)", "Median of the radii, joined"))
    triples = {
        f"`liver-4dmri`, {folder.name}": sorted(folder.glob("*.nii.gz"))[::-1]
        for folder in sorted((data_folder() / "liver-4dmri").glob("dataset*"))
    } | {"POPI, phases 10, 40 and 70": [data_folder() / "lung/popi-4dct" / phase for phase in ("10", "40", "70")]}
    for name, paths in triples.items():
        first, second, third = map(corelib.read_volume, paths)
        tissue = np.argwhere(first.array > first.array.mean())
        points = first.grid.to_world(np.random.default_rng(0).choice(tissue, 20_000)[:, ::-1])
        steps = stored(first, second), stored(second, third), stored(first, third)
        between = steps[0][0].to_moving(points)
        points, between = (own[second.grid.contains(between)] for own in (points, between))
        misses = np.linalg.norm(steps[1][0].to_moving(between) - steps[2][0].to_moving(points), axis=1)
        radii = [at(radius, where) for (_, radius), where in zip(steps, (points, between, points), strict=True)]
        radii = np.linalg.norm(radii, axis=0)
        print_row(
            (name, f"{100 * (misses <= radii).mean():.0f}", f"{np.median(misses):.2f}", f"{np.median(radii):.2f}")
        )


def cost():
    print_header(("Pair", "Solve (s)", "Added, in solves", "With the reverse registration"))
    brain = known_motions.REPORTED["Brain MR, knots of 5 mm"]()
    for name, pair in ({name: pairs.load(name) for name in pairs.NAMES[:2]} | {"a brain": brain}).items():
        solve, *added = added_seconds(pair, "cpu")
        print_row((name, f"{solve:.2f}", *(f"{own / solve:.2f}" for own in added)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dense, methods, landmarks, loops, contrasts, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    logging.disable(logging.WARNING)
    for part in parser.parse_args().only:
        parts[part]()
        print()
