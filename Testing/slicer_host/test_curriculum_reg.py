"""CurriculumReg on a real scene, through its .ui file and its logic."""

import importlib
import shutil
import sys
import types

import numpy as np
import psutil
import pytest
import slicer

import corelib
from corelib.samples import organ_cohort
from Testing.scenes import interior_points, moved, rotation
from Testing.slicer_host.conftest import ROOT, markups_node, save_and_reopen, scene_content, volume_node, world_points
from Testing.slicer_host.test_panel import assert_gone_in_two_seconds, finish


@pytest.fixture
def panel(app):
    opened = app.open("CurriculumReg")
    yield opened
    opened.cleanup()


def curve(chart, series=0):
    node = chart.GetNthPlotSeriesNode(series)
    return slicer.util.arrayFromTableColumn(node.GetTableNode(), node.GetYColumnName())


def test_train_cancel_resume_register_save_and_reopen(app, panel, trained_organs, tmp_path):
    ui, folder = panel.ui, tmp_path / "my model ü"
    assert ui.trainButton.toolTip == "Choose the model's folder."
    ui.modelFolder.currentPath = str(folder)
    assert (ui.trainButton.toolTip, ui.registerButton.toolTip) == (
        "Choose the cohort's table.",
        "This folder holds no model yet.",
    )
    # Three of the six training scans.
    lines = (trained_organs.parent / "cohort.csv").read_text().splitlines(True)
    cohort = shutil.copytree(trained_organs.parent, tmp_path / "study", ignore=shutil.ignore_patterns("model"))
    (cohort / "cohort.csv").write_text("".join(lines[:4] + lines[7:]))
    ui.cohort.currentPath, ui.epochs.value, ui.spacing_mm.value = str(cohort / "cohort.csv"), 10, 3.5
    ui.voxel.checked, ui.blur.checked, ui.tolerance.checked = False, True, False
    before = scene_content()
    ui.trainButton.click()
    app.run_until(lambda: (chart := panel.logic._liveChart()) and len(curve(chart)) > 1)
    workers = [child for child in psutil.Process().children() if "corelib.execution.worker" in child.cmdline()]
    assert_gone_in_two_seconds(workers, ui.cancelButton.click)
    assert (scene_content(), ui.trainButton.text, list(folder.glob(".*"))) == (before, "Resume", [])

    ui.trainButton.click()
    finish(app, ui)
    training = panel.logic.lastTraining()
    assert "Resuming after epoch" in ui.logView.plainText
    assert (training.record["settings"]["curriculum"], training.record["spacing_mm"]) == ("blur", [3.5] * 3)
    assert (len(curve(training.validation)), curve(training.validation).max()) == (
        11,
        training.record["validation"]["dice"],
    )
    assert (ui.trainButton.enabled, training.test.GetCellText(0, 0)) == (False, "009")
    ui.overwrite.checked = True
    assert ui.trainButton.enabled

    fixed, moving = (row.image for row in organ_cohort(2, seed=4))
    moving, points = moved(moving, rotation(5, -8, 10), (70, 0, 0)), interior_points(fixed.grid, 20)
    ui.fixed.setCurrentNode(volume_node(fixed, "Fixed"))
    ui.moving.setCurrentNode(volume_node(moving, "Moving"))
    ui.refine.checked, ui.outputFolder.currentPath = True, str(tmp_path / "run")
    ui.registerButton.click()
    finish(app, ui)
    theirs = corelib.register(fixed, moving, model=folder, refine=True).field.to_moving(points)
    assert np.linalg.norm(corelib.read_field(tmp_path / "run").to_moving(points) - theirs, axis=1).mean() < 0.1
    probes = markups_node(corelib.read_field(tmp_path / "run").to_moving(points), "probes")
    probes.SetAndObserveTransformNodeID(panel.logic.lastResult().transform.GetID())

    texts = ui.trainingLabel.text, ui.summaryLabel.text
    assert ("Test Dice" in texts[0], "Registered in" in texts[1], app.errors) == (True, True, [])
    save_and_reopen(tmp_path / "scene.mrb")
    assert (ui.trainingLabel.text, ui.summaryLabel.text) == texts
    assert (ui.epochs.value, ui.blur.checked, ui.refine.checked, ui.registerButton.enabled) == (10, True, True, True)
    assert np.linalg.norm(world_points(slicer.util.getNode("probes")) - points, axis=1).max() < 0.05
    assert len(curve(panel.logic.lastTraining().loss, 1)) == 11
    ui.trainingReportButton.click()
    with open(app.urls[0].toLocalFile(), encoding="utf-8") as report:  # noqa: PTH123
        assert report.read() == (folder / "report.html").read_text(encoding="utf-8")


def test_an_untouched_panel_has_the_default_settings(panel, monkeypatch):
    from corelib.settings.networks import NetworkTraining

    asked = {}
    monkeypatch.setattr(panel.logic, "startTrain", lambda **options: asked.update(options))
    panel._train()
    assert NetworkTraining(**{name: asked[name] for name in vars(NetworkTraining())}) == NetworkTraining()
    panel.ui.dice_weight.value, panel.ui.labeller_steps.value = 1, 500
    panel._train()
    assert (asked["dice_weight"], asked["labeller_steps"]) == (1, 500)


def test_a_bad_table_gives_one_message_and_leaves_the_scene(panel, tmp_path):
    (tmp_path / "cohort.csv").write_text("Scan\na.nrrd\nb.nrrd")
    before = scene_content()
    with pytest.raises(corelib.ChronoRegError, match=r"(?s)Line 2.*Line 3"):
        panel.logic.train(tmp_path / "cohort.csv", tmp_path / "model", image_column="scan")
    assert scene_content() == before


def test_torch_comes_from_slicers_pytorch_extension(app, monkeypatch):
    installing, calls = importlib.import_module("corelib.slicer_host.installing"), []
    versions = {
        name: version
        for name, version in installing.installed_versions().items()
        if name not in ("torch", "safetensors")
    }
    monkeypatch.setattr(installing, "installed_versions", lambda: versions)
    installing.ensure_packages(gpu=False)
    assert app.installs == []
    with pytest.raises(corelib.ChronoRegError, match="Add the PyTorch extension"):
        installing.ensure_packages(gpu=False, learning=True)
    assert app.installs[0][0][4:] == ["safetensors>=0.4.3"]
    logic = types.SimpleNamespace(installTorch=lambda **options: calls.append(options))
    monkeypatch.setitem(sys.modules, "PyTorchUtils", types.SimpleNamespace(PyTorchUtilsLogic=lambda: logic))
    with pytest.raises(corelib.ChronoRegError, match="Allow the installation"):
        installing.ensure_packages(gpu=False, learning=True)
    assert calls == [{"askConfirmation": True, "torchVersionRequirement": ">=2.5"}]


def test_a_scene_of_format_1_opens_whole(panel):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/stored/scene-curriculum-1.mrb"), True)
    ui, training = panel.ui, panel.logic.lastTraining()
    assert (ui.cohort.currentPath, ui.epochs.value) == ("organs/cohort.csv", 20)
    assert (ui.moving.currentNode().GetName(), training.modelFolder) == ("Organ 010", "organs/model")
    assert ("Test Dice" in ui.trainingLabel.text, len(curve(training.validation))) == (True, 11)
    assert "Training report" in training.report.GetText()
    assert panel.logic.lastResult().transform.IsA("vtkMRMLGridTransformNode")
