"""QA, contours and dose at a sliding surface, against formulas."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.geometry.structures import from_labels, label_layers, pulled
from corelib.quality.sliding import sliding_folds
from corelib.radiotherapy.accumulation import structure_doses
from corelib.radiotherapy.ventilation import ventilation
from corelib.registration.methods import Solution
from corelib.registration.methods.flow import FlowMethod
from Testing.radiotherapy.tools import chronoreg, record, voxels
from Testing.scenes import textured
from Testing.slides import AXIS, GRID, Cylinder, Sphere

POINTS = voxel_centres_mm(GRID)
SLIDE, IS_INSIDE = Cylinder().field().vectors_mm, Cylinder().depth_mm(POINTS)[..., None] > 0
OUTWARDS = (POINTS - (POINTS @ AXIS)[..., None] * AXIS) / Cylinder.radius_mm
ON_SURFACE_MM = Cylinder.radius_mm * np.array([AXIS[2], 0, -AXIS[0]]) / np.hypot(AXIS[0], AXIS[2])


def folds(field):
    """All of them, and those at a sliding surface."""
    return field.jacobian().array <= 0, sliding_folds(field, field.jacobian())


@pytest.mark.parametrize("body", [Cylinder(), Cylinder(15), Sphere(), Sphere(width_mm=6)], ids=repr)
def test_the_folds_of_a_slide_are_all_at_its_surface(body):
    folded, sliding = folds(body.field())
    assert folded.sum() == sliding.sum() > 300


def test_a_slide_is_found_under_a_turned_start_and_in_2d():
    turn = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    turned = corelib.DisplacementField((POINTS + SLIDE) @ turn[:3, :3].T - POINTS, GRID, initial_matrix=turn)
    flat = corelib.Grid(shape=(80, 80), spacing_mm=(1, 1))
    along = (voxel_centres_mm(flat) @ (0.96, -0.28) > 25)[..., None] * np.array([0.28, 0.96])
    for folded, sliding in map(folds, (turned, corelib.DisplacementField(30 * along, flat))):
        assert folded.sum() == sliding.sum() > 0


@pytest.mark.parametrize(
    "vectors",
    [
        SLIDE + 8 * IS_INSIDE * OUTWARDS,
        SLIDE - 8 * IS_INSIDE * OUTWARDS,
        np.random.default_rng(0).normal(0, 1.5, 3 * POINTS[..., 0].size).reshape(POINTS.shape),
    ],
    ids=["overlap", "tear", "noise"],
)
def test_true_folds_are_not_excused(vectors):
    folded, sliding = folds(corelib.DisplacementField(vectors, GRID))
    assert (folded.sum() > 1000, sliding.sum()) == (True, 0)


def test_a_fold_within_a_sliding_organ_is_told_from_its_surface():
    crush = -2 * POINTS * (1, 0, 0) * np.exp(-((POINTS / 10) ** 2).sum(axis=-1, keepdims=True))
    folded, sliding = folds(corelib.DisplacementField(SLIDE + crush, GRID))
    is_deep = Cylinder().depth_mm(POINTS) > 15
    assert (folded & is_deep).any()
    assert np.array_equal(sliding, folded & ~is_deep)


def test_a_slide_passes_the_checks_and_two_that_disagree_do_not(monkeypatch):
    def registered(back):
        monkeypatch.setattr(
            FlowMethod,
            "solve_reversibly",
            lambda method, pair, _: Solution(method, pair, result, lambda _: back.field(way=-1)),
        )
        output = chronoreg("register", "fixed.nrrd", "moving.nrrd", "--out", "run", "--overwrite")
        return record(Path("run")), output

    body = Cylinder(20)
    corelib.write_volume(textured(GRID, body.moved), "fixed.nrrd")
    corelib.write_volume(textured(GRID), "moving.nrrd")
    result = corelib.Registration(
        field=body.field(), params={"method": "imported"}, init="none", device="cpu", seconds=0
    )
    found, output = registered(Cylinder(20, width_mm=8))
    count = int((voxels("run/jacobian.nrrd") <= 0).sum())
    assert (found["jacobian"]["folded_voxels"], found["jacobian"]["sliding_folded_voxels"]) == (0, count)
    assert (found["warnings"], found["quality"]["consistency_mm"]["sliding_share"] > 0.05) == ([], True)
    for text in (output, Path("run/report.html").read_text(encoding="utf-8")):
        assert f"apart from {count:,} at a sliding surface" in text
    check = registered(Cylinder(12))[0]["quality"]["checks"]["consistency_mm"]
    assert (check["status"], check["after"]) == ("failed", pytest.approx(8, abs=0.1))


@pytest.mark.parametrize("way", [1, -1], ids=["forward", "inverse"])
def test_neighbours_across_the_surface_leave_no_gap_and_share_no_voxel(way):
    def labels(points):
        is_near = np.linalg.norm(points - ON_SURFACE_MM - 25 * way * AXIS, axis=-1) < 18
        return (4 - 2 * is_near - (body.depth_mm(points) > 0)).astype(np.uint8)

    body = Cylinder()
    field = body.field() if way == 1 else body.field().inverse(GRID)
    given = list(from_labels(corelib.Volume(labels(POINTS), GRID)))
    moved = [replace(structure, coverage=pulled(structure, field)) for structure in given]
    (found,), known = label_layers(moved, GRID)[0], labels(body.moved(POINTS, way))
    seen = (abs(POINTS + field.vectors_mm) < (61, 61, 71)).all(axis=-1)
    assert abs(sum(structure.on(GRID) for structure in moved)[seen] - 1).max() < 0.001
    assert found[seen].all()
    # Only a voxel that a boundary cuts may go either way.
    from_rim = abs(np.linalg.norm(body.moved(POINTS, way) - ON_SURFACE_MM - 25 * way * AXIS, axis=-1) - 18)
    is_clear = seen & (np.minimum(from_rim, abs(body.depth_mm(POINTS))) > np.linalg.norm(GRID.spacing_mm) / 2)
    assert np.array_equal(found[is_clear], known[is_clear])


@pytest.mark.parametrize("side", [1, -1], ids=["inside", "outside"])
def test_each_side_accumulates_the_dose_of_its_own_place(side):
    def dose_at(points):
        return 40 + 0.3 * points @ AXIS

    def found_and_known(depth_mm):
        mask = is_near & (side * body.depth_mm(POINTS) > depth_mm)
        (total,) = structure_doses(list(from_labels(corelib.Volume(mask, GRID))), GRID)
        total.add(corelib.Volume(dose_at(POINTS), GRID), body.field(), 1)
        return total.measured(np.zeros(1))[1], dose_at(body.moved(POINTS[mask]))

    body, is_near = Cylinder(), np.linalg.norm(POINTS - ON_SURFACE_MM + 25 * AXIS, axis=-1) < 18
    found, known = found_and_known(4)
    assert found["mean"] == pytest.approx(known.mean(), abs=0.01)
    # Half a voxel's diagonal has 0.56 Gy, and the other side's dose differs by 15 Gy.
    assert [found["min"], found["max"]] == pytest.approx([known.min(), known.max()], abs=0.56)
    # The outer half of each voxel that touches the surface blends both sides' motion.
    found, known = found_and_known(0)
    assert found["mean"] == pytest.approx(known.mean(), abs=0.5)


def test_ventilation_from_a_middle_phase_is_the_stretch_up_to_the_surface():
    def stretched(by, slide_mm):
        return corelib.DisplacementField(IS_INSIDE * (slide_mm + by * POINTS @ AXIS)[..., None] * AXIS, GRID)

    lungs = IS_INSIDE[..., 0] & (abs(POINTS @ AXIS) < 50)
    growth = ventilation(corelib.Volume(lungs, GRID), stretched(-0.1, -20), stretched(0.15, 30), 4).array
    assert abs(growth[lungs] - (1.15 / 0.9 - 1)).max() < 0.03
    assert not growth[Cylinder().depth_mm(POINTS) < -12].any()
