"""Slices of a made-up organ, each bent in its own way, and tables of them."""

import numpy as np

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.io.tables.delimited import write_table

ORGAN, CORE, LOBE = 3, 7, 300
# The centre and radii in millimetres, and the brightness.
_PARTS = {ORGAN: ((0, 0), (30, 24), 0.45), CORE: ((-11, 5), (10, 12), 1.0), LOBE: ((14, -6), (8, 9), 0.15)}


def subject(seed):
    """Its image and labels. Grids, positions and intensity scales all differ."""
    random = np.random.default_rng(seed)
    flip = np.diag([1, random.choice([-1, 1])])
    grid = centred_grid(random.uniform(-30, 30, 2), np.array([84, 72]), random.uniform(1.7, 2.1, 2), flip)
    points = voxel_centres_mm(grid) - grid.centre_mm
    points += np.sin(points @ random.normal(0, 0.06, (2, 4)) + random.uniform(0, 6, 4)) @ random.normal(0, 1.3, (4, 2))
    image, labels = np.zeros(grid.shape), np.zeros(grid.shape, np.uint16)
    for label, (centre, radii, brightness) in _PARTS.items():
        depth_mm = (1 - np.linalg.norm((points - centre) / radii, axis=-1)) * min(radii)
        image += np.clip(0.5 + depth_mm / 2, 0, 1) * (brightness - image)
        labels[depth_mm > 0] = label
    image = random.normal(image, 0.01) * 10 ** random.uniform(0, 3) + random.uniform(-100, 100)
    return corelib.Volume(image.astype(np.float32), grid), corelib.Volume(labels, grid)


def with_values(volume, values):
    return corelib.Volume(values, volume.grid)


def relabelled(labels, changes):
    return with_values(labels, np.vectorize(lambda label: changes.get(label, label))(labels.array).astype(np.uint16))


def cropped(volume, columns):
    """Its first columns."""
    grid, values = volume.grid, volume.array[..., :columns]
    place = {"spacing_mm": grid.spacing_mm, "origin_mm": grid.origin_mm, "direction": grid.direction}
    return corelib.Volume(values, corelib.Grid(shape=values.shape, **place))


def table_of(folder, atlases):
    """From each subject's image and labels: volumes, or the cells themselves."""
    rows = []
    for number, (name, pair) in enumerate(atlases.items()):
        rows.append([name])
        for role, given in zip(("image", "labels"), pair, strict=True):
            rows[-1].append(given if isinstance(given, str) else f"{role}{number}.nrrd")
            if not isinstance(given, str):
                corelib.write_volume(given, folder / rows[-1][-1])
    write_table(folder / "atlases.csv", ["subject", "image", "label"], rows)
    return folder / "atlases.csv"


def worst_dice(found, truth):
    pairs = [(found == label, truth == label) for label in np.unique(truth[truth > 0])]
    return min(2 * (first & second).sum() / (first.sum() + second.sum()) for first, second in pairs)
