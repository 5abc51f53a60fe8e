"""LongitudinalCompare's tracking on a real scene, through its .ui file and its logic."""

import sys

import numpy as np
import pytest
import slicer

import corelib
from corelib.geometry.volume import volume_in_3d
from corelib.samples.follow_up import follow_up
from corelib.slicer_host.volumes import structures_from_node, volume_from_node
from Testing.slicer_host.conftest import ROOT, save_and_reopen, scene_content, volume_node, world_points
from Testing.slicer_host.test_panel import finish
from Testing.visits.conftest import NEW_MM, disc, slice_of

SPACING_MM = 6, 6, 6


@pytest.fixture
def panel(app, without_torch):
    opened = app.open("LongitudinalCompare")
    yield opened
    opened.cleanup()


def layers():
    return slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")[0]


def foreground():
    return layers().GetForegroundVolumeID()


def slice_centre():
    return slicer.util.arrayFromVTKMatrix(slicer.util.getNodesByClass("vtkMRMLSliceNode")[0].GetSliceToRAS())[:3, 3]


def test_the_sample_is_tracked_reviewed_saved_and_reopened(app, panel, tmp_path):
    ui, truth = panel.ui, follow_up(spacing_mm=SPACING_MM)
    assert ("LungFollowUp" in app.samples, ui.trackButton.enabled) == (True, False)
    for kind in ("Slice", "SliceComposite"):
        slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}Node").SetLayoutName("Red")
    sample = sys.modules["LongitudinalCompareLib.Samples"].addLungFollowUp(SPACING_MM)
    first, middle, last = sample["images"]
    ui.trackFirst.setCurrentNode(first)
    ui.trackLater.setCurrentNode(middle)
    ui.visitsAddButton.click()
    ui.trackLater.setCurrentNode(first)
    assert ui.trackButton.toolTip == "Choose different volumes."
    ui.trackLater.setCurrentNode(last)
    ui.structures.setCurrentNode(sample["structures"])
    ui.times.text, ui.time_unit.currentText = "0, 182, 365", "days"
    ui.trackButton.click()
    finish(app, ui)
    summary = ui.trackLabel.text
    assert ("Shrinking nodule" in summary, "halves in" in summary, app.errors, app.installs) == (True, True, [], [])
    assert layers().GetBackgroundVolumeID() == first.GetID()

    save_and_reopen(tmp_path / "scene.mrb")
    result = panel.logic.lastTracking()
    assert (ui.trackLabel.text, ui.times.text, ui.shownVisit.currentText) == (summary, "0, 182, 365", "Visit 3")
    assert (ui.trackButton.enabled, result.volumes.GetNumberOfRows(), result.images[0].GetName()) == (True, 6, "Day 0")
    rows = [row for row in result.record["findings"] if row["visit"] == 3]
    shrunk = next(row for row in rows if row["kind"] == "shrunk")
    place, (then, _, now) = world_points(result.places[1])[shrunk["finding"] - 1], truth.centres_mm["Shrinking nodule"]
    assert place == pytest.approx(then, abs=4)
    carried = result.transforms[1].GetTransformFromParent().TransformPoint(place * (-1, -1, 1))
    assert np.multiply(carried, (-1, -1, 1)) == pytest.approx(now, abs=4)
    volumes = {own.name.lower(): own.millilitres for own in structures_from_node(result.findings[1])}
    assert volumes == {row["kind"]: pytest.approx(result.record["visits"][2][f"{row['kind']}_ml"]) for row in rows}
    assert result.findingsTable.GetNumberOfRows() == len(result.record["findings"])
    assert "Before and after" in panel.logic.writeReport(result).read_text(encoding="utf-8")

    ui.findingsList.currentRow = shrunk["finding"] - 1
    assert slice_centre() * (-1, -1, 1) == pytest.approx(place, abs=0.01)
    ui.afterButton.click()
    assert slice_centre() * (-1, -1, 1) == pytest.approx(now, abs=4)
    assert (layers().GetBackgroundVolumeID(), result.findings[1].GetDisplayVisibility()) == (
        result.images[2].GetID(),
        0,
    )
    ui.growthButton.click()
    assert slice_centre() * (-1, -1, 1) == pytest.approx(place, abs=0.01)
    ui.shownVisit.currentIndex = 0
    assert foreground() == result.growth[0].GetID()
    assert [node.GetDisplayVisibility() for node in result.findings] == [1, 0]
    slicer.mrmlScene.RemoveNode(result.growth[0])
    ui.beforeButton.click()
    assert (foreground(), ui.growthButton.enabled, ui.alignedButton.enabled, app.errors) == (None, False, True, [])


def test_a_sequence_gives_its_times_and_mistakes_leave_the_scene(panel):
    images, logic = [volume_in_3d(slice_of()), volume_in_3d(slice_of(new_mm=5, seed=1))], panel.logic
    sequence, nodes = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode"), list(map(volume_node, images))
    sequence.SetIndexUnit("week")
    for node, week in zip(nodes, ("1", "3"), strict=True):
        sequence.SetDataNodeAtValue(node, week)
    result = logic.track(sequence, structures=volume_node(volume_in_3d(disc()), kind="vtkMRMLLabelMapVolumeNode"))
    assert result.record["structures"][0]["area_cm2"] == pytest.approx(np.pi * 0.8**2, rel=0.02)
    assert (result.record["visits"][1]["days"], volume_from_node(result.difference[0]).grid) == (14, images[0].grid)
    assert np.linalg.norm(world_points(result.places[0]) - (*NEW_MM, 0), axis=1).min() < 5
    before = scene_content()
    for action, message in (
        (lambda: logic.track(nodes[:1]), "at least two"),
        (lambda: logic.track(nodes, times=[1, 2, 3]), "2 images, but 'Times' has 3"),
        (lambda: logic.jumpToFinding(result, 0), "count from 1"),
        (lambda: logic.showChange(result, 3), "from 2 to 2"),
    ):
        with pytest.raises(corelib.ChronoRegError, match=message):
            action()
    logic.startTrack(nodes).cancel()
    assert scene_content() == before


def test_a_scene_of_format_1_opens_whole(panel):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/stored/scene-tracking-1.mrb"), True)
    ui, result = panel.ui, panel.logic.lastTracking()
    assert (ui.trackLater.currentNode(), ui.times.text) == (result.images[1], "2023-01-31, 2024-01-31")
    assert all([*result.aligned, *result.difference, *result.growth, *result.transforms, result.report, result.volumes])
    assert len(world_points(result.places[0])) == result.findingsTable.GetNumberOfRows() > 0
    assert {own.name for own in structures_from_node(result.findings[0])} >= {"New", "Grown"}
    assert "doubles in" in ui.trackLabel.text
