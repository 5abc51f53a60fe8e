"""The benchmark's own workings. No test here depends on a time."""

import numpy as np
import pytest

import corelib
from corelib.geometry.grid import centred_grid
from Testing.benchmarks import full_size_step, learning, methods, pairs, registration
from Testing.scenes import CENTRE_MM, interior_points, mean_distance, moved, rotation, textured


@pytest.mark.parametrize("name", methods.PEERS)
def test_each_peers_field_is_converted_to_our_convention(name):
    if not methods.is_installed(name):
        pytest.skip(f"{name} comes with the benchmark extra.")
    grid = centred_grid(CENTRE_MM, np.array([90, 100, 110]), np.array([1.5, 2, 2.5]), rotation(20, 0, 40))
    motion, shift = np.array([3.0, -4, 2]), np.array([0, 50, 0])
    fixed, moving = textured(grid, lambda points: points + motion), moved(textured(grid), shift_mm=shift)
    field, points = methods.method(name, "cpu")(fixed, moving)[0](), interior_points(grid)
    assert mean_distance(field.to_moving(points), points + motion + shift) < 1


def test_a_dirlab_folder_is_found_and_scored(tmp_path, capsys):
    small = textured(corelib.Grid(shape=(47, 64, 64), spacing_mm=(3.88, 3.88, 5))).array
    voxels = np.kron(small, np.ones((2, 4, 4))).astype("<i2")
    indices = np.random.default_rng(0).integers(30, 70, (300, 3))
    for folder in ("Images", "ExtremePhases"):
        (tmp_path / "Case1Pack" / folder).mkdir(parents=True)
    for phase, slices in (("T50", 0), ("T00", 2)):
        np.roll(voxels, slices, axis=0).tofile(tmp_path / f"Case1Pack/Images/case1_{phase}_s.img")
        np.savetxt(tmp_path / f"Case1Pack/ExtremePhases/Case1_300_{phase}_xyz.txt", indices + (0, 0, slices), "%d")
    registration.main(["--dirlab", str(tmp_path), "--methods", "fast", "--repeats", "1"])
    printed = capsys.readouterr().out
    assert "case1: 256 x 256 x 94 voxels, 300 landmarks, 5.00 mm apart" in printed
    assert float(printed.splitlines()[-1].split("|")[2]) < 0.3

    (tmp_path / "Case1Pack/Images/case1_T00_s.img").unlink()
    with pytest.raises(corelib.ChronoRegError, match="case1 needs"):
        pairs.dirlab_cases(tmp_path)


def test_the_ablation_pairs_each_arm_with_the_first_by_seed(monkeypatch, capsys):
    def run(table, images, settings):
        dice = 0.5 + 0.1 * settings["seed"] + 0.02 * (settings["curriculum"] == "blur")
        return {"val": dice, "test": dice, "folded": 0, "seconds": 1, "added": 3}

    monkeypatch.setattr(learning, "short_run", run)
    learning.main(["ablation", "--arms", "none", "blur"])
    assert "| blur | 0.6200 ± 0.2484 | +0.0200 ± 0.0000 |" in capsys.readouterr().out


def test_the_full_size_step_runs_on_a_cpu_too(capsys):
    full_size_step.main(["--device", "cpu", "--networks", "voxelmorph", "--shape", "16", "16", "16"])
    assert capsys.readouterr().out.count("not measured") == 2
