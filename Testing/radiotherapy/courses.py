"""Courses as files, and their dose by other means than ours."""

import numpy as np

import corelib
from Testing.radiotherapy.tools import plastimatch, table, voxels


def save_table(folder, fractions):
    """Each is an image and its dose."""
    lines = ["image,dose"]
    for number, (image, dose) in enumerate(fractions, 1):
        corelib.write_volume(image, folder / f"ct{number}.nrrd")
        corelib.write_volume(dose, folder / f"dose{number}.nrrd")
        lines.append(f"ct{number}.nrrd,dose{number}.nrrd")
    (folder / "fractions.csv").write_text("\n".join(lines))
    return folder / "fractions.csv"


def eqd2(doses, alpha_beta):
    return sum(dose * (dose + alpha_beta) / (2 + alpha_beta) for dose in doses)


def by_plastimatch(folder, out):
    """Each dose of `save_table`, through the field in the result `out`."""
    mapped = []
    for number, row in enumerate(table(out / "summary.csv"), 1):
        field, dose = out / row["folder"] / "displacement.nrrd", folder / f"dose{number}.nrrd"
        plastimatch("warp", "--input", dose, "--xf", field, "--output-img", folder / "mapped.mha")
        mapped.append(voxels(folder / "mapped.mha"))
    return np.array(mapped)
