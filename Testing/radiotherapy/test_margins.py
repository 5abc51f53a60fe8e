"""Margins against balls, whose union is known."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import corelib
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.geometry.structures import Structure, boxed
from corelib.radiotherapy.margins import with_margin
from Testing.radiotherapy.drawn import GRID, contours_in, heights_of, imported, measured, save_contours, scan, sphere
from Testing.radiotherapy.tools import ball, chronoreg, record, refused, voxels
from Testing.scenes import rotation, swirl, textured

pytestmark = pytest.mark.unreported


def give_radius(folder, radius_at):
    grid = corelib.read_field(folder).grid
    radius = corelib.Volume(radius_at(voxel_centres_mm(grid)).astype(np.float32), grid)
    corelib.write_volume(radius, Path(folder, "uncertainty.nrrd"))
    known = {"uncertainty": {"basis": "Given.", "median_mm": 1, "p95_mm": 1}}
    Path(folder, "result.json").write_text(json.dumps(record(Path(folder)) | known))


def soft_ball(grid, centre_mm, radius_mm):
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (40, 3)) * (np.array(grid.shape[::-1]) > 1)
    shifts = jitter @ grid.index_to_world[:3, :3].T
    return np.mean([ball(grid, centre_mm + shift, radius_mm) for shift in (*shifts, *-shifts)], axis=0)


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_grows_by_a_sloping_radius_on_any_grid(seed):
    """With a radius of r + g.x, the union of a ball's balls reaches R |n + g| + r in the direction n."""
    random = np.random.default_rng(seed)
    direction = rotation(*random.uniform(-40, 40, 3)) @ [[1, 0, 0], [0, 1, 0.3 * (seed % 2)], [0, 0, 1]]
    spacing, direction = random.uniform((1, 1, 1.5), (1.6, 1.6, 3)), direction / np.linalg.norm(direction, axis=0)
    grid = centred_grid(np.zeros(3), np.full(3, 44.0), spacing, direction)
    middle = random.uniform(0.4, 4)
    slope = middle / 25 * random.uniform(-1, 1, 3)
    radius = corelib.Volume((middle + voxel_centres_mm(grid) @ slope).clip(0).astype(np.float32), grid)
    plain = Structure(name="a", number=1, colour=(1, 0, 0), coverage=boxed(soft_ball(grid, np.zeros(3), 10), grid))
    grown = with_margin(plain, grid, radius, None)
    coverage, points = grown.coverage.array, voxel_centres_mm(grown.coverage.grid)
    normals = random.normal(size=(4000, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    reach = (10 * np.linalg.norm(normals + slope, axis=1) + middle).mean()
    assert np.cbrt(750 * grown.millilitres / np.pi) == pytest.approx(reach, abs=0.2)
    assert np.average(points, (0, 1, 2), coverage[..., None] * np.ones(3)) == pytest.approx(10 * slope, abs=0.2)
    assert (grown.on(grid) >= plain.on(grid) - 0.3).all()


def test_the_radius_is_read_on_the_fixed_side_both_ways():
    scan(Path("fixed")), scan(Path("moving"))
    imported(lambda points: points + (0, 36, 0), "fixed", "moving")
    give_radius("run", lambda points: np.where(points[..., 1] < 0, 5.0, 1.0))
    for series, y, options in (("moving", 18, ()), ("fixed", -18, ("--inverse",))):
        save_contours("in.dcm", Path(series), {"GTV": sphere((0, y, 0), 12, heights_of(Path(series)))})
        chronoreg("apply", "run", "in.dcm", "--margin", *options, "--out", "out.dcm", "--overwrite")
        found = {name: measured(contours) for name, contours in contours_in("out.dcm").items()}
        sizes = {name: np.cbrt(750 * millilitres / np.pi) for name, (millilitres, _) in found.items()}
        assert sizes == pytest.approx({"GTV": 12, "Margin+ GTV": 17}, abs=0.25)
        assert found["Margin+ GTV"][1] == pytest.approx([0, -y, 0], abs=0.2)


def test_a_label_map_gets_rims_and_a_segmentation_whole_margins_in_2d():
    grid = centred_grid(np.zeros(2), np.array([90.0, 90]), np.array([0.6, 1.1]), np.eye(2))
    noise = np.random.default_rng(0).normal(size=grid.shape)
    corelib.write_volume(corelib.Volume(noise, grid), "image.nrrd")
    labels = ball(grid, (-20, 0), 10) + 2 * ball(grid, (20, 0), 10) + 3 * ball(grid, (20, 22), 10)
    corelib.write_volume(corelib.Volume(labels.astype(np.uint8), grid), "labels.nrrd")
    imported(lambda points: points, "image.nrrd", "image.nrrd")
    give_radius("run", lambda points: np.full(points.shape[:-1], 4.0))
    output = chronoreg("apply", "run", "labels.nrrd", "--margin", "--out", "out.nrrd")
    found = voxels("out.nrrd")
    assert (np.where(found < 100, found, 0) == labels).all()
    assert ball(grid, (-20, 0), 13.3)[~np.isin(found, (1, 101))].sum() == 0
    assert ball(grid, (-20, 0), 14.7)[found == 101].all()
    assert "cut these short: 'Margin+ 2', 'Margin+ 3'." in output
    chronoreg("apply", "run", "labels.nrrd", "--margin", "--out", "out.seg.nrrd")
    image = sitk.ReadImage("out.seg.nrrd")
    assert [image.GetMetaData(f"Segment{number}_Name") for number in (2, 5)] == ["3", "Margin+ 3"]
    assert 0.66 * (sitk.GetArrayFromImage(image) == 103).sum() == pytest.approx(np.pi * 14**2, rel=0.03)


def test_a_thin_margin_holds_its_structure_whose_voxels_it_leaves_alone():
    corelib.write_volume(textured(GRID), "image.nrrd")
    labels = ball(GRID, 0, 14) * np.where(voxel_centres_mm(GRID) @ (1, 2, 1) > 0, 1, 2)
    corelib.write_volume(corelib.Volume(labels.astype(np.uint8), GRID), "labels.nrrd")
    imported(swirl, "image.nrrd", "image.nrrd", "run", "--no-uncertainty")
    give_radius("run", lambda points: np.full(points.shape[:-1], 0.1))
    chronoreg("apply", "run", "labels.nrrd", "--out", "plain.seg.nrrd")
    chronoreg("apply", "run", "labels.nrrd", "--margin", "--out", "both.seg.nrrd")
    plain, both = voxels("plain.seg.nrrd"), voxels("both.seg.nrrd")
    assert (both[..., 0] == plain).all()
    assert all((both == 100 + label).any(axis=-1)[plain == label].all() for label in (1, 2))


def test_a_margin_needs_a_structure_and_this_results_radius():
    corelib.write_volume(textured(GRID), "image.nrrd")
    corelib.write_volume(corelib.Volume(ball(GRID, 0, 10), GRID), "labels.nrrd")
    imported(lambda points: points, "image.nrrd", "image.nrrd", "run", "--no-uncertainty")
    command = "apply", "run", "labels.nrrd", "--margin", "--out", "out.nrrd"
    assert "has no uncertainty radius. The uncertainty was turned off" in refused(*command)
    give_radius("run", lambda points: np.ones(points.shape[:-1]))
    assert "Only structures" in refused("apply", "run", "image.nrrd", "--margin", "--out", "out.nrrd")
    give_radius("run", lambda points: np.full(points.shape[:-1], np.nan))
    assert "not this result's radius" in refused(*command)
    Path("run/uncertainty.nrrd").unlink()
    assert "uncertainty.nrrd is gone" in refused(*command)
    assert not Path("out.nrrd").exists()
