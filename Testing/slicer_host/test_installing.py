import importlib
import subprocess
import sys
import tomllib
import venv

import numpy as np
import pytest
import slicer

from corelib import ChronoRegError
from corelib.settings.packages import CUPY, LEARNING, REQUIREMENTS, TPE
from Testing.slicer_host.conftest import ROOT, scene_content, workers


@pytest.fixture
def installing():
    return importlib.import_module("corelib.slicer_host.installing")


@pytest.fixture
def slicers_own(installing, monkeypatch):
    """What Slicer 5.10 comes with."""
    versions = {
        "numpy": "2.0.2",
        "scipy": "1.13.1",
        "simpleitk": "2.5.2rc2.dev6",
        "pydicom": "2.4.4",
        "pillow": "11.3.0",
    }
    monkeypatch.setattr(installing, "installed_versions", lambda: versions)
    return versions


def add_driver(folder, version):
    if sys.platform == "win32":
        pytest.skip("The stand-in for nvidia-smi is a shell script.")
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '| Driver Version: 550.1   CUDA Version: {version} |'")
    (folder / "nvidia-smi").chmod(0o755)


def fail_to_install(arguments):
    raise subprocess.CalledProcessError(1, "pip")


def test_the_requirements_are_the_packages_but_for_the_command_lines():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert [text for text in project["dependencies"] if not text.startswith(("rich", "typer"))] == list(REQUIREMENTS)
    assert {version: project["optional-dependencies"][f"cuda{version}"][0] for version in CUPY} == CUPY
    assert project["optional-dependencies"]["learn"] == list(LEARNING.values())
    assert project["optional-dependencies"]["tpe"] == [TPE]


def test_nothing_is_asked_where_nothing_is_missing(app, installing):
    installing.ensure_packages(gpu=False)
    assert (app.questions, app.installs, installing.installed_versions()["numpy"]) == ([], [], np.__version__)


def test_only_missing_packages_are_installed_and_all_others_are_pinned(app, installing, slicers_own):
    installing.ensure_packages(gpu=False)
    ((arguments, constraints),) = app.installs
    missing = "jinja2 matplotlib nibabel numba openpyxl psutil python-dateutil scikit-image"
    assert " ".join(text.partition(">")[0] for text in arguments[4:]) == missing
    assert dict(line.split("==") for line in constraints.split()) == slicers_own
    assert "numba" in app.questions[0]


def test_a_refusal_a_failure_and_an_old_package_are_explained(app, logic, nodes, slicers_own, monkeypatch):
    before, app.agrees = scene_content(), False
    with pytest.raises(ChronoRegError, match="Allow the installation"):
        logic.register(**nodes)
    assert (app.installs, scene_content()) == ([], before)
    app.agrees = True
    monkeypatch.setattr(slicer.util, "pip_install", fail_to_install)
    with pytest.raises(ChronoRegError, match="could not be installed"):
        logic.register(**nodes)
    slicers_own["numba"] = "0.58.1"
    with pytest.raises(ChronoRegError, match=r"Slicer has 0\.58\.1"):
        logic.register(**nodes)


@pytest.mark.parametrize("search", ["tpe", "random"])
def test_optuna_is_offered_only_for_its_search(app, logic, nodes, slicers_own, search):
    app.agrees = False
    with pytest.raises(ChronoRegError, match="Allow the installation"):
        logic.startTune(**nodes, search=search)
    assert ("optuna" in app.questions[0]) == (search == "tpe")


@pytest.mark.parametrize(("driver", "build"), [("12.4", "cuda12x"), ("13.0", "cuda13x"), ("14.1", "cuda13x")])
def test_cupy_follows_the_driver(app, installing, slicers_own, tmp_path, monkeypatch, driver, build):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ChronoRegError, match="No NVIDIA driver"):
        installing.ensure_packages(gpu=True)
    add_driver(tmp_path, driver)
    installing.ensure_packages(gpu=True)
    assert build in app.installs[0][0][-1]


def test_another_python_is_not_installed_into_but_says_what_it_lacks(app, logic, nodes, slicers_own, tmp_path):
    app._startup_environment.pop("PYTHONPATH", None)
    venv.create(tmp_path / "bare")
    logic.python = next((tmp_path / "bare").glob("*/python.exe"), tmp_path / "bare/bin/python")
    with pytest.raises(ChronoRegError, match=r'This Python lacks \w+\. Run ".*bare.*" -m pip install ".*numba'):
        logic.register(**nodes)
    assert app.questions == []


@pytest.mark.parametrize("name", ["numpy", "scipy", "simpleitk", "pydicom", "pillow"])
def test_upgrading_what_slicer_ships_is_never_advised(installing, slicers_own, name):
    slicers_own[name] = "1.0"
    with pytest.raises(ChronoRegError, match="It is a part of Slicer") as refusal:
        installing.ensure_packages(gpu=False)
    assert "upgrade" not in str(refusal.value).lower()


def test_a_version_that_pip_cannot_parse_is_not_pinned(app, installing, slicers_own):
    slicers_own["vtk"] = "9.5.2-g1a2b"
    installing.ensure_packages(gpu=False)
    assert "vtk" not in app.installs[0][1]


def test_a_new_package_is_seen_at_once(installing, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site := tmp_path / "home")
    assert "fresh" not in installing.installed_versions()
    (site / "fresh-1.0.dist-info").mkdir()
    (site / "fresh-1.0.dist-info/METADATA").write_text("Name: fresh\nVersion: 1.0\n")
    assert installing.installed_versions()["fresh"] == "1.0"


def test_on_macos_the_missing_builds_are_blamed_and_numpy_is_left_alone(app, installing, slicers_own, monkeypatch):
    monkeypatch.setattr(installing.sys, "platform", "darwin")
    monkeypatch.setattr(slicer.util, "pip_install", fail_to_install)
    with pytest.raises(ChronoRegError, match="Numba has no build") as refusal:
        installing.ensure_packages(gpu=False)
    assert "network" not in str(refusal.value)
    with pytest.raises(ChronoRegError, match=r"torch.* has no build"):
        installing.ensure_packages(gpu=False, learning=True)
    assert len(app.questions) == 1


@pytest.mark.parametrize("agrees", [True, False])
def test_auto_offers_cupy_once_to_the_owner_of_a_card(app, nodes, tmp_path, monkeypatch, agrees):
    monkeypatch.setenv("PATH", str(tmp_path))
    panel, app.agrees = app.open("OptFlowTuner"), agrees
    for role in ("fixed", "moving"):
        getattr(panel.ui, role).setCurrentNode(nodes[role])
    panel.ui.preset.currentText, panel.ui.consistency.checked, panel.ui.uncertainty.checked = "fast", False, False

    def register():
        panel.ui.registerButton.click()
        app.run_until(lambda: not panel.job)
        assert (panel.ui.statusLabel.text, app.errors) == ("Finished.", [])

    register()
    assert app.questions == []
    add_driver(tmp_path, "12.8")
    register()
    register()
    assert ["NVIDIA GPU" in question for question in app.questions] == [True]
    assert [arguments[-1] for arguments, _ in app.installs] == [CUPY[12]] * agrees


@pytest.mark.own_worker
def test_no_worker_is_started_and_nothing_is_asked_while_packages_are_missing(app, slicers_own):
    app.open("OptFlowTuner")
    assert (workers(), app.questions) == ([], [])
