"""CurriculumReg's segmenting on a real scene, through its .ui file and its logic."""

import numpy as np
import pytest
import slicer

import corelib
from corelib.geometry.volume import volume_in_3d
from corelib.slicer_host.volumes import add_segment, structures_from_node, volume_from_node
from Testing.atlases.subjects import CORE, LOBE, ORGAN, subject, table_of, worst_dice
from Testing.slicer_host.conftest import ROOT, save_and_reopen, scene_content, volume_node
from Testing.slicer_host.test_panel import finish

(IMAGE, TRUTH), *ATLASES = (tuple(map(volume_in_3d, subject(seed))) for seed in range(4))


@pytest.fixture
def panel(app, without_torch):
    opened = app.open("CurriculumReg")
    yield opened
    opened.cleanup()


def test_atlases_of_a_table_and_of_the_scene_segment_and_the_result_is_saved_and_reopened(app, panel, tmp_path):
    ui, logic = panel.ui, panel.logic
    slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSliceCompositeNode").SetLayoutName("Red")
    assert ui.segmentButton.toolTip == "Choose the volume to segment."
    ui.image.setCurrentNode(volume_node(IMAGE, "Patient"))
    atlases = dict(zip(("001", "002", "003"), ATLASES, strict=True)) | {"lost": ("lost.nrrd", ATLASES[0][1])}
    ui.atlases.currentPath, ui.labelNames.currentPath = str(table_of(tmp_path, atlases)), str(tmp_path / "names.csv")
    (tmp_path / "names.csv").write_text(f"label,name\n{CORE},Cœur", encoding="utf-8")
    ui.refine.checked = ui.useModel.checked = True
    assert (ui.segmentButton.enabled, ui.segmentButton.toolTip) == (False, "Choose the model's folder.")
    ui.useModel.checked = False
    ui.segmentButton.click()
    finish(app, ui)
    summary = ui.segmentLabel.text
    assert ("Verdict: good" in summary, "Left out: lost." in summary, app.errors, app.installs) == (True, True, [], [])

    save_and_reopen(tmp_path / "scene.mrb")
    result = logic.lastSegmentation()
    assert (ui.segmentLabel.text, ui.image.currentNode(), ui.segmentButton.enabled) == (summary, result.image, True)
    found = {own.name: own.on(IMAGE.grid) > 0.5 for own in structures_from_node(result.segmentation)}
    assert worst_dice(ORGAN * found["3"] + CORE * found["Cœur"] + LOBE * found["300"], TRUTH.array) > 0.93
    area = found["Cœur"].sum() * IMAGE.grid.spacing_mm[:2].prod() / 100
    assert slicer.util.arrayFromTableColumn(result.volumes, "area_cm2")[1] == pytest.approx(area, rel=1e-4)
    assert [result.atlases.GetCellText(row, 1) for row in range(4)] == ["used"] * 3 + ["left out"]
    assert 0 < np.mean(volume_from_node(result.disagreement).array) < 0.05
    assert "Where the atlases disagree" in logic.writeReport(result).read_text(encoding="utf-8")
    ui.disagreementButton.click()
    layers = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")[0]
    assert layers.GetForegroundVolumeID() == result.disagreement.GetID()
    slicer.mrmlScene.RemoveNode(result.disagreement)
    ui.segmentsButton.click()
    assert (layers.GetForegroundVolumeID(), ui.disagreementButton.enabled) == (None, False)

    for number, (image, labels) in enumerate(ATLASES[:2]):
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        for name, label in [("Core", CORE), ("Lobe", LOBE)][:: 1 - 2 * number]:
            add_segment(node, labels.array == label, labels.grid, name, (1, 0, 0))
        ui.atlasVolume.setCurrentNode(volume_node(image, f"Atlas {number}"))
        ui.atlasStructures.setCurrentNode(node)
        ui.atlasNodesAddButton.click()
    assert ui.segmentButton.toolTip.endswith("but not both.")
    ui.atlases.currentPath, ui.split.text = "", "train"
    ui.segmentButton.click()
    finish(app, ui)
    result = logic.lastSegmentation()
    core, lobe = structures_from_node(result.segmentation)
    assert (core.name, lobe.name, lobe.colour, result.atlases.GetCellText(1, 0)) == (
        "Core",
        "Lobe",
        (1, 0, 0),
        "Atlas 1",
    )
    assert worst_dice(lobe.on(IMAGE.grid) > 0.5, TRUTH.array == LOBE) > 0.9

    before = scene_content()
    for atlases, message in (([], "list of"), (tmp_path / "absent.csv", "no such file")):
        with pytest.raises(corelib.ChronoRegError, match=message):
            logic.segment(result.image, atlases)
    logic.startSegment(result.image, tmp_path / "atlases.csv").cancel()
    assert scene_content() == before


def test_a_scene_of_format_1_opens_whole(panel):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/stored/scene-segmentation-1.mrb"), True)
    ui, result = panel.ui, panel.logic.lastSegmentation()
    assert (ui.image.currentNode(), ui.atlases.currentPath) == (result.image, "atlases.csv")
    assert [own.name for own in structures_from_node(result.segmentation)] == ["Organ", "Core", "Lobe"]
    assert (result.volumes.GetNumberOfRows(), result.atlases.GetNumberOfRows()) == (3, 4)
    assert volume_from_node(result.disagreement).grid == volume_from_node(result.image).grid
    assert "Atlases used: 3 of 4" in ui.segmentLabel.text
