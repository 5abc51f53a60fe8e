"""DVH bands and margins against known motion, through the commands: python -m Testing.benchmarks.dose_bands FOLDER.

FOLDER keeps the simulated studies and their registrations. After a change to the radius, pass --register.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.samples import breathing_pair
from Testing import breaths, motions
from Testing.radiotherapy.tools import chronoreg, table, voxels
from Testing.scenes import data_folder

PRESCRIPTION = 60
PLANS, TARGETS = 4, 3
KINDS = "target", "beside", "rod", "round"
_POINTS = 100_000


def phantom(seed, breath_mm, spacing_mm, share):
    pair = breathing_pair(spacing_mm=spacing_mm, breath_mm=share * breath_mm, noise_hu=0, seed=seed)
    return pair.exhale, pair.motion, ndimage.binary_fill_holes(pair.exhale.array > -500, np.ones((1, 3, 3)))


def chest(seed, peak_mm, shrink, share):
    found = breaths.breath(share * peak_mm, seed=seed, shrink=shrink, noise_hu=0)
    return found.fixed, found.motion, found.tissues["body"]


def deformed(name, least, motion, peak_mm, seed, share):
    """A real scan, with every second pixel. Tissue is brighter than `least`."""
    scan = corelib.read_volume(data_folder() / name)
    placement = {"origin_mm": scan.grid.origin_mm, "direction": scan.grid.direction}
    grid = corelib.Grid(shape=scan.array[:, ::2, ::2].shape, spacing_mm=scan.grid.spacing_mm * (2, 2, 1), **placement)
    scan = corelib.Volume(ndimage.gaussian_filter(scan.array.astype(np.float32), (0, 0.8, 0.8))[:, ::2, ::2], grid)
    found = motions.moved(scan, motion, max(share * peak_mm, 1e-3), seed=seed, noise=0, changes=[motions.smoothed])
    return found.fixed, found.motion, ndimage.binary_fill_holes(found.clean > least, np.ones((1, 3, 3)))


ABDOMEN = partial(deformed, "multimodal/pancreas/planning_ct.nii.gz", -500)
THIGH = partial(deformed, "multimodal/sarcoma-1/fixed_ct.nii.gz", -500)
BRAIN = partial(deformed, "multimodal/brain/fixed_t1w.nii.gz", 100)
# Each gives a scan, its motion to a common scan, and where targets may lie, for a share of the motion. Then its noise.
STUDIES = {
    "choosing": {
        "phantom-a": (partial(phantom, 11, 15, (2.5, 2.5, 3)), 20),
        "chest-a": (partial(chest, 1, 20, 4), 20),
        "chest-b": (partial(chest, 2, 35, 4), 30),
        "thigh-a": (partial(THIGH, motions.waves, 12, 1), 15),
        "thigh-b": (partial(THIGH, motions.bumps, 15, 2), 25),
    },
    "reporting": {
        "phantom-b": (partial(phantom, 12, 10, (2, 2, 2.5)), 30),
        "phantom-c": (partial(phantom, 13, 25, (3, 3, 3)), 15),
        "chest-c": (partial(chest, 3, 12, 4), 15),
        "chest-d": (partial(chest, 4, 25, 2), 20),
        "chest-e": (partial(chest, 5, 45, 4), 25),
        "abdomen-a": (partial(ABDOMEN, motions.piston, 15, 3), 15),
        "abdomen-b": (partial(ABDOMEN, motions.knots, 12, 4), 25),
        "brain-a": (partial(BRAIN, motions.twist, 6, 5), 15),
        "brain-b": (partial(BRAIN, motions.sines, 8, 6), 25),
    },
}
SHARES = {"0": 1.0, "1": 0.5, "2": 0.0}


def at(values, grid, points_mm):
    return ndimage.map_coordinates(values, grid.to_index(points_mm).T[::-1], order=1, mode="nearest")


def motion_at(motion, points_mm):
    return np.transpose([at(motion.vectors_mm[..., axis], motion.grid, points_mm) for axis in range(3)])


class Study:
    """Three phases, of which 0 is the reference. Each is a deformed copy of one scan, with noise of its own."""

    def __init__(self, folder, make, noise):
        self.folder = folder
        if not (folder / "body2.nrrd").exists():
            for number, (phase, share) in enumerate(SHARES.items()):
                scan, motion, body = make(share)
                noisy = np.random.default_rng([number, *folder.name.encode()]).normal(scan.array, noise)
                corelib.write_volume(
                    corelib.Volume(noisy.astype(np.float32), scan.grid), folder / f"scans/{phase}.nrrd"
                )
                corelib.write_field(motion, folder / f"motion{phase}.nrrd")
                corelib.write_volume(corelib.Volume(body, scan.grid), folder / f"body{phase}.nrrd")
        self.motions = {phase: corelib.read_field(folder / f"motion{phase}.nrrd") for phase in SHARES}
        self.grid, self.result = self.motions["0"].grid, folder / "phases"
        self.body = voxels(folder / "body0.nrrd") > 0
        depth_mm = ndimage.distance_transform_edt(np.pad(self.body, 1), self.grid.spacing_mm[::-1])
        self.places_mm = self.grid.to_world(np.argwhere(depth_mm[1:-1, 1:-1, 1:-1] > 20)[:, ::-1])

    def register(self):
        if not (self.result / "result.json").exists():
            chronoreg("phases", self.folder / "scans", "--reference", "0", "--out", self.result, "--overwrite")

    def truly(self, points_mm, phase, source="0"):
        """Where points of one phase lie in another: both go to the same place of the common scan."""
        common, found = points_mm + motion_at(self.motions[source], points_mm), points_mm.copy()
        for _ in range(0 if phase == source else 40):
            if np.percentile(abs(miss := common - found - motion_at(self.motions[phase], found)), 99.9) < 2e-3:
                break
            found += 0.8 * miss
        return found

    def plan(self, random):
        """A dose, and labels of its targets, an organ beside each, a rod like a cord, and the tissue round it."""
        centres, apart_mm = [], 90
        while len(centres) < TARGETS:
            centre, apart_mm = random.choice(self.places_mm), 0.999 * apart_mm
            centres += [centre] * all(np.linalg.norm(centre - other) > apart_mm for other in centres)
        lattice = centred_grid(self.grid.centre_mm, self.grid.extent_mm + 60, np.full(3, 2.5), np.eye(3))
        dose_points, points = (voxel_centres_mm(grid).astype(np.float32) for grid in (lattice, self.grid))
        dose, labels = np.zeros(lattice.shape, np.float32), np.zeros(self.grid.shape, np.uint8)
        for number, centre in enumerate(centres):
            radius, turn = random.uniform(7, 22), Rotation.random(random_state=random).as_matrix()
            shape = (turn * random.uniform(0.75, 1.3, 3)).astype(np.float32)
            # The beam is aimed at the middle of the target's path, and falls from 80 to 20 % within 4 to 11 mm.
            aim = np.mean([self.truly(centre[None], phase)[0] for phase in SHARES], axis=0)
            beyond = length(dose_points, aim, shape) - radius - random.uniform(3, 9)
            falling = 0.85 * special.expit(-beyond / random.uniform(1.5, 4)) + 0.15 * special.expit(-beyond / 15)
            dose = np.maximum(dose, PRESCRIPTION * falling.astype(np.float32))
            size, side = random.uniform(10, 25), turn[:, 0]
            across = np.append(turn[:2, 1] / np.linalg.norm(turn[:2, 1]), 0) * (radius + random.uniform(7, 14))
            masks = (
                length(points, centre, shape) < radius,
                length(points, centre + side * (radius + size + random.uniform(0, 4)), np.eye(3)) < size,
                (length(points, centre + across, np.diag([1, 1, 0])) < 5) & (abs(points[..., 2] - centre[2]) < 30),
                length(points, centre + 10 * turn[:, 2], np.eye(3)) < 45,
            )
            for kind, mask in enumerate(masks):
                labels[mask & (labels == 0) & self.body] = 1 + len(KINDS) * number + kind
        return corelib.Volume(dose, lattice), corelib.Volume(labels, self.grid)

    def true_doses(self, dose, mask):
        """At random points of the mask's voxels, with none of the product's sampling."""
        random, inside = np.random.default_rng(0), np.argwhere(mask)[:, ::-1]
        inside = np.tile(inside, (_POINTS // len(inside) + 1, 1))
        points = self.grid.to_world(inside + random.uniform(-0.5, 0.5, inside.shape))
        return np.mean([at(dose.array, dose.grid, self.truly(points, phase)) for phase in SHARES], axis=0)

    def plans(self):
        """Each one's folder, with the sorted true doses of each structure."""
        for number in range(PLANS):
            random, folder = np.random.default_rng([number, *self.folder.name.encode()]), self.folder / f"{number}"
            if not (folder / "truth.npz").exists():
                dose, labels = self.plan(random)
                corelib.write_volume(dose, folder / "dose.nrrd")
                corelib.write_volume(labels, folder / "labels.nrrd")
                present = np.flatnonzero(np.bincount(labels.array.ravel()) >= 20)[1:]
                truth = {str(label): np.sort(self.true_doses(dose, labels.array == label)) for label in present}
                np.savez(folder / "truth.npz", **{name: doses.astype(np.float32) for name, doses in truth.items()})
            yield folder, np.load(folder / "truth.npz")


