"""Error over the whole body where organs slide, for ChronoReg and its peers.

python -m Testing.benchmarks.sliding [--methods NAME ...] [--only PART ...]
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

import corelib
from corelib.samples import breathing_pair
from Testing.benchmarks import methods, peers
from Testing.benchmarks.tables import print_header, print_row
from Testing.breaths import breath
from Testing.scenes import data_folder

# Peaks in mm, with seeds that no setting was chosen on.
BREATHS = {15: 10, 25: 11, 35: 12, 50: 13}
OFF = {"sliding_rounds": 0, "jacobian_blur": 0, "mask_margin": 0}


@dataclass(frozen=True)
class Marked:
    """Corresponding points, each with a kind."""

    fixed: corelib.Volume
    moving: corelib.Volume
    fixed_mm: np.ndarray
    moving_mm: np.ndarray
    kinds: np.ndarray

    def errors_mm(self, field):
        errors = np.linalg.norm(field.to_moving(self.fixed_mm) - self.moving_mm, axis=1)
        return {kind: errors[self.kinds == kind].mean() for kind in np.unique(self.kinds)} | {"body": errors.mean()}


def _table(path):
    with path.open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    return np.array([row[0].rstrip("0123456789") for row in rows]), np.array([row[1:] for row in rows], float)


def deep_breath():
    folder = data_folder() / "lung"
    kinds, points = _table(folder / "deep-breath/truth.csv")
    images = (corelib.read_volume(folder / name) for name in ("deep-breath/exhale.nrrd", "breathing-pair/inhale.nrrd"))
    return Marked(*images, points[:, :3], points[:, 3:], kinds)


def livers():
    for path in sorted((data_folder() / "liver-4dmri").glob("*/cyc*.nii.gz")):
        paths = path.with_name("exhale.nii.gz"), path
        (kinds, fixed), (_, moving) = (_table(Path(str(one).replace(".nii.gz", "_landmarks.csv"))) for one in paths)
        yield Marked(*map(corelib.read_volume, paths), fixed, moving, kinds)


def field_of(name, pair, kind=peers.LUNG):
    if name == "no sliding":
        return corelib.register(pair.fixed, pair.moving, params=OFF, device="cpu").field
    return methods.method(name, "cpu", kind)(pair.fixed, pair.moving)[0]()


def chest_rows(title, pair, names):
    for name in names:
        errors = pair.errors_mm(field := field_of(name, pair))
        figures = (f"{errors[tissue]:.2f}" for tissue in ("lung", "bone", "body"))
        print_row((title, name, *figures, f"{(field.jacobian().array <= 0).sum():,}"))


def chests(names, peaks):
    print_header(("Breath", "Method", "Lung (mm)", "Bone", "Body", "Folded voxels"))
    chest_rows("`deep-breath`", deep_breath(), names)
    for peak in peaks:
        chest_rows(f"{peak} mm", breath(peak, seed=BREATHS[peak]), names)


def liver(names, _):
    print_header(("Method", "Liver (mm)", "Outside", "All", "All, for each pair"))
    pairs = list(livers())
    for name in names:
        errors = [pair.errors_mm(field_of(name, pair, peers.ONE_CONTRAST)) for pair in pairs]
        means = (f"{np.mean([one[kind] for one in errors]):.2f}" for kind in ("liver", "outside", "body"))
        print_row((name, *means, ", ".join(f"{one['body']:.2f}" for one in errors)))


def jacobian(*_):
    print_header(("Deviation of the Jacobian's error", "Lungs", "Three voxels inside them"))
    made = breathing_pair()
    lungs, pair = made.exhale_lungs.array > 0, Marked(made.exhale, made.inhale, None, None, None)
    for name in ("no sliding", "default"):
        error = field_of(name, pair).jacobian().array - made.motion.jacobian().array
        print_row(
            (name, *(f"{error[part].std():.3f}" for part in (lungs, ndimage.binary_erosion(lungs, iterations=3))))
        )


if __name__ == "__main__":
    parts, known = {"chests": chests, "liver": liver, "jacobian": jacobian}, ("no sliding", *methods.NAMES)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", choices=known, default=["default", "no sliding"])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--peaks", nargs="*", type=int, choices=BREATHS, default=list(BREATHS), metavar="MM")
    options = parser.parse_args()
    for part in options.only:
        parts[part](options.methods, options.peaks)
        print()
