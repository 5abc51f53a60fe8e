"""4D studies and structures on a real scene."""

import numpy as np
import pytest
import slicer
from numpy.testing import assert_allclose

import corelib
from corelib.slicer_host.volumes import structures_from_node
from Testing.radiotherapy.tools import ball, chronoreg, dice
from Testing.scenes import mean_distance, moved
from Testing.slicer_host.conftest import (
    TURN,
    UNCHECKED,
    markups_node,
    save_and_reopen,
    scene_content,
    volume_node,
    world_points,
)
from Testing.slicer_host.test_panel import finish

TUMOUR_MM = np.array([-65.0, 5, -20])
SEGMENTS = {"=GTV ü": ((1, 0, 0.5), 18), "PTV: 60 Gy": ((0, 0.25, 1), 30)}


def segmentation_node(grid, centre_mm):
    """Two segments that overlap."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Parts")
    node.CreateDefaultDisplayNodes()
    for name, (colour, radius) in SEGMENTS.items():
        reference = volume_node(
            corelib.Volume(ball(grid, centre_mm, radius).astype(np.uint8), grid), "mask", "vtkMRMLLabelMapVolumeNode"
        )
        image = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(reference)
        node.AddSegmentFromBinaryLabelmapRepresentation(image, name, colour)
        slicer.mrmlScene.RemoveNode(reference)
    return node


def stored(node, path, *, read=False):
    storage = node.CreateDefaultStorageNode()
    storage.SetFileName(str(path))
    assert storage.ReadData(node) if read else storage.WriteData(node)
    return path


@pytest.fixture
def sequence(phantom):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "4DCT")
    for index, volume in (("0", phantom.inhale), ("50", phantom.exhale)):
        node.SetDataNodeAtValue(frame := volume_node(moved(volume, TURN)), index)
        slicer.mrmlScene.RemoveNode(frame)
    slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode").SetAndObserveMasterSequenceNodeID(node.GetID())
    return node


def test_a_sequence_becomes_transforms_that_follow_its_browser_and_are_saved(app, sequence, phantom, tmp_path):
    panel = app.open("OptFlowTuner")
    ui = panel.ui
    assert ui.sequenceButton.toolTip == "Choose a sequence of volumes."
    ui.sequence.setCurrentNode(sequence)
    ui.structures.setCurrentNode(segmentation_node(moved(phantom.exhale, TURN).grid, TURN @ TUMOUR_MM))
    before = scene_content()
    ui.sequenceButton.click()
    finish(app, ui)
    assert ("Give the one it was drawn on" in app.errors.pop(), scene_content()) == (True, before)
    ui.reference.text = "50"
    ui.sequenceButton.click()
    finish(app, ui)
    assert (app.errors, "Exhale: phase 50" in ui.sequenceLabel.text) == ([], True)
    for reopened in (False, True):
        if reopened:
            save_and_reopen(tmp_path / "scene.mrb")
        result, browser = panel.logic.lastSequenceResult(), slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")[0]
        points = markups_node(phantom.inhale_points.points_mm @ TURN.T)
        points.SetAndObserveTransformNodeID(result.transform.GetID())
        for number, expected in ((1, phantom.inhale_points), (0, phantom.exhale_points)):
            browser.SetSelectedItemNumber(number)
            assert mean_distance(world_points(points) @ TURN, expected.points_mm) < 1.2
            grid = result.transform.GetTransformFromParentAs("vtkOrientedGridTransform")
            assert grid.GetInterpolationModeAsString() == "Linear"
        envelopes = structures_from_node(result.envelopes)
        assert [own.name for own in envelopes] == [f"{name} envelope" for name in SEGMENTS]
        travel = np.linalg.norm(phantom.motion.to_moving([TUMOUR_MM]) - TUMOUR_MM)
        assert float(result.motion.GetCellText(0, 1)) == pytest.approx(travel, abs=1)
        assert (result.motion.GetCellText(0, 0), result.phases.GetCellText(0, 0)) == ("=GTV ü", "00")
        assert slicer.util.arrayFromVolume(result.ventilation).max() > 0.1
    panel.cleanup()


def test_a_saved_sequence_is_a_4d_file(sequence, phantom, tmp_path):
    from corelib.io.phases import find_phases

    phases = find_phases(stored(sequence, tmp_path / "4d.seq.nrrd"))
    volume = phases[1].load()[0]
    assert ([phase.name for phase in phases], volume.grid) == (["00", "50"], moved(phantom.exhale, TURN).grid)
    assert np.array_equal(volume.array, phantom.exhale.array)


def test_segments_score_a_pair_and_keep_their_names_and_colours_through_apply(logic, phantom, tmp_path):
    grid, there = phantom.exhale.grid, phantom.motion.to_moving([TUMOUR_MM])[0]
    parts = {"fixedStructures": segmentation_node(grid, TUMOUR_MM), "movingStructures": segmentation_node(grid, there)}
    pair = volume_node(phantom.exhale), volume_node(phantom.inhale)
    result = logic.register(*pair, **parts, min_dice=0.99, **UNCHECKED, outputFolder=tmp_path / "run")
    check = result.record["quality"]["checks"]["dice"]
    assert (check["structure"], check["before"] < 0.7 < 0.85 < check["after"], check["status"]) == (
        "=GTV ü",
        True,
        "failed",
    )

    source = stored(parts["movingStructures"], tmp_path / "in.seg.nrrd")
    chronoreg("apply", tmp_path / "run", source, "--out", tmp_path / "out.seg.nrrd")
    stored(
        mapped := slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode"), tmp_path / "out.seg.nrrd", read=True
    )
    for own, (name, (colour, radius)) in zip(structures_from_node(mapped), SEGMENTS.items(), strict=True):
        assert (own.name, dice(own.on(grid) > 0.5, ball(grid, TUMOUR_MM, radius)) > 0.88) == (name, True)
        assert_allclose(own.colour, colour)


def test_settings_that_the_layout_lacks_get_controls_that_are_used_and_saved(app, sequence, trained_organs, tmp_path):
    ui = (panel := app.open("OptFlowTuner")).ui
    assert (ui.ventilation_blur_mm.value, ui.refine.checked, "network" in ui.model.toolTip) == (12, False, True)
    ui.sequence.setCurrentNode(sequence)
    ui.model.currentPath, ui.ventilation_blur_mm.value, ui.consistency.checked = str(trained_organs), 8, False
    ui.uncertainty.checked = False
    save_and_reopen(tmp_path / "scene.mrb")
    ui.sequenceButton.click()
    finish(app, ui)
    settings = panel.logic.lastSequenceResult().record["settings"]
    assert (app.errors, settings["ventilation_blur_mm"], settings["params"]["method"]) == ([], 8, "network")


def test_a_networks_result_has_no_parameters_to_reuse(app, nodes, trained_organs):
    ui = app.open("OptFlowTuner").ui
    for role in ("fixed", "moving"):
        getattr(ui, role).setCurrentNode(nodes[role])
    ui.model.currentPath, ui.consistency.checked = str(trained_organs), False
    ui.uncertainty.checked = False
    ui.registerButton.click()
    finish(app, ui)
    assert (app.errors, ui.reportButton.enabled, ui.reuseButton.enabled, ui.tuneButton.enabled) == (
        [],
        True,
        False,
        False,
    )
