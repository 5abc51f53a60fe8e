import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import slicer

from corelib.slicer_host.workers import _idle, stop_idle_worker
from Testing.host import qt_adaptor
from Testing.host.application import Application
from Testing.scenes import interior_points, moved, rotation, swirl, textured

ROOT = Path(__file__).parents[2]
MODULES = ("OptFlowTuner", "CurriculumReg", "LongitudinalCompare")
TURN, SHIFT = rotation(8, -5, 10), (150, 0, -60)
# For tests that read neither: each costs a registration.
UNCHECKED = {"consistency": False, "uncertainty": False}


@pytest.fixture(scope="package", autouse=True)
def _last_worker():
    yield
    stop_idle_worker()


@pytest.fixture(autouse=True)
def app(request, tmp_path, monkeypatch):
    """Exceptions in slots and in VTK's observers are only printed, so they are collected."""
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: qt_adaptor.slot_errors.append(error))
    (tmp_path / "Slicer temp").mkdir()
    (tmp_path / "home").mkdir()
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    application = Application(tmp_path / "Slicer temp")
    for name in MODULES:
        application.load(ROOT / name / f"{name}.py")
    if "own_worker" in request.keywords:
        stop_idle_worker()
    else:
        # Starting a worker takes longer than a small job, so each test leaves its idle one to the next.
        monkeypatch.setattr("corelib.slicer_host.panel.stop_idle_worker", lambda: None)
        for worker in _idle:
            worker.interpreter = replace(worker.interpreter, temporary=application.temporaryPath)
    yield application
    slicer.mrmlScene.Clear()
    application.quit()
    errors, qt_adaptor.slot_errors[:] = qt_adaptor.slot_errors[:], []
    if errors:
        raise errors[0]


@pytest.fixture
def logic(app):
    return sys.modules["OptFlowTuner"].OptFlowTunerLogic()


def volume_node(volume, name="volume", kind="vtkMRMLScalarVolumeNode"):
    from corelib.slicer_host.volumes import fill_volume_node

    fill_volume_node(node := slicer.mrmlScene.AddNewNodeByClass(kind, name), volume)
    return node


def markups_node(points_lps, name="points"):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", name)
    slicer.util.updateMarkupsControlPointsFromArray(node, points_lps * (-1, -1, 1))
    return node


def world_points(node):
    return slicer.util.arrayFromMarkupsControlPoints(node, world=True) * (-1, -1, 1)


def scene_content():
    """All but the singletons, which Slicer's own logics add when they like."""
    nodes = slicer.util.getNodesByClass("vtkMRMLNode")
    return {
        node.GetID(): node.GetName() for node in nodes if not node.GetSingletonTag() and "Hierarchy" not in node.GetID()
    }


def save_and_reopen(path):
    assert slicer.mrmlScene.WriteToMRB(str(path))
    slicer.mrmlScene.Clear()
    assert not slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    assert slicer.mrmlScene.ReadFromMRB(str(path), True)


@pytest.fixture
def nodes(awkward):
    """An oblique, left-handed pair, far apart."""
    points = interior_points(awkward.grid, 20)
    return {
        "fixed": volume_node(textured(awkward.grid, swirl), "Fixed"),
        "moving": volume_node(moved(awkward, TURN, SHIFT), "Moving <b>ü"),
        "fixedLandmarks": markups_node(points, "F"),
        "movingLandmarks": markups_node(swirl(points) @ TURN.T + SHIFT, "M"),
    }


def workers():
    children = psutil.Process().children(recursive=True)
    return [
        own for own in children if own.status() != psutil.STATUS_ZOMBIE and "corelib.execution.worker" in own.cmdline()
    ]


@pytest.fixture
def without_torch(monkeypatch):
    """A Slicer in which torch is not installed."""
    from corelib.slicer_host import installing

    versions = {name: one for name, one in installing.installed_versions().items() if name != "torch"}
    monkeypatch.setattr(installing, "installed_versions", lambda: versions)
