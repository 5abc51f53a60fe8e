"""The radius, the places and the verdict in a real scene."""

import json

import numpy as np
import pytest
import slicer
from PySide6 import QtCore, QtTest

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.slicer_host.volumes import volume_from_node
from Testing.scenes import pattern, swirl, textured
from Testing.slicer_host.conftest import ROOT, markups_node, save_and_reopen, volume_node, world_points
from Testing.slicer_host.test_panel import finish

GRID = corelib.Grid(shape=(32, 36, 40), spacing_mm=(2, 2, 2), origin_mm=(10, -70, 200))


def damaged():
    """Its middle has nothing in common with the other image."""
    points = voxel_centres_mm(GRID)
    is_other = np.linalg.norm(points - GRID.centre_mm, axis=-1) < 32
    return corelib.Volume(np.where(is_other, pattern(points, seed=5), pattern(points)), GRID)


def test_the_panel_shows_the_map_and_jumps_to_the_places_also_in_a_reopened_scene(app, tmp_path):
    panel = app.open("OptFlowTuner")
    ui, guides = panel.ui, markups_node(np.zeros((1, 3)), "Guides")
    slicer.modules.markups.logic().SetActiveList(guides)
    ui.fixed.setCurrentNode(volume_node(textured(GRID, swirl), "Fixed"))
    ui.moving.setCurrentNode(volume_node(damaged(), "Moving"))
    ui.outputFolder.currentPath, ui.data_term.currentText = str(tmp_path / "out"), "same-contrast"
    ui.max_distance_mm.value = 1
    ui.registerButton.click()
    finish(app, ui)
    assert (app.errors, slicer.modules.markups.logic().GetActiveListID()) == ([], guides.GetID())
    record = json.loads((tmp_path / "out/result.json").read_bytes())
    grade, places = record["verdict"]["grade"], [place["fixed_mm"] for place in record["uncertainty"]["places"]]
    assert grade != "good"
    save_and_reopen(tmp_path / "scene.mrb")

    result, stored = panel.logic.lastResult(), corelib.read_volume(tmp_path / "out/uncertainty.nrrd")
    assert ui.summaryLabel.text.startswith(f"Verdict: {grade}.")
    for node in (result.transform, result.warped, result.jacobian, result.uncertainty, result.places):
        assert node.GetAttribute("ChronoReg.Verdict") == grade
        assert node.GetAttribute("ChronoReg.VerdictReasons") == " ".join(record["verdict"]["reasons"])
    assert result.fixed.GetAttribute("ChronoReg.Verdict") is None
    radius, display = volume_from_node(result.uncertainty), result.uncertainty.GetDisplayNode()
    assert (radius.grid, display.GetWindowLevelMin(), display.GetWindowLevelMax()) == (GRID, 0, 10)
    np.testing.assert_array_equal(radius.array, stored.array)
    np.testing.assert_allclose(world_points(result.places), places, atol=1e-3)

    slices = slicer.util.getNode("vtkMRMLSliceNodeRed")
    layers = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    for button, node in ((ui.uncertaintyButton, result.uncertainty), (ui.warpedButton, result.warped)):
        button.click()
        assert (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID()) == (result.fixed.GetID(), node.GetID())
    rows = ui.placesList.target
    assert rows.count() == len(places)
    for row in (len(places) - 1, 0, 0):
        slices.JumpSliceByCentering(0, 0, 0)
        middle = rows.visualItemRect(rows.item(row)).center()
        QtTest.QTest.mouseClick(rows.viewport(), QtCore.Qt.MouseButton.LeftButton, pos=middle)
        centre = slicer.util.arrayFromVTKMatrix(slices.GetSliceToRAS())[:3, 3]
        assert centre * (-1, -1, 1) == pytest.approx(places[row], abs=1e-3)
    with pytest.raises(corelib.ChronoRegError, match="no place 5"):
        panel.logic.jumpToPlace(result, 5)

    ui.uncertainty.checked, ui.outputFolder.currentPath = False, ""
    ui.registerButton.click()
    finish(app, ui)
    result = panel.logic.lastResult()
    assert (result.uncertainty, result.places, rows.count()) == (None, None, 0)
    assert (ui.uncertaintyButton.enabled, ui.uncertaintyButton.toolTip) == (
        False,
        result.record["uncertainty"]["basis"],
    )


def test_each_phases_transform_has_its_own_verdict(logic):
    sequence, browser = map(slicer.mrmlScene.AddNewNodeByClass, ("vtkMRMLSequenceNode", "vtkMRMLSequenceBrowserNode"))
    for index, volume in enumerate((textured(GRID, swirl), textured(GRID), damaged())):
        sequence.SetDataNodeAtValue(volume_node(volume), str(index))
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    options = {"preset": "fast", "params": {"data_term": "same-contrast"}, "max_distance_mm": 1}
    result = logic.registerSequence(sequence, reference=0, **options)
    grades = [phase.get("verdict") for phase in result.record["phases"]]
    assert grades[1] != grades[2]
    for number in (2, 1):
        browser.SetSelectedItemNumber(number)
        assert result.transform.GetAttribute("ChronoReg.Verdict") == grades[number]
    assert result.transforms.GetAttribute("ChronoReg.Verdict") == grades[2]


@pytest.mark.parametrize(("module", "scene"), [("OptFlowTuner", "scene-1"), ("CurriculumReg", "scene-curriculum-1")])
def test_an_old_scene_has_neither(app, module, scene):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / f"Testing/stored/{scene}.mrb"), True)
    panel = app.open(module)
    result, ui = panel.logic.lastResult(), panel.ui
    assert (result.verdict, result.uncertainty, ui.uncertaintyButton.enabled) == (None, None, False)
    assert (ui.warpedButton.enabled, "Verdict" in ui.summaryLabel.text) == (True, False)
    ui.warpedButton.click()
    with pytest.raises(corelib.ChronoRegError, match="no uncertainty map"):
        panel.logic.showUncertainty(result)
