"""The quality section, on fields whose faults are known."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed, from_labels
from corelib.io.images.itk_images import to_itk
from corelib.io.structures import StoredStructures, write_structures
from corelib.quality.structures import dice, surface_distance_mm
from corelib.registration.methods import Solution
from corelib.registration.methods.flow import FlowMethod
from Testing.radiotherapy.tools import ball, chronoreg, record
from Testing.scenes import textured

pytestmark = pytest.mark.usefixtures("unjudged")

GRID = centred_grid(np.zeros(3), np.array([96.0, 80, 80]), np.array([1.5, 2, 2.5]), np.eye(3))
SHIFT, NAME = np.array([6.0, 0, 0]), "=<b>Node ü"
STRUCTURES = "--fixed-structures", "fixed.seg.nrrd", "--moving-structures", "moving.seg.nrrd"


@pytest.fixture(autouse=True)
def _pair(tmp_path, _in_its_own_folder):
    for role, shift in (("fixed", 0), ("moving", SHIFT)):
        corelib.write_volume(textured(GRID, lambda points, shift=shift: points - shift), f"{role}.nrrd")
        structures = [
            Structure(name=name, number=number, colour=(1, 0, 0), coverage=boxed(ball(GRID, shift, radius), GRID))
            for number, (name, radius) in enumerate([("Lung", 32), (NAME, 9), (f"Only {role}", 5)], 1)
        ]
        write_structures(StoredStructures(structures), GRID, {}, tmp_path / f"{role}.seg.nrrd")


def assessed(vectors, *options):
    corelib.write_field(corelib.DisplacementField(np.broadcast_to(vectors, (*GRID.shape, 3)), GRID), "field.nrrd")
    chronoreg("import", "field.nrrd", "fixed.nrrd", "moving.nrrd", *options, "--out", "run", "--overwrite")
    return record(Path("run"))["quality"]["checks"]


def statuses(checks):
    return [check["status"] for check in checks.values()]


def test_the_worst_structure_is_named_and_what_was_not_measured_has_not_passed():
    assert statuses(assessed(SHIFT)) == [*["not measured"] * 5, "passed", "not measured", "passed"]
    right = assessed(SHIFT, *STRUCTURES)
    assert statuses(right) == ["not measured", "passed", "passed", "no tolerance", *["not measured", "passed"] * 2]
    assert (right["dice"]["after"], right["surface_mm"]["tolerance"]) == (pytest.approx(1), 2.5)
    still = assessed(0, *STRUCTURES)["dice"]
    # Two balls of radius r that are d apart share 1 - 3d/4r + (d/r)^3/16 of each.
    assert still["before"] == still["after"] == pytest.approx(1 - 0.5 + (2 / 3) ** 3 / 16, abs=0.03)
    assert (still["structure"], still["status"]) == (NAME, "failed")
    report = Path("run/report.html").read_text(encoding="utf-8")
    assert ("=&lt;b&gt;Node ü" in report, NAME in report, "not a medical device" in report) == (True, False, True)
    assert "not checked: Only fixed, Only moving" in report


def test_tolerances_can_be_set_and_folding_fails():
    loose = assessed(0, *STRUCTURES, "--min-dice", 0.4, "--max-distance-mm", 0.1, "--max-volume-percent", 1)
    assert statuses(loose)[1:4] == ["passed", "failed", "passed"]
    grown = assessed(SHIFT + 0.1 * voxel_centres_mm(GRID), *STRUCTURES, "--max-volume-percent", 10)["volume_percent"]
    assert (grown["after"], grown["status"]) == (pytest.approx(100 / 1.1**3 - 100, abs=1.5), "failed")
    assert assessed(8 * np.sin(voxel_centres_mm(GRID) / 5))["folded_voxels"]["status"] == "failed"


@pytest.mark.unreported
def test_inverse_consistency_sees_two_registrations_disagree(monkeypatch):
    def check():
        chronoreg("register", "fixed.nrrd", "moving.nrrd", "--out", "run", "--overwrite")
        return record(Path("run"))["quality"]["checks"]["consistency_mm"]

    assert check()["after"] < 0.42
    field = corelib.DisplacementField(np.broadcast_to(SHIFT, (*GRID.shape, 3)), GRID)
    result = corelib.Registration(field=field, params={"method": "imported"}, init="none", device="cpu", seconds=0)
    monkeypatch.setattr(
        FlowMethod, "solve_reversibly", lambda method, pair, _: Solution(method, pair, result, lambda _: field)
    )
    assert [check()[key] for key in ("after", "status")] == [pytest.approx(12), "failed"]


def test_dice_is_simpleitks_and_the_distance_between_two_spheres_is_their_radii_apart():
    masks = [ball(GRID, 0, radius).astype(np.uint8) for radius in (22, 30)]
    first, second = (next(from_labels(corelib.Volume(mask, GRID))) for mask in masks)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*(to_itk(mask, GRID) for mask in masks))
    assert dice(first, second) == pytest.approx(overlap.GetDiceCoefficient())
    assert surface_distance_mm(first, second) == pytest.approx(8, abs=0.6)