def length(points_mm, centre_mm, shape):
    offsets = (points_mm - centre_mm.astype(np.float32)).reshape(-1, 3) @ shape.astype(np.float32)
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets)).reshape(points_mm.shape[:-1])


def true_figures(doses):
    return {"d95": np.percentile(doses, 5), "mean": doses.mean(dtype=float), "d2": np.percentile(doses, 98)}


def band_cases(study):
    for folder, truth in study.plans():
        inputs = study.result, folder / "dose.nrrd", "--structures", folder / "labels.nrrd"
        chronoreg("accumulate", *inputs, "--out", folder / "sum", "--overwrite")
        curves = table(folder / "sum/dvh.csv")
        for row in table(folder / "sum/structure_doses.csv"):
            if (name := row["name"]) not in truth:
                continue
            doses, case = truth[name], {"study": study.folder.name, "kind": KINDS[(int(name) - 1) % len(KINDS)]}
            for figure, true in true_figures(doses).items():
                case[figure] = [true, *(float(row[figure + end]) for end in ("", "_low", "_high"))]
            columns = "dose", f"{name} (low)", f"{name} (high)"
            levels, low, high = (np.array([float(level[column]) for level in curves]) for column in columns)
            true = 100 * (1 - doses.searchsorted(levels) / len(doses))
            case["curve"] = ((low <= true) & (true <= high))[(true > 2) & (true < 98)].mean()
            yield case


