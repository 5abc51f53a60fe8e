"""LongitudinalCompare on a real scene, through its .ui file and its logic."""

import numpy as np
import psutil
import pytest
import slicer

import corelib
from corelib.geometry.volume import volume_in_3d
from corelib.samples import tumour_visits
from corelib.slicer_host.volumes import volume_from_node
from Testing.slicer_host.conftest import ROOT, save_and_reopen, scene_content, volume_node
from Testing.slicer_host.test_curriculum_reg import curve
from Testing.slicer_host.test_panel import assert_gone_in_two_seconds, finish

IMAGES = [volume_in_3d(visit.image) for visit in tumour_visits(1, seed=2)][:3]


@pytest.fixture
def panel(app):
    opened = app.open("LongitudinalCompare")
    yield opened
    opened.cleanup()


def test_train_cancel_resume_compare_save_and_reopen(app, panel, trained_tumours, tmp_path):
    ui, folder = panel.ui, tmp_path / "my model ü"
    ui.modelFolder.currentPath, ui.cohort.currentPath = str(folder), str(trained_tumours.parent / "cohort.csv")
    ui.epochs.value, ui.side.value, ui.target.text, before = 30, 24, "radius_mm", scene_content()
    # Left to validation, each way of scaling would be trained.
    ui.intensities.currentText, ui.deformation.currentText = "image", "off"
    assert ui.compareButton.toolTip == "This folder holds no model yet."
    ui.trainButton.click()
    app.run_until(lambda: (chart := panel.logic._liveChart()) and len(curve(chart)) > 1)
    workers = [child for child in psutil.Process().children() if "corelib.execution.worker" in child.cmdline()]
    assert_gone_in_two_seconds(workers, ui.cancelButton.click)
    assert (scene_content(), ui.trainButton.text) == (before, "Resume")

    ui.trainButton.click()
    finish(app, ui)
    training = panel.logic.lastTraining()
    assert "Resuming after epoch" in ui.logView.plainText
    assert (len(curve(training.validation)), training.test.GetCellText(0, 0)) == (11, "004")
    assert ui.compareButton.toolTip == "Choose two volumes, or a sequence."

    ui.first.setCurrentNode(volume_node(IMAGES[0], "Before"))
    ui.second.setCurrentNode(volume_node(IMAGES[2], "=After ü"))
    ui.compareButton.click()
    finish(app, ui)
    expected = corelib.longitudinal.compare(corelib.longitudinal.load(folder), IMAGES[::2])
    texts = ui.trainingLabel.text, ui.summaryLabel.text
    assert ("In order" in texts[0], "=After ü" in texts[1], app.errors) == (True, True, [])
    save_and_reopen(tmp_path / "scene.mrb")
    result = panel.logic.lastResult()
    assert ((ui.trainingLabel.text, ui.summaryLabel.text), ui.target.text) == (texts, "radius_mm")
    assert (ui.compareButton.enabled, result.image.GetName(), result.scores.GetCellText(1, 1)) == (
        True,
        *["=After ü"] * 2,
    )
    assert curve(result.trajectory) == pytest.approx(expected.scores, rel=1e-3)
    for node, change in ((result.change, expected.maps[1]), (result.maps.GetNthDataNode(0), expected.maps[0])):
        found = volume_from_node(node)
        assert (found.grid, abs(found.array - change.array).max() < 0.01) == (change.grid, True)
    display = result.change.GetDisplayNode()
    assert (display.GetColorNode().GetName(), display.GetApplyThreshold()) == ("Iron", 1)
    layers = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    assert all(layer.GetForegroundVolumeID() == result.change.GetID() for layer in layers)


def test_the_map_follows_a_browsed_sequence(panel, trained_tumours):
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "Visits")
    for image, day in zip(IMAGES, ("0", "30", "100"), strict=True):
        sequence.SetDataNodeAtValue(volume_node(image), day)
    browser = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    result = panel.logic.compare(sequence, model=trained_tumours)
    expected = corelib.longitudinal.compare(corelib.longitudinal.load(trained_tumours), IMAGES)
    series = result.trajectory.GetNthPlotSeriesNode(0)
    assert slicer.util.arrayFromTableColumn(series.GetTableNode(), series.GetXColumnName()).tolist() == [0, 30, 100]
    assert result.record["scores"] == pytest.approx(expected.scores, rel=1e-3)
    for number in (0, 1, 2):
        assert (
            abs(slicer.util.arrayFromVolume(result.change) - expected.maps[browser.GetSelectedItemNumber()].array).max()
            < 0.01
        )
        browser.SetSelectedItemNumber((number + 1) % 3)
    assert result.image is browser.GetProxyNode(sequence)


def test_colour_slices_keep_their_place_and_mistakes_leave_the_scene(panel, trained_tumours, awkward):
    nodes = [volume_node(image, kind="vtkMRMLVectorVolumeNode") for image in IMAGES[:2]]
    for node, image in zip(nodes, IMAGES, strict=False):
        slicer.util.updateVolumeFromArray(node, np.stack([image.array, image.array, image.array // 2], -1))
        node.SetOrigin(5, 6, 7)
    assert panel.logic.compare(nodes, model=trained_tumours).change.GetOrigin() == (5, 6, 7)
    nodes.append(volume_node(awkward, "Chest"))
    before = scene_content()
    for images, message in ((nodes, r"Image 3 \(Chest\): It is 3D"), (nodes[:1], "at least two"), (nodes[0], "a list")):
        with pytest.raises(corelib.ChronoRegError, match=message):
            panel.logic.compare(images, model=trained_tumours)
    assert scene_content() == before


def test_an_untouched_panel_has_the_default_settings(panel, monkeypatch):
    from corelib.settings.comparison import ComparisonTraining
    from corelib.settings.inputs import VisitColumns

    asked = {}
    monkeypatch.setattr(panel.logic, "startTrain", lambda *paths, **options: asked.update(options))
    panel._train()
    assert asked == vars(ComparisonTraining()) | vars(VisitColumns()) | {"overwrite": False}


def test_the_controls_of_covariates_deformation_and_imagenet_reach_the_jobs(panel, monkeypatch, tmp_path):
    ui, asked = panel.ui, {}
    for name in ("startTrain", "startCompare"):
        monkeypatch.setattr(panel.logic, name, lambda *paths, **options: asked.update(options))
    ui.backbone.currentText, ui.deformation.currentText, ui.pretrained.checked = "resnet18", "on", True
    ui.covariates.text, ui.covariate_values.text = "age, sex", "age=70,72; sex=F"
    ui.pretrained_file.currentPath = str(tmp_path / "weights.safetensors")
    panel._train()
    panel._compare()
    assert (asked["deformation"], asked["pretrained"], asked["covariates"]) == ("on", True, ("age", "sex"))
    assert (asked["pretrained_file"], asked["covariate_values"]) == (ui.pretrained_file.currentPath, "age=70,72; sex=F")


def test_a_scene_of_format_1_opens_whole(panel):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/stored/scene-comparison-1.mrb"), True)
    result = panel.logic.lastResult()
    assert (panel.ui.cohort.currentPath, panel.ui.second.currentNode()) == ("tumours/cohort.csv", result.image)
    assert curve(result.trajectory) == pytest.approx(result.record["scores"], rel=1e-4)
    assert (result.maps.GetNumberOfDataNodes(), "In order" in panel.ui.trainingLabel.text) == (2, True)
