from types import SimpleNamespace

import numpy as np
import pytest

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.samples import breathing_pair
from Testing.conftest import made_once
from Testing.radiotherapy.tools import ball, chronoreg, rt_objects, save_series

TUMOUR_MM = np.array([-65.0, 5, -25])


def dose_at(points_mm):
    return 60 * np.exp(-(((points_mm - TUMOUR_MM) / 45) ** 2).sum(axis=-1))


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def study(tmp_path_factory, phantom):
    """Against custom, phase 0 is exhale and phase 30 inhale. Structures and dose are on phase 30, the reference."""
    grid = phantom.exhale.grid
    masks = {"GTV": ball(grid, TUMOUR_MM, 22), "Ring": ball(grid, TUMOUR_MM, 50) & ~ball(grid, TUMOUR_MM + 3, 20)}

    def make(folder):
        halfway = breathing_pair(spacing_mm=(4, 4, 5), seed=3, breath_mm=7).exhale
        for name, percent, volume in (("c", 0, phantom.exhale), ("a", 30, phantom.inhale), ("b", 60, halfway)):
            save_series(volume, folder / "ct" / name, SeriesDescription=f"Thorax 2.0 B30f {percent}.0%")
        coarse = centred_grid(TUMOUR_MM, np.full(3, 250.0), np.array([3.0, 3.5, 4]), np.eye(3))
        dose = corelib.Volume(dose_at(voxel_centres_mm(coarse)).astype(np.float32), coarse)
        structures, _ = rt_objects(folder / "ct/a", folder / "rt", masks, dose)
        chronoreg("phases", folder / "ct", "--structures", structures, "--out", folder / "phases")
        chronoreg("register", folder / "ct/c", folder / "ct/a", "--no-consistency", "--out", folder / "pair")

    folder = made_once(tmp_path_factory, "breathing", make)
    places = {"exhale": "ct/c", "inhale": "ct/a", "structures": "rt/rtss.dcm", "dose": "rt/dose.dcm"}
    places |= {name: name for name in ("ct", "phases", "pair")}
    return SimpleNamespace(**{name: folder / place for name, place in places.items()}, masks=masks)
