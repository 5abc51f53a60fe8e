"""The logic on a real scene, as from Slicer's console."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import slicer
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.slicer_host.volumes import volume_from_node
from corelib.tuning import Range
from Testing.scenes import interior_points, mean_distance, rotation
from Testing.slicer_host.conftest import UNCHECKED, markups_node, save_and_reopen, scene_content, world_points
from Testing.slicer_host.test_nodes import under_linear, under_swirl


def assert_slicer_warps_alike(moving, result, tolerance=0.05):
    moving.SetAndObserveTransformNodeID(result.transform.GetID())
    theirs = slicer.vtkSlicerVolumesLogic.ResampleVolumeToReferenceVolume(moving, result.warped)
    ours = volume_from_node(result.warped)
    inner = np.linalg.norm(voxel_centres_mm(ours.grid) - ours.grid.centre_mm, axis=-1) < 32
    assert ours.array[inner].std() > 100
    assert abs(slicer.util.arrayFromVolume(theirs) - ours.array)[inner].max() < tolerance


def test_slicers_own_warping_agrees_also_after_saving(logic, nodes, awkward, tmp_path):
    result = logic.register(**nodes, outputFolder=tmp_path / "run")
    field, points = corelib.read_field(tmp_path / "run"), interior_points(awkward.grid)
    assert result.record["tre_mm"]["mean"] < 0.5
    assert_allclose(volume_from_node(result.jacobian).array, field.jacobian().array)
    markups_node(field.to_moving(points), "probes").SetAndObserveTransformNodeID(result.transform.GetID())
    report = type(logic)().writeReport(result).read_text(encoding="utf-8")
    assert report == (tmp_path / "run/report.html").read_text(encoding="utf-8")

    for reopened in (False, True):
        if reopened:
            save_and_reopen(tmp_path / "scene.mrb")
        last = logic.lastResult()
        assert_slicer_warps_alike(slicer.mrmlScene.GetFirstNodeByName("Moving <b>ü"), last)
        assert np.linalg.norm(world_points(slicer.util.getNode("probes")) - points, axis=1).max() < 0.05
        assert (last.summary, last.landmarkErrors.GetNumberOfRows()) == (result.summary, 20)
        assert logic.writeReport(last).read_text(encoding="utf-8") == report


@pytest.mark.parametrize("warping", [False, True])
def test_the_transform_takes_the_place_of_the_moving_volumes_own(logic, nodes, warping):
    under_linear(nodes["fixed"], rotation(3, 4, 0))
    if warping:
        under_swirl(nodes["moving"], volume_from_node(nodes["moving"]).grid)
    else:
        under_linear(nodes["moving"], rotation(-5, 0, 6))
    for role in ("fixed", "moving"):
        nodes[f"{role}Landmarks"].SetAndObserveTransformNodeID(nodes[role].GetTransformNodeID())
    result = logic.register(**nodes, **UNCHECKED)
    nodes["movingLandmarks"].SetAndObserveTransformNodeID(result.transform.GetID())
    assert mean_distance(world_points(nodes["movingLandmarks"]), world_points(nodes["fixedLandmarks"])) < 0.5
    if not warping:
        assert_slicer_warps_alike(nodes["moving"], result)


def test_a_cancelled_search_resumes_and_gives_what_corelib_gives(app, logic, nodes):
    options = {"evaluations": 14, "seed": np.int64(2), "vary": {"smoothness": Range(0.3, 3)}, "objective": "keypoints"}
    before, job = scene_content(), logic.startTune(**nodes, **options, **UNCHECKED)
    with pytest.raises(corelib.ChronoRegError, match="already tuning"):
        logic.startTune(**nodes)
    app.run_until(lambda: job.poll() or any("best so far" in line for line in job.log))
    job.cancel()
    assert scene_content() == before
    with pytest.raises(corelib.ChronoRegError, match="cancelled"):
        job.wait()

    job = type(logic)().startTune(**nodes, **options, **UNCHECKED)
    result = job.wait()
    assert any(line.startswith("Resuming after") for line in job.log)
    expected = corelib.tune(volume_from_node(nodes["fixed"]), volume_from_node(nodes["moving"]), **options)
    for table in (result.trials, result.convergence.GetPlotSeriesNode().GetTableNode()):
        errors = slicer.util.arrayFromTableColumn(table, "error_mm")
        assert_allclose(errors, [trial.error_mm for trial in expected.trials], atol=1e-3)
    assert [file.name for file in Path(app.temporaryPath).glob("ChronoReg*/**/*")] == []


def test_one_lung_of_the_sample_is_tuned(app, logic, monkeypatch):
    monkeypatch.setattr(sys.modules["OptFlowTunerLib.Samples"].addBreathingChest, "__defaults__", ((4, 4, 5),))
    app.samples["BreathingChest"]()
    names = {"fixed": "Exhale", "moving": "Inhale", "fixedMask": "Exhale lungs"}
    nodes = {role: slicer.util.getNode(name) for role, name in names.items()}
    result = logic.tune(**nodes, lung="right", evaluations=2, preset="fast", **UNCHECKED)
    assert volume_from_node(result.warped).grid.centre_mm[0] < volume_from_node(nodes["fixed"]).grid.centre_mm[0] - 40
    assert "Right lung: Trial" in result.summary


def test_a_finished_output_folder_is_not_replaced(logic, nodes, tmp_path):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(corelib.ChronoRegError, match=r"finished result\. Choose another folder\.$"):
        logic.register(**nodes, outputFolder=tmp_path)
    assert (tmp_path / "result.json").read_text() == "mine"


def test_reload_and_test(app):
    panel, before = app.open("OptFlowTuner"), sys.modules["OptFlowTuner"].OptFlowTunerLogic
    panel.onReload()
    assert sys.modules["OptFlowTuner"].OptFlowTunerLogic is not before
    sys.modules["OptFlowTuner"].OptFlowTunerTest().runTest()


def test_a_scene_of_format_1_opens_whole(app, logic):
    panel = app.open("OptFlowTuner")
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).parents[1] / "stored/scene-1.mrb"), True)
    result = logic.lastResult()
    assert (panel.ui.fixed.currentNode().GetName(), panel.ui.preset.currentText, panel.ui.evaluations.value) == (
        "fixed",
        "fast",
        3,
    )
    assert (result.trials.GetNumberOfRows(), result.convergence.GetNumberOfPlotSeriesNodes()) == (3, 2)
    assert panel.ui.summaryLabel.text == result.summary
    assert "Tuning report" in logic.writeReport(result).read_text(encoding="utf-8")
    panel.ui.movingLandmarks.currentNode().SetAndObserveTransformNodeID(result.transform.GetID())
    ends = (world_points(selector.currentNode()) for selector in (panel.ui.fixedLandmarks, panel.ui.movingLandmarks))
    assert mean_distance(*ends) == pytest.approx(result.record["tre_mm"]["mean"], abs=0.05)

    logic.getParameterNode().SetParameter("formatVersion", json.dumps(2))
    assert "newer ChronoReg" in panel.ui.registerButton.toolTip


@pytest.mark.parametrize("then", ["wait", "cancel", "delete"])
def test_the_transform_comes_ahead_of_the_report(app, logic, nodes, monkeypatch, then):
    def transforms():
        return slicer.util.getNodesByClass("vtkMRMLGridTransformNode")

    def one_at_a_time(folder, offset):
        """However quick the worker is, the host then sees the field and the result apart."""
        line = (folder / "events.jsonl").read_bytes()[offset:].partition(b"\n")
        return ([tuple(json.loads(line[0]))], offset + len(line[0]) + 1) if line[1] else ([], offset)

    monkeypatch.setattr("corelib.slicer_host.process.read_events", one_at_a_time)
    before, job = scene_content(), logic.startRegister(**nodes, **UNCHECKED)
    app.run_until(lambda: job.poll() or transforms())
    (early,) = transforms()
    assert (job.running, slicer.util.getNodesByClass("vtkMRMLTextNode")) == (True, [])
    nodes["movingLandmarks"].SetAndObserveTransformNodeID(early.GetID())
    assert mean_distance(world_points(nodes["movingLandmarks"]), world_points(nodes["fixedLandmarks"])) < 0.5
    if then == "cancel":
        job.cancel()
        assert scene_content() == before
        return
    if then == "delete":
        slicer.mrmlScene.RemoveNode(early)
    result = job.wait()
    assert (transforms(), result.transform is early) == ([result.transform], then == "wait")
