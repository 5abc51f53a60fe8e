"""A cohort of small labelled scans of one made-up organ, whose shape differs from subject to subject."""

import numpy as np

from corelib.geometry import Volume
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.preprocessing.cohort import CohortRow

# Each part's centre and radii in millimetres, and its brightness. Later parts cover earlier ones.
_PARTS = (
    ((0, 0, 0), (19, 22, 18), 0.45),
    ((-7, 6, 2), (7, 10, 8), 1.0),
    ((8, 3, -4), (6, 8, 7), 0.15),
    ((2, -11, 5), (9, 5, 6), 0.75),
)
PART_NAMES = "Organ", "Bright core", "Dark core", "Lobe"
"""Of the labels from 1."""
_WAVES = 6


def organ_cohort(count: int, *, spacing_mm: float = 2.5, seed: int = 0) -> list[CohortRow]:
    """The scans differ in size, spacing, position and range of intensities too."""
    rows = []
    for number in range(count):
        random = np.random.default_rng([seed, number])
        spacing = spacing_mm * random.uniform(0.9, 1.1, 3)
        grid = centred_grid(random.uniform(-40, 40, 3), random.uniform(52, 58, 3), spacing, np.eye(3))
        points = _deformed(voxel_centres_mm(grid) - grid.centre_mm, random)
        image, labels = np.zeros(grid.shape), np.zeros(grid.shape, np.uint8)
        for label, (centre, radii, brightness) in enumerate(_PARTS, start=1):
            depth_mm = (1 - np.linalg.norm((points - centre) / radii, axis=-1)) * min(radii)
            image += np.clip(0.5 + depth_mm / spacing_mm, 0, 1) * (brightness - image)
            labels[depth_mm > 0] = label
        image = random.normal(image, 0.01) * 10 ** random.uniform(0, 3) + random.uniform(-100, 100)
        volumes = Volume(image.astype(np.float32), grid), Volume(labels, grid)
        rows.append(CohortRow(subject=f"{number + 1:03}", image=volumes[0], label=volumes[1]))
    return rows


def _deformed(points_mm: Doubles, random: np.random.Generator) -> Doubles:
    waves, phases = random.normal(0, 0.08, (3, _WAVES)), random.uniform(0, 2 * np.pi, _WAVES)
    return points_mm + np.sin(points_mm @ waves + phases) @ random.normal(0, 1.1, (_WAVES, 3))
