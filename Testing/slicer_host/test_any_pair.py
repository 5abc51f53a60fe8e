"""Rigid results, starts and guides on a real scene."""

import numpy as np
import pytest
import slicer
from numpy.testing import assert_allclose

from corelib import ChronoRegError
from corelib.geometry.arrays import affine, apply_affine
from Testing.alignment.contrasts import folded, seen_through
from Testing.cli.test_any_pair import GRID, POINTS, TRUTH
from Testing.scenes import CENTRE_MM, mean_distance, moved, rotation, textured
from Testing.slicer_host.conftest import markups_node, save_and_reopen, volume_node, world_points
from Testing.slicer_host.test_panel import finish

RAS = np.diag([-1.0, -1, 1, 1])


def linear_node(to_parent_lps):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(node, RAS @ to_parent_lps @ RAS)
    return node


def seen_under(transform, points):
    (node := markups_node(points)).SetAndObserveTransformNodeID(transform.GetID())
    return world_points(node)


def test_a_rigid_result_is_a_linear_node_that_takes_the_place_of_the_volumes_own(app, tmp_path):
    ui = (panel := app.open("OptFlowTuner")).ui
    ui.fixed.setCurrentNode(volume_node(seen_through(TRUTH, GRID)))
    ui.moving.setCurrentNode(moving := volume_node(folded(textured(GRID))))
    moving.SetAndObserveTransformNodeID(linear_node(affine(rotation(1, 0, 0), (5, 2, 0))).GetID())
    box = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    box.SetCenter(*(CENTRE_MM * (-1, -1, 1)))
    box.SetSize(60, 50, 70)
    ui.box.setCurrentNode(box)
    ui.isocentre.setCurrentNode(markups_node(POINTS[:1]))
    ui.transform.currentText = "rigid"
    assert (ui.tuneButton.enabled, ui.box.enabled) == (False, True)
    ui.registerButton.click()
    finish(app, ui)
    assert (app.errors, "rotations" in ui.summaryLabel.text) == ([], True)
    save_and_reopen(tmp_path / "scene.mrb")
    result = panel.logic.lastResult()
    assert result.transform.IsLinear()
    assert mean_distance(seen_under(result.transform, apply_affine(TRUTH, POINTS)), POINTS) < 0.2
    assert_allclose(result.record["settings"]["box"], [*CENTRE_MM - (30, 25, 35), *CENTRE_MM + (30, 25, 35)], atol=1e-3)
    assert_allclose(result.record["rigid"]["isocentre_mm"], POINTS[0])


def test_a_transform_node_is_a_start(logic):
    away = affine(rotation(0, 100, 30), (300, 0, 50))
    fixed, moving = volume_node(textured(GRID)), volume_node(moved(textured(GRID), away[:3, :3], away[:3, 3]))
    result = logic.register(fixed, moving, init=linear_node(np.linalg.inv(away)), consistency=False, uncertainty=False)
    assert result.record["init"] == "given"
    assert_allclose(result.record["initial_matrix"], away, atol=1e-6)
    with pytest.raises(ChronoRegError, match="transform node"):
        logic.register(fixed, moving, init=fixed)


@pytest.mark.parametrize("is_applied", [False, True])
def test_refine_mends_the_latest_result_round_a_pair_of_points(app, is_applied):
    ui = (panel := app.open("OptFlowTuner")).ui
    ui.fixed.setCurrentNode(volume_node(seen_through(TRUTH, GRID)))
    ui.moving.setCurrentNode(moving := volume_node(textured(GRID)))
    ui.consistency.checked, ui.uncertainty.checked, ui.guide_reach_mm.value = False, False, 25
    assert ui.refineButton.toolTip == "Register first."
    ui.registerButton.click()
    finish(app, ui)
    first, partner = panel.logic.lastResult().transform, apply_affine(TRUTH, POINTS[:1]) + (4, 0, 0)
    assert not ui.refineButton.enabled
    ui.fixedGuides.setCurrentNode(markups_node(POINTS[:1]))
    ui.movingGuides.setCurrentNode(markups_node(seen_under(first, partner) if is_applied else partner))
    if is_applied:
        moving.SetAndObserveTransformNodeID(first.GetID())
    ui.refineButton.click()
    finish(app, ui)
    assert app.errors == []
    second = panel.logic.lastResult().transform
    assert mean_distance(seen_under(second, partner), POINTS[:1]) < 0.4
    far = apply_affine(TRUTH, POINTS[np.linalg.norm(POINTS - POINTS[0], axis=1) > 35])
    assert mean_distance(seen_under(second, far), seen_under(first, far)) < 0.1


def test_the_panel_hands_a_sliding_region_to_the_job(app, phantom):
    ui = (panel := app.open("OptFlowTuner")).ui
    ui.fixed.setCurrentNode(volume_node(phantom.exhale))
    ui.moving.setCurrentNode(volume_node(phantom.inhale))
    ui.slidingRegion.setCurrentNode(volume_node(phantom.exhale_lungs, "Lungs", "vtkMRMLLabelMapVolumeNode"))
    ui.consistency.checked = ui.uncertainty.checked = False
    ui.registerButton.click()
    finish(app, ui)
    assert "Lungs" in panel.logic.lastResult().record["inputs"]["fixed"]["sliding_region"]
