"""The two radiotherapy jobs, clicked through on nodes as Slicer's DICOM module and SlicerRT load them."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import slicer
from numpy.testing import assert_allclose

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.io.dicom.doses import dose_in
from corelib.jobs.map_nodes import accumulate_nodes
from corelib.outputs.sample_files import write_sample_course, write_sample_study
from corelib.samples.breathing_study import breathing_study
from corelib.samples.course import treatment_course
from corelib.settings.radiotherapy import AccumulationSettings
from corelib.slicer_host.restoring import restore_pair, restore_study
from corelib.slicer_host.volumes import structures_from_node, volume_from_node
from Testing.host.dicom import load_dose, load_series, load_structure_set
from Testing.radiotherapy.tools import chronoreg, dicom_errors, headers, record
from Testing.slicer_host.conftest import ROOT, save_and_reopen, scene_content
from Testing.slicer_host.test_panel import finish

SPACING_MM = 7.0, 7.0, 7.0


def with_two_structures(sample):
    """The lungs would take longer than all the rest."""
    return replace(sample, structures=[own for own in sample.structures if own.name in ("GTV", "Heart")])


def click(app, ui, name):
    app.processEvents()
    button = getattr(ui, f"{name}Button")
    assert (button.enabled, button.visible) == (True, True), button.toolTip
    button.click()
    finish(app, ui)


def reopen_without_temporary_files(app, tmp_path):
    save_and_reopen(tmp_path / "scene.mrb")
    for folder in Path(app.temporaryPath).glob("ChronoReg-*"):
        shutil.rmtree(folder)


def exported(app, ui, name, tmp_path):
    app.chooses_file = lambda _: str(tmp_path)
    click(app, ui, f"export{name}")
    assert app.errors == []
    return tmp_path / f"chronoreg-{name.lower()}-1"


def assert_refers_to(file, series):
    made, slices = pydicom.dcmread(file), headers(series)
    for tag in ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert made.get(tag) == slices[0].get(tag)
    named = {element.value for element in made.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    assert {one.SOPInstanceUID for one in slices} <= named
    assert dicom_errors(file) == []
    return made


def study_of(node):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    return hierarchy.GetItemUID(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)), "DICOM")


def curves(chart):
    """By the names in the legend."""
    series = map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes()))
    return {
        one.GetName(): [
            slicer.util.arrayFromTableColumn(one.GetTableNode(), name).copy()
            for name in (one.GetXColumnName(), one.GetYColumnName())
        ]
        for one in series
    }


def cells(table, column):
    return [table.target.item(row, column).text() for row in range(table.rowCount)]


def shown_chart():
    return slicer.util.getNode("vtkMRMLPlotViewNode*").GetPlotChartNode()


def test_a_course_grows_by_a_fraction_names_a_repeat_and_is_exported_from_a_reopened_scene(app, tmp_path):
    write_sample_course(
        course := with_two_structures(treatment_course(2, spacing_mm=SPACING_MM)), files := tmp_path / "files"
    )
    ui = (panel := app.open("OptFlowTuner")).ui
    ui.workflow.currentIndex, ui.consistency.checked, ui.preset.currentText = 2, False, "fast"
    assert (ui.obstacleLabel.text, ui.registerButton.visible) == ("Choose the planning CT.", False)
    ui.planning.setCurrentNode(load_series(files / "planning", "Planning"))
    ui.planningStructures.setCurrentNode(load_structure_set(files / "structures.dcm", "RTSTRUCT"))
    ui.plannedDose.setCurrentNode(plan := load_dose(files / "dose.dcm", "Plan"))
    days = [
        (load_series(files / f"fractions/{day}/ct", f"CT {day}"), load_dose(files / f"fractions/{day}/dose.dcm", day))
        for day in ("01", "02")
    ]

    def add(scan, dose):
        ui.dailyScan.setCurrentNode(scan)
        ui.dailyDose.setCurrentNode(dose)
        ui.fractionsAddButton.click()

    add(days[0][0], plan)
    before = scene_content()
    for planned, message in ((0, "Give 'Planned fractions'"), (course.planned_fractions, "'Plan': It reaches")):
        ui.planned_fractions.value = planned
        click(app, ui, "course")
        assert (message in app.errors.pop(), scene_content()) == (True, before)
    ui.fractionsRemoveButton.click()
    add(*days[0])
    click(app, ui, "course")
    first = panel.logic.lastCourse()
    written = {file: file.lstat().st_mtime_ns for file in Path(app.temporaryPath).glob("*/scene-inputs/**/*")}
    add(*days[1])
    add(*days[0])
    assert cells(ui.fractionsTable, 4) == ["summed", "new", "new"]
    click(app, ui, "course")
    assert (app.errors, re.findall(r"Fraction (\d+): registering", ui.logView.plainText)) == ([], ["02"])
    assert {} != written == {file: file.lstat().st_mtime_ns for file in written}
    result = panel.logic.lastCourse()
    assert (result.dailyStructures[0], shown_chart()) == (first.dailyStructures[0], result.dvh)
    summary, plotted, dose = result.summary, curves(result.dvh), volume_from_node(result.dose).array.copy()

    reopen_without_temporary_files(app, tmp_path)
    result, ui = panel.logic.lastCourse(), app.open("OptFlowTuner").ui
    assert (ui.courseLabel.text, cells(ui.fractionsTable, 4)) == (summary, ["summed", "summed", "left out"])
    app.processEvents()
    assert (ui.leftOutLabel.visible, ui.leftOutLabel.text[:43]) == (True, "Fraction 03 is left out. It is listed twice")
    assert [name for name, value in vars(result).items() if value is None] == []
    assert np.array_equal(volume_from_node(result.dose).array, dose)
    truth = sum(own.motion.warp(own.dose, outside=0).array for own in course.fractions)
    assert abs(dose - truth)[course.structures[0].on(course.planning.grid) > 0.5].max() < 0.02 * truth.max()
    assert {"GTV", "GTV (low)", "GTV (high)", "GTV (planned)"} < plotted.keys()
    for name, curve in curves(result.dvh).items():
        assert_allclose(curve, plotted[name], atol=1e-3)
    levels, percent = plotted["GTV"]
    assert levels[percent >= 95].max() == pytest.approx(result.record["structures"][0]["d95"], rel=0.01)
    assert {study_of(node) for node in (result.dose, result.eqd2, result.dvh, result.report)} == {
        study_of(result.image)
    }
    assert study_of(result.dailyStructures[1]) == study_of(result.scans[1]) != study_of(result.image)
    assert result.dose.GetAttribute("DicomRtImport.DoseVolume") == "1"
    assert "Fraction 2" in panel.logic.writeReport(result).read_text(encoding="utf-8")
    ui.eqd2DvhButton.click()
    assert shown_chart() is result.eqd2Dvh

    folder = exported(app, ui, "Course", tmp_path)
    physical, eqd2 = (assert_refers_to(folder / name, files / "planning") for name in ("dose.dcm", "eqd2.dcm"))
    assert (physical.DoseType, eqd2.DoseType, dose_in(physical).grid) == ("PHYSICAL", "EFFECTIVE", course.planning.grid)
    assert_allclose(dose_in(physical).array, dose, atol=1e-3)
    with pytest.raises(corelib.ChronoRegError, match="is an EQD2"):
        panel.logic.accumulateCourse(result.image, [(result.scans[0], result.eqd2)], any_series=True)


def test_a_4dct_gets_its_itv_and_in_a_reopened_scene_the_commands_dose(app, tmp_path):
    write_sample_study(
        study := with_two_structures(breathing_study(2, spacing_mm=SPACING_MM)), files := tmp_path / "files"
    )
    sequence, browser = map(slicer.mrmlScene.AddNewNodeByClass, ("vtkMRMLSequenceNode", "vtkMRMLSequenceBrowserNode"))
    for name in study.phases:
        sequence.SetDataNodeAtValue(frame := load_series(files / "4dct" / name, name), str(int(name)))
        slicer.mrmlScene.RemoveNode(frame)
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    ui = (panel := app.open("OptFlowTuner")).ui
    ui.workflow.currentIndex, ui.consistency.checked, ui.itvMarginSI.value = 1, False, 7
    ui.preset.currentText = "fast"
    ui.sequence.setCurrentNode(sequence)
    ui.structures.setCurrentNode(load_structure_set(files / "structures.dcm", "RTSTRUCT"))
    ui.phaseDose.setCurrentNode(load_dose(files / "dose.dcm", "Plan"))
    ui.reference.text, ui.outputFolder.currentPath = "0", str(tmp_path / "phases")
    click(app, ui, "sequence")
    assert "'RTSTRUCT' was made on another series or phase" in app.errors.pop()
    ui.reference.text, ui.time_weights.text = "", "1, 3"
    click(app, ui, "sequence")
    assert (app.errors, panel.logic.lastSequenceResult().record["reference"]) == ([], study.reference)
    given = files / "dose.dcm", "--structures", files / "structures.dcm"
    chronoreg("accumulate", tmp_path / "phases", *given, "--out", tmp_path / "command")
    shutil.rmtree(tmp_path / "phases")
    ui.outputFolder.currentPath = ""

    reopen_without_temporary_files(app, tmp_path)
    dose = ui.phaseDose.currentNode()
    for index in ("0", "50"):
        ui.phaseDose.setCurrentNode(dose)
        ui.dosePhase.currentText = index
        ui.dosesAddButton.click()
    click(app, ui, "accumulate")
    assert (app.errors, shown_chart()) == ([], panel.logic.lastAccumulation().dvh)
    save_and_reopen(tmp_path / "later.mrb")
    phases, result = panel.logic.lastSequenceResult(), panel.logic.lastAccumulation()
    assert [name for name, value in (vars(phases) | vars(result)).items() if value is None] == []
    expected = corelib.read_volume(tmp_path / "command/accumulated.nrrd").array
    assert_allclose(volume_from_node(result.dose).array, expected, atol=1e-3)
    for ours, theirs in zip(result.record["structures"], record(tmp_path / "command")["structures"], strict=True):
        assert ours.pop("name") == theirs.pop("name")
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-3)
    assert ({"GTV", "GTV (low)"} < curves(result.dvh).keys(), result.record["units"]) == (True, "Gy")
    assert study_of(result.dose) == study_of(phases.envelopes) == headers(files / "4dct/00")[0].StudyInstanceUID

    grid, browser = study.dose.grid, phases.frames.browser
    itv, *others = structures_from_node(phases.envelopes)
    assert (itv.on(grid)[*np.round(grid.to_index(study.tumour_centres_mm)).astype(int).T[::-1]] > 0.5).all()
    assert len(others) == 2 * len(study.structures) - 1
    for number, centre in enumerate(study.tumour_centres_mm):
        browser.SetSelectedItemNumber(number)
        tumour = structures_from_node(phases.shownStructures)[0].on(grid) > 0.5
        assert np.linalg.norm(voxel_centres_mm(grid)[tumour].mean(axis=0) - centre) < 0.5 * SPACING_MM[2]
        assert slicer.util.arrayFromVolume(phases.uncertainty).any() == (number != phases.reference)

    reference, folder = files / "4dct" / study.reference, exported(app, ui, "Sequence", tmp_path)
    assert assert_refers_to(folder / "envelopes.dcm", reference).StructureSetROISequence[0].ROIName == "GTV envelope"
    assert_refers_to(folder / "phase_00_structures.dcm", files / "4dct/00")
    assert_refers_to(folder / "mid_position_structures.dcm", folder / "mid_position")
    assert_allclose(
        corelib.read_volume(folder / "mid_position").array, volume_from_node(phases.midPosition).array, atol=1
    )
    made, original = headers(folder / "mid_position")[0], headers(reference)[0]
    for tag in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientPosition"):
        assert made.get(tag) == original.get(tag)
    assert dicom_errors(made.filename) == []
    assert_refers_to(exported(app, ui, "Dose", tmp_path) / "dose.dcm", reference)


def test_the_manuals_examples_do_each_job_on_its_sample_in_ten_lines(app, logic, tmp_path, monkeypatch):
    samples = sys.modules["OptFlowTunerLib.Samples"]
    for nodes in (samples.addLung4DCT((9, 9, 9), phases=2), samples.addLungCourse((9, 9, 9), fractions=2)):
        display, segments = nodes["structures"].GetDisplayNode(), nodes["structures"].GetSegmentation().GetSegmentIDs()
        for name in segments[1:]:
            display.SetSegmentVisibility(name, False)
    request, quick = type(logic)._request, {"preset": "fast", "consistency": False, "uncertainty": False}
    monkeypatch.setattr(type(logic), "_request", lambda self, task, options: request(self, task, options | quick))
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/slicer.md").read_text(encoding="utf-8"), re.DOTALL)
    examples = [block for block in blocks if "logic.accumulate" in block]
    assert [len(block.splitlines()) <= 10 for block in examples] == [True, True]
    for block in examples:
        exec(block, {"slicer": slicer})
    assert 50 < logic.lastAccumulation().record["structures"][0]["d95"] < 56
    assert (logic.lastCourse().record["summed_fractions"], logic.lastCourse().leftOut) == (2, {})
    # These never were DICOM, so their scans come with them.
    assert_refers_to(tmp_path / "itv/envelopes.dcm", tmp_path / "itv/reference")
    assert_refers_to(tmp_path / "course/eqd2.dcm", tmp_path / "course/image")


def test_a_stored_scene_with_both_jobs_opens_whole(app, logic, tmp_path, monkeypatch):
    """Its reports were deleted, to keep it small."""
    monkeypatch.setattr("corelib.slicer_host.panel.has_packages", lambda learning: False)
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/stored/scene-radiotherapy-1.mrb"), True)
    ui, course, study = app.open("OptFlowTuner").ui, logic.lastCourse(), logic.lastSequenceResult()
    assert (ui.workflow.currentIndex, cells(ui.fractionsTable, 4)) == (2, ["summed", "left out"])
    assert (list(course.leftOut), "GTV (planned)" in curves(course.dvh)) == (["02"], True)
    assert volume_from_node(course.dose).array.max() == pytest.approx(course.record["max_dose"])
    assert [own.name for own in structures_from_node(logic.lastPropagation().structures)] == ["GTV"]
    assert "GTV: D95" in logic.lastAccumulation().summary
    restore_study(study, tmp_path / "study", radius=True, images=True)
    restore_pair(pair := logic.lastResult(), tmp_path / "pair", radius=True)
    assert corelib.read_field(tmp_path / "study/00").vectors_mm[..., 2].min() < -5
    warped = corelib.read_field(tmp_path / "pair").warp(volume_from_node(pair.moving))
    assert_allclose(warped.array, volume_from_node(pair.warped).array, atol=0.01)
    corelib.write_volume(volume_from_node(slicer.util.getNode("Dose")), dose := tmp_path / "dose.nrrd")
    moved = accumulate_nodes(
        tmp_path / "study", AccumulationSettings(mapping="energy-mass"), doses=dose, out=tmp_path / "sum"
    )
    assert (moved.max_dose > 40, [text for text in moved.warnings if "stands in" in text]) == (True, [])
