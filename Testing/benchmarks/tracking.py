"""How well `track` measures change: python -m Testing.benchmarks.tracking [PART ...].

The parts are nodules, forms, brains, unchanged, ms, ageing, unlike and time. Settings were chosen on other cases than
those reported, except for ms, which has only two patients.
"""

import argparse
import csv
import itertools
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import SimpleITK
from scipy import ndimage

import corelib
from corelib.geometry.structures import from_labels
from corelib.settings.tracking import TrackSettings
from corelib.tracking.changes import KINDS
from corelib.tracking.comparing import aligned
from corelib.tracking.growth import overall_change
from corelib.tracking.tracking import tracked
from Testing import followups, lesions
from Testing.scenes import data_folder

_FIRST_SEED = 301
_BRAINS = "IXI387", "IXI396", "FLAIR 1"


def change_of(first, later, structures=()):
    return tracked([first, later], structures, TrackSettings(device="cpu")).changes[0]


def _intervals(sizes, truths):
    errors = np.array([size.ratio for size in sizes]) / truths - 1
    holds = [size.ratio_low <= truth <= size.ratio_high for size, truth in zip(sizes, truths, strict=True)]
    widths = np.array([size.ratio_high - size.ratio_low for size in sizes]) / truths
    rms = np.sqrt(np.mean(errors**2))
    return (
        f"{len(errors)} cases, RMS error {rms:.2%}, worst {abs(errors).max():.1%}, {np.mean(abs(errors) < 0.1):.0%} "
        f"within 10 %; the interval holds {np.mean(holds):.0%}, and is {np.median(widths) / rms:.1f} RMS errors wide"
    )


def nodules(cases):
    rows, kinds = [], []
    for seed in range(_FIRST_SEED, _FIRST_SEED + cases):
        (first, later), made = followups.with_nodules(seed, 22, new=3, peak_mm=(10, 15, 22)[seed % 3])
        old = [nodule for nodule in made if nodule.ratio]
        masks = [(nodule.coverage > 0.5) for nodule in old]
        masks += [ndimage.binary_dilation(mask) for mask in masks]
        structures = [
            followups.structure(*own, first.grid) for own in zip(masks, [n.box for n in old * 2], strict=True)
        ]
        change = change_of(first, later, structures)
        rows += zip(old, change.structures[: len(old)], change.structures[len(old) :], strict=True)
        others = ndimage.label(change.findings.array, np.ones((3, 3, 3)))[0]
        strays = set(np.unique(others)) - {number for n in made for number in np.unique(others[n.box])} - {0}
        print(f"  scan {seed}: {change.verdict['grade']}, {len(strays)} findings away from the nodules", flush=True)
        kinds += [(n, np.bincount(change.findings.array[n.box][n.coverage > 0.5]).argmax()) for n in made]
    groups = {"all": rows} | {site: [row for row in rows if row[0].site == site] for site in followups.SITES}
    groups |= {name: [row for row in rows if row[0].pushes == way] for name, way in (("pushing", 1), ("replacing", 0))}
    for name, own in groups.items():
        print(f"  {name}: {_intervals([row[1] for row in own], [row[0].ratio for row in own])}")
    print(f"  outlined a voxel too wide: {_intervals([row[2] for row in rows], [row[0].ratio for row in rows])}")
    for name, chosen in (
        ("new", lambda r: not r),
        ("grown by 40 %", lambda r: r and r > 1.4),
        ("same", lambda r: r == 1),
    ):
        labels = np.bincount([label for n, label in kinds if chosen(n.ratio)], minlength=len(KINDS) + 1)
        print(f"  {name}: found as {dict(zip(('nothing', *KINDS), labels.tolist(), strict=True))}")


