"""The package as users install and import it."""

import doctest
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import corelib

ROOT = Path(__file__).parents[1]
HEAVY = ("numba", "cupy", "torch", "numpy", "SimpleITK", "matplotlib")


def python(code, *, blocked=(), **options):
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked!r}))\n{code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **{"cwd": ROOT, **options})
    assert done.returncode == 0, done.stderr
    return done


def test_corelib_its_settings_and_help_need_nothing_heavy():
    code = (
        "import corelib.settings.registration, corelib.cli; sys.argv[1:] = ['register', '--help']; corelib.cli.main()"
    )
    assert "--fixed-landmarks" in python(code, blocked=HEAVY).stdout


def test_registering_arrays_needs_no_imaging_library():
    code = """
import corelib
from corelib.samples import breathing_pair
pair = breathing_pair(spacing_mm=(8, 8, 8))
print(corelib.register(pair.exhale, pair.inhale, init="affine").init)
"""
    assert python(code, blocked=("SimpleITK", "nibabel", "pydicom", "matplotlib", "typer")).stdout == "affine\n"


def test_optical_flow_loads_nothing_slow_that_it_does_not_need():
    slow = {"torch", "scipy.signal", "scipy.stats", "scipy.interpolate", "openpyxl", "distributed"}
    assert (
        python(f"import corelib.jobs.register, corelib.jobs.tune; print({slow} & set(sys.modules))").stdout == "set()\n"
    )


def test_registering_nrrd_files_loads_no_other_slow_library(tmp_path, awkward):
    corelib.write_volume(awkward, image := tmp_path / "a.nrrd")
    corelib.register(awkward, awkward, device="cpu")
    arguments = ["register", str(image), str(image), "--out", str(tmp_path / "run")]
    slow = ("matplotlib", "nibabel", "pydicom", "scipy.fft", "scipy.linalg", "scipy.ndimage", "scipy.special")
    assert (
        "Report:" in python(f"import corelib.cli; sys.argv[1:] = {arguments}; corelib.cli.main()", blocked=slow).stdout
    )


def test_a_kernel_compiles_where_no_cache_can_be_written():
    code = """
import logging, numpy as np
logging.basicConfig(level=logging.INFO)
from corelib.kernels.cpu.compiling import OUTPUT, kernel
source = 'def fill(tickets, out): out[0, 0, 0, 0] = 7'
exec(compile(source, '/no/such/folder/fill.py', 'exec'))
out = np.zeros((1, 1, 1, 1), np.float32)
kernel(OUTPUT)(fill).compiled()(np.zeros(1, np.int64), out)
print(out.item())
"""
    done = python(code)
    assert done.stdout == "7.0\n"
    assert "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="It moves the user's cache folder as Linux does.")
def test_a_read_only_installation_compiles_once_and_the_cached_copy_gives_the_same_bits(tmp_path):
    shutil.copytree(ROOT / "corelib/kernels/cpu", tmp_path / "cpu", ignore=shutil.ignore_patterns("__pycache__"))
    # Unlike permissions, this stops root too.
    (tmp_path / "cpu/__pycache__").touch()
    code = """
import hashlib, logging, os, types, numpy as np
sys.modules["corelib.kernels.cpu"] = package = types.ModuleType("cpu")
package.__path__ = [os.environ["XDG_CACHE_HOME"] + "/cpu"]
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
from corelib.kernels.cpu.jacobian import jacobian
random, out = np.random.default_rng(0), np.empty((1, 29, 41, 47), np.float32)
tickets = np.zeros(1, np.int64)
jacobian.compiled()(tickets, random.random((3, 29, 41, 47), np.float32), random.random(9, np.float32), out)
print(len(jacobian.compiled().stats.cache_misses), hashlib.sha256(out).hexdigest())
"""
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    (*message, fresh, first), (cached, second) = (python(code, env=environment).stdout.split() for _ in range(2))
    assert "once." in message
    assert (fresh, cached, first) == ("1", "0", second)


def test_the_wheel_holds_every_file_and_its_command_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*build, "--target", tmp_path / "site", ROOT], check=True)

    def files(package):
        return {file.relative_to(package) for file in package.rglob("*.*") if "__pycache__" not in file.parts}

    assert files(tmp_path / "site/corelib") == files(ROOT / "corelib")
    command = shutil.which("chronoreg", path=tmp_path / "site/bin")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([command, "--version"], cwd=tmp_path, env=environment, text=True)
    assert printed == f"chronoreg {corelib.__version__}\n"


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for package in (corelib, corelib.curriculum, corelib.longitudinal, corelib.tuning):
        assert [name for name in package.__all__ if f"`{name}" not in manual or not getattr(package, name)] == []


@pytest.mark.parametrize(
    "module",
    [
        "learned.networks",
        "geometry.field",
        "geometry.grid",
        "geometry.landmarks",
        "geometry.volume",
        "settings.space",
        "tuning.minimising",
    ],
)
def test_the_examples_in_docstrings(module):
    results = doctest.testmod(importlib.import_module(f"corelib.{module}"))
    assert (results.failed, results.attempted > 0) == (0, True)
