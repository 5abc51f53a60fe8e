import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.results.verdict import GOOD, Verdict
from corelib.tracking.changes import Change, Measured, Tracked

GRID = corelib.Grid(shape=(80, 96), spacing_mm=(1.0, 1.2), origin_mm=(-40, 15))
SHIFT_MM, OLD_MM, NEW_MM = np.array([3.0, -2.0]), np.array([-10.0, 50]), np.array([28.0, 75])


def slice_of(radius_mm=8.0, *, new_mm=0.0, shifted=False, seed=0):
    """A textured slice with a bright disc at OLD_MM, and perhaps another at NEW_MM."""
    points = voxel_centres_mm(GRID) - SHIFT_MM * shifted
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=GRID.shape), 2)
    indices = np.moveaxis(GRID.to_index(points), -1, 0)[::-1]
    values = 300 + 300 * ndimage.map_coordinates(texture, indices, mode="nearest")
    for centre, radius in ((OLD_MM, radius_mm), (NEW_MM, new_mm)):
        values += (900 - values) * np.clip(radius - np.linalg.norm(points - centre, axis=-1) + 0.5, 0, 1) * bool(radius)
    values *= np.clip(40 - np.linalg.norm(points - GRID.centre_mm, axis=-1), 0, 1)
    return corelib.Volume(np.random.default_rng(seed).normal(values, 4).astype(np.float32), GRID)


def disc():
    return corelib.Volume(np.linalg.norm(voxel_centres_mm(GRID) - OLD_MM, axis=-1) < 8, GRID)


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """In the working folder. The disc grows in b and c, and c has a new one."""
    monkeypatch.chdir(tmp_path)
    images = slice_of(), slice_of(9, shifted=True, seed=1), slice_of(10, new_mm=5, shifted=True, seed=2), disc()
    for name, image in zip(("a", "b", "c", "disc"), images, strict=True):
        corelib.write_volume(image, f"{name}.nrrd")
    return tmp_path


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr("corelib.execution.batches.on_this_machine", lambda jobs: ((job, job()) for job in jobs))


@pytest.fixture
def told(monkeypatch):
    """Stands in for the measuring, with the findings and ratios that it is told."""

    def tell(labels=None, ratios=(1.0, 1.0, 1.0)):
        def tracked(images, structures, settings, progress):
            grid = images[0].grid
            ones, found = corelib.Volume(np.ones(grid.shape), grid), np.zeros(grid.shape) if labels is None else labels
            measured = ratios and Measured(
                size=2 * ratios[0], ratio=ratios[0], ratio_low=ratios[1], ratio_high=ratios[2]
            )
            change = Change(
                field=corelib.DisplacementField(np.zeros((*grid.shape, grid.ndim)) + (1, 2, 3)[: grid.ndim], grid),
                **dict.fromkeys(("growth", "difference", "strength"), ones),
                later=images[0],
                findings=corelib.Volume(found.astype(np.uint8), grid),
                structures=[measured] * len(structures),
                overall=0.0,
                verdict=Verdict(grade=GOOD, reasons=[], notes=[]),
            )
            sizes = [Measured(size=2.0)] * len(structures)
            return Tracked(first=images[0], structures=sizes, changes=[change] * (len(images) - 1), device="cpu")

        monkeypatch.setattr("corelib.outputs.visits.patient.tracked", tracked)

    return tell