def forms(_):
    """Each is measured as a given structure, and then sought without any."""
    groups = (
        ("chest, six forms", "breathing", 1, {"count": 36}),
        ("chest, slices of 6 mm", "breathing", 1, {"count": 30, "slices": 2, "forms": ("ball", "oblong", "lopsided")}),
        ("a real follow-up CT", "followup", 2, {"count": 18, "diameters_mm": (8, 24)}),
        ("soft tissue in CT", "liver", 2, {"count": 8, "diameters_mm": (12, 30)}),
        ("a real follow-up FLAIR", "flair", 2, {"count": 8}),
    )
    for name, host, scans, options in groups:
        sizes, truths, found = [], [], []
        for seed in range(_FIRST_SEED, _FIRST_SEED + scans):
            visits, made = lesions.planted(lesions.host(host), seed, **options)
            old = [own for own in made if own.ratio]
            structures = [followups.structure(own.coverage > 0.5, own.box, visits[0].grid) for own in old]
            sizes += change_of(*visits, structures).structures
            truths += [own.ratio for own in old]
            labels = change_of(*visits).findings.array
            found += [
                np.bincount(labels[own.box][own.coverage > 0.5]).argmax() == KINDS.index(kind) + 1
                for own in made
                if (kind := "new" if not own.ratio else "grown" if own.ratio > 1.4 else own.ratio < 0.7 and "shrunk")
            ]
        print(f"  {name}: {_intervals(sizes, truths)}; found {sum(found)} of {len(found)}", flush=True)