def print_bands(title, cases):
    """All plans prescribe the same dose, so errors and widths are pooled in Gy."""
    parts = []
    for figure in ("d95", "mean", "d2"):
        true, found, low, high = np.transpose([case[figure] for case in cases])
        held, width, error = (
            ((low <= true) & (true <= high)).mean(),
            np.median(high - low),
            np.sqrt(np.mean((found - true) ** 2)),
        )
        parts.append(f"{figure} {held:6.1%}, {width:.2f} / {error:.2f} Gy = {width / error:.1f}")
    curves = np.mean([case["curve"] for case in cases if "curve" in case] or [np.nan])
    print(f"{title:10} {len(cases):3}", *parts, f"curve {curves:.1%}", sep=" | ", flush=True)


def margin_cases(study):
    """Between the extreme phases, both ways. The labels are taken as drawn on either."""
    folder = next(study.plans())[0]
    labels, centres = voxels(folder / "labels.nrrd"), voxel_centres_mm(study.grid)
    for options, source, target in (((), "2", "0"), (("--inverse",), "0", "2")):
        out = folder / "grown.seg.nrrd"
        chronoreg(
            "apply", study.result / "02", folder / "labels.nrrd", *options, "--margin", "--out", out, "--overwrite"
        )
        layers = sitk.GetArrayFromImage(sitk.ReadImage(out)).reshape(*labels.shape, -1)
        for label in np.flatnonzero(np.bincount(labels.ravel()) >= 20)[1:]:
            inside = np.argwhere(labels == label)[:, ::-1].repeat(8, axis=0)
            points = study.grid.to_world(inside + np.random.default_rng(0).uniform(-0.5, 0.5, inside.shape))
            reached = study.truly(points, target, source)
            if not study.grid.contains(reached).all():
                continue
            # The true structure on the same voxels: those near it whose centres truly come from it.
            near = ((centres > reached.min(axis=0) - 5) & (centres < reached.max(axis=0) + 5)).all(axis=-1)
            origins = study.grid.to_index(study.truly(centres[near], source, target)).T[::-1]
            true = ndimage.map_coordinates(labels, origins, order=0) == label
            plain, grown = ((layers == number).any(axis=-1) for number in (label, label + 100))
            yield bool(options), plain[near][true].mean(), grown[near][true].mean(), grown.sum() / max(plain.sum(), 1)


def print_margins(cases):
    for inverse in (False, True):
        _, plain, grown, ratio = np.transpose([case for case in cases if case[0] == inverse])
        held = (
            f"{name} {own.mean():.1%} on average, at least 95 % in {(own >= 0.95).mean():.0%}, least {own.min():.0%}"
            for name, own in (("plain", plain), ("grown", grown))
        )
        print(f"Margins, {inverse=}, {len(plain)}", *held, f"median volume x {np.median(ratio):.2f}", sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", choices=STUDIES, default="reporting")
    parser.add_argument("--register", action="store_true", help="Register again.")
    arguments, cases, margins = parser.parse_args(), [], []
    print("Cases | figure: held, median width / RMS error | share of each DVH's slope that its band holds")
    for name, (make, noise) in STUDIES[arguments.studies].items():
        study = Study(arguments.folder / name, make, noise)
        if arguments.register:
            shutil.rmtree(study.result, ignore_errors=True)
        study.register()
        print_bands(name, own := list(band_cases(study)))
        cases += own
        margins += margin_cases(study)
    for kind in KINDS:
        print_bands(kind, [case for case in cases if case["kind"] == kind])
    print_bands("all", cases)
    print_margins(margins)


if __name__ == "__main__":
    main()
