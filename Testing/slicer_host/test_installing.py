import importlib
import subprocess
import sys
import tomllib
import venv

import numpy as np
import pytest
import slicer

from corelib import ChronoRegError
from corelib.settings.packages import CUPY, LEARNING, REQUIREMENTS
from Testing.slicer_host.conftest import ROOT, scene_content


@pytest.fixture
def installing():
    return importlib.import_module("corelib.slicer_host.installing")


@pytest.fixture
def slicers_own(installing, monkeypatch):
    """What Slicer 5.10 comes with."""
    versions = {"numpy": "2.0.2", "scipy": "1.13.1", "simpleitk": "2.5.2", "pydicom": "2.4.4", "pillow": "11.3.0"}
    monkeypatch.setattr(installing, "installed_versions", lambda: versions)
    return versions


def test_the_requirements_are_the_packages_but_for_the_command_lines():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert [text for text in project["dependencies"] if not text.startswith(("rich", "typer"))] == list(REQUIREMENTS)
    assert {version: project["optional-dependencies"][f"cuda{version}"][0] for version in CUPY} == CUPY
    assert project["optional-dependencies"]["learn"] == list(LEARNING.values())


def test_nothing_is_asked_where_nothing_is_missing(app, installing):
    installing.ensure_packages(gpu=False)
    assert (app.questions, app.installs, installing.installed_versions()["numpy"]) == ([], [], np.__version__)


def test_only_missing_packages_are_installed_and_all_others_are_pinned(app, installing, slicers_own):
    installing.ensure_packages(gpu=False)
    ((arguments, constraints),) = app.installs
    missing = "contourpy jinja2 matplotlib nibabel numba openpyxl psutil python-dateutil"
    assert " ".join(text.partition(">")[0] for text in arguments[4:]) == missing
    assert dict(line.split("==") for line in constraints.split()) == slicers_own
    assert "numba" in app.questions[0]


def test_a_refusal_a_failure_and_an_old_package_are_explained(app, logic, nodes, slicers_own, monkeypatch):
    before, app.agrees = scene_content(), False
    with pytest.raises(ChronoRegError, match="Allow the installation"):
        logic.register(**nodes)
    assert (app.installs, scene_content()) == ([], before)
    app.agrees = True
    monkeypatch.setattr(slicer.util, "pip_install", lambda _: subprocess.check_call([sys.executable, "-c", "exit(1)"]))
    with pytest.raises(ChronoRegError, match="could not be installed"):
        logic.register(**nodes)
    slicers_own["numba"] = "0.58.1"
    with pytest.raises(ChronoRegError, match=r"Slicer has 0\.58\.1"):
        logic.register(**nodes)


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in for nvidia-smi is a shell script.")
@pytest.mark.parametrize(("driver", "build"), [("12.4", "cuda12x"), ("13.0", "cuda13x"), ("14.1", "cuda13x")])
def test_cupy_follows_the_driver(app, installing, slicers_own, tmp_path, monkeypatch, driver, build):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ChronoRegError, match="No NVIDIA driver"):
        installing.ensure_packages(gpu=True)
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '| Driver Version: 550.1   CUDA Version: {driver} |'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    installing.ensure_packages(gpu=True)
    assert build in app.installs[0][0][-1]


def test_another_python_is_not_installed_into_but_says_what_it_lacks(
    app, logic, nodes, slicers_own, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "bare")
    logic.python = next((tmp_path / "bare").glob("*/python.exe"), tmp_path / "bare/bin/python")
    with pytest.raises(ChronoRegError, match=r'This Python lacks \w+\. Run ".*bare.*" -m pip install ".*numba'):
        logic.register(**nodes)
    assert app.questions == []