def brains(cases):
    sizes, truths = [], []
    for number in range(3 * cases):
        name, kind = _BRAINS[number % 3], followups.LOSSES[(number + number // 3) % 3]
        loss = (0.03, 0.005, 0.02, 0.01)[number % 4]
        made = followups.atrophied(name, loss, kind, _FIRST_SEED + number, order=(3, 1)[number % 2])
        parts = [own for own in from_labels(made.labels) if own.millilitres > 2] if made.labels else []
        change = change_of(*made.visits, parts)
        sizes += change.structures
        truths += [np.average(made.growth, weights=own.on(made.visits[0].grid)) for own in parts]
        ratio = np.average(change.growth.array, weights=made.brains[0])
        line = f"  {name}, {kind}, loss of {1 - made.ratio:.1%}: off by {100 * (ratio - made.ratio):+.3f} points"
        if number < 3:
            back = np.average(change_of(*made.visits[::-1]).growth.array, weights=made.brains[1])
            line += f"; swapped, the logarithms add up to {np.log(ratio * back):+.6f}"
        print(f"{line}; {ndimage.label(change.findings.array)[1]} findings", flush=True)
    print(f"  regions of over 2 ml: {_intervals(sizes, truths)}")


def unchanged(cases):
    clean, names = [], [*followups.MASKED_BRAINS, "FLAIR 3", *followups.MASKED_BRAINS, "T1"]
    for number in range(5 * cases):
        name = names[number % len(names)]
        made = followups.atrophied(name, 0, "whole", 2 * _FIRST_SEED + number, order=(3, 1, 3)[number % 3])
        change = change_of(*made.visits)
        clean.append(not change.findings.array.any())
        off = 100 * (np.average(change.growth.array, weights=made.brains[0]) - 1)
        print(
            f"  {name}: {change.verdict['grade']}, {off:+.3f} points, {'no' if clean[-1] else 'some'} findings",
            flush=True,
        )
    print(f"  {sum(clean)} of {len(clean)} pairs have no finding")


def ms(_):
    scores = []
    for folder in sorted((data_folder() / "longitudinal/ms-change").glob("patient*")):
        scores.append(ms_dice(folder))
        print(f"  {folder.name}: Dice {scores[-1]:.3f}", flush=True)
    print(f"  mean {np.mean(scores):.3f}")


def ms_dice(folder):
    """In the space of the authors' masks."""
    found = change_of(*(corelib.read_volume(folder / f"visit{n}_flair.nii.gz") for n in (1, 2))).findings
    truth = SimpleITK.ReadImage(folder / "common_lesion_change.nii.gz")
    transform = SimpleITK.ReadTransform(folder / "common_to_visit1_published.tfm")
    found = SimpleITK.Resample(found.to_simpleitk(), truth, transform, SimpleITK.sitkNearestNeighbor)
    found, truth = (SimpleITK.GetArrayFromImage(own) > 0 for own in (found, truth))
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def _oasis():
    folder = data_folder() / "longitudinal/oasis2"
    rows = csv.DictReader((folder / "cohort.csv").read_text().splitlines())
    subjects = [
        sorted(own, key=lambda row: float(row["time"]))
        for _, own in itertools.groupby(rows, lambda row: row["subject"])
    ]
    return [[corelib.read_volume(folder / row["image"]) for row in own] for own in subjects]


def ageing(_):
    rows = []
    for number, visits in enumerate(_oasis()):
        for pair in itertools.combinations(visits, 2):
            found = aligned(*pair, "cpu")
            overall = overall_change(found, found.alignment.halfway.log_growth())
            rows.append((overall > 0, number % 4))
        if number % 20 == 19:
            print(f"  so far: {sum(row[0] for row in rows)} of {len(rows)}", flush=True)
    unseen = [is_right for is_right, fold in rows if fold]
    print(f"  in order: {np.mean([row[0] for row in rows]):.1%} of {len(rows)} pairs")
    print(f"  without every fourth subject, who served in development: {np.mean(unseen):.1%} of {len(unseen)}")


def unlike(cases):
    subjects, folder = _oasis(), data_folder()
    files = {
        "two brains": ("brain/ixi-unaligned/IXI387.nii.gz", "brain/ixi-unaligned/IXI396.nii.gz"),
        "two heads": [f"longitudinal/ms-flair/patient0{n}/study2_FLAIR.nii.gz" for n in (1, 3)],
        "T1 and T2": ("multimodal/brain/fixed_t1w.nii.gz", "multimodal/brain/moving_t2w.nrrd"),
        "one real lung": ("lung/followup-pair/baseline.mha", "lung/followup-pair/followup.mha"),
    }
    for name, paths in files.items():
        change = change_of(*(corelib.read_volume(folder / path) for path in paths))
        count = ndimage.label(change.findings.array)[1]
        print(f"  {name}: {change.verdict['grade']}, {count} findings. {change.verdict['reasons'][:1]}", flush=True)
    for name, other in (("one person", lambda n: subjects[n][1]), ("two people", lambda n: subjects[n + 1][0])):
        grades = [change_of(subjects[n][0], other(n)).verdict["grade"] for n in range(1, 16 * cases, 4)]
        print(f"  slices of {name}: { ({grade: grades.count(grade) for grade in set(grades)}) }")


def time(_):
    pairs = (
        [f"longitudinal/ms-change/patient01/visit{n}_flair.nii.gz" for n in (1, 2)],
        ["lung/breathing-pair/exhale.nrrd", "lung/breathing-pair/inhale.nrrd"],
    )
    for pair in pairs:
        paths = [data_folder() / path for path in pair]
        seconds = [min(_seconds(command, paths) for _ in range(2)) for command in ("register", "track")]
        print(
            f"  {pair[0]}: register {seconds[0]:.1f} s, track {seconds[1]:.1f} s: {seconds[1] / seconds[0]:.2f} times"
        )


def _seconds(command, paths):
    with tempfile.TemporaryDirectory() as folder:
        arguments, began = (
            [sys.executable, "-m", "corelib", command, *paths, "--out", Path(folder) / "out"],
            perf_counter(),
        )
        subprocess.run(arguments, check=True, capture_output=True)
        return perf_counter() - began


def main():
    parts = {part.__name__: part for part in (nodules, forms, brains, unchanged, ms, ageing, unlike, time)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--cases", type=int, default=3, help="Scales the number of simulated pairs.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.parts:
        print(name, flush=True)
        parts[name](arguments.cases)


if __name__ == "__main__":
    main()
