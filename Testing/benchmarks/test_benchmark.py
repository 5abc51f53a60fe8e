"""The benchmark's own workings. No test here depends on a time."""

import sys

import numpy as np
import pytest

import corelib
from corelib.geometry.grid import centred_grid
from corelib.kernels import cpu_kernels
from Testing.benchmarks import floors, full_size_step, gpu, learning, methods, pairs, peers, registration
from Testing.scenes import CENTRE_MM, interior_points, mean_distance, moved, rotation, textured
from Testing.test_package import python


@pytest.mark.parametrize("name", methods.PEERS)
def test_each_peers_field_is_converted_to_our_convention(name):
    if not methods.is_installed(name):
        pytest.skip(f"{name} comes with the benchmark extra.")
    grid = centred_grid(CENTRE_MM, np.array([90, 100, 110]), np.array([1.5, 2, 2.5]), rotation(20, 0, 40))
    motion, shift = np.array([3.0, -4, 2]), np.array([0, 50, 0])
    fixed, moving = textured(grid, lambda points: points + motion), moved(textured(grid), shift_mm=shift)
    field, points = methods.method(name, "cpu", peers.ONE_CONTRAST)(fixed, moving)[0](), interior_points(grid)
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
    registration.main(
        ["--dirlab", str(tmp_path), "--methods", "fast", "--repeats", "1", "--plot", str(tmp_path / "a.png")]
    )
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


def test_traffic_counts_each_array_once_and_one_that_is_updated_twice():
    kernels = cpu_kernels()
    system, field = kernels.zeros(12, 4, 5, 6), kernels.zeros(3, 4, 5, 6)
    calls, _, moved_bytes = floors.traffic(kernels, lambda: kernels.relax(system, field, np.ones((2, 2))))
    assert (calls, moved_bytes) == ({"relax": 1}, {"relax": 2 * 84 * 120})


def test_the_gpu_benchmarks_run_on_a_cpu_without_an_imaging_library(tmp_path):
    gpu.save_arrays(pairs.phantom(spacing_mm=(8, 8, 8)), tmp_path / "pair.npz")
    code = f"""
import pytest
from Testing.benchmarks import floors, gpu
floors._COPIED_VALUES = 2**16
gpu.flow(gpu.load_pair({str(tmp_path / "pair.npz")!r}), "cpu", 3)
gpu.trainers("cpu", 8, 4)
sys.exit(pytest.main(["-q", "--collect-only", "-k", "gpu", *gpu.TESTS]))
"""
    printed = python(code, blocked=("SimpleITK", "vtk", "slicer", "nibabel", "pydicom")).stdout
    assert ("`warp`" in printed, "Tuning with 3" in printed, printed.count("waits for its data")) == (True, True, 2)
    assert all(f"{file}::" in printed for file in gpu.TESTS)


def test_a_gpu_check_that_fails_hangs_or_cannot_start_has_not_passed():
    commands = [sys.executable, "-c", "exit(3)"], [sys.executable, "-c", "while True: pass"], ["no-such-tool"]
    outcomes = [gpu.run_part("", seconds, command) for seconds, command in zip((60, 0.1, 1), commands, strict=True)]
    assert outcomes == ["exit code 3", "stopped after 0.1 s", "no-such-tool is not on the path"]


def test_the_full_size_step_runs_on_a_cpu_too(capsys):
    full_size_step.main(["--device", "cpu", "--networks", "voxelmorph", "--shape", "16", "16", "16"])
    assert capsys.readouterr().out.count("not measured") == 2
