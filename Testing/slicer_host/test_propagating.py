"""A pair's outputs, and what is mapped through its result."""

import shutil

import numpy as np
import pydicom
import pytest
import slicer
import vtk
from numpy.testing import assert_allclose

import corelib
from corelib import ChronoRegError
from corelib.geometry.grid import centred_grid, voxel_centres_mm
from corelib.io.dicom import read_series
from corelib.io.flipping import on_lattice
from corelib.io.phases import find_phases
from corelib.io.structures import read_structures
from corelib.outputs.sample_files import write_sample_course
from corelib.samples.course import treatment_course
from corelib.slicer_host.exporting import Exports, LastingExports
from corelib.slicer_host.volumes import structures_from_node, volume_from_node
from Testing.host.dicom import load_dose, load_series, load_structure_set
from Testing.radiotherapy.tools import ball, chronoreg, dice, masks_by_plastimatch, save_series
from Testing.scenes import CENTRE_MM, rotation, swirl
from Testing.slicer_host.conftest import SHIFT, TURN, save_and_reopen, scene_content, volume_node
from Testing.slicer_host.test_nodes import under_linear
from Testing.slicer_host.test_treatments import (
    SPACING_MM,
    assert_refers_to,
    cells,
    click,
    exported,
    reopen_without_temporary_files,
    study_of,
    with_two_structures,
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_sample_course(
        with_two_structures(treatment_course(1, spacing_mm=SPACING_MM)), folder := tmp_path_factory.mktemp("course")
    )
    return folder


def test_dicom_nodes_fill_the_outputs_and_propagate_as_the_command_does(app, files, tmp_path, monkeypatch):
    ui, daily = (panel := app.open("OptFlowTuner")).ui, files / "fractions/01/ct"
    ui.fixed.setCurrentNode(load_series(files / "planning", "Planning"))
    ui.moving.setCurrentNode(moving := load_series(daily, "Daily"))
    ui.outputTransform.setCurrentNode(mine := slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode", "Mine"))
    ui.outputVolume.setCurrentNode(volume := volume_node(corelib.read_volume(daily), "Also mine"))
    ui.outputFolder.currentPath, ui.max_distance_mm.value, before = str(tmp_path / "run"), 0.001, scene_content()
    ui.preset.currentText, ui.consistency.checked, ui.uncertainty.checked = "fast", False, False
    with monkeypatch.context() as failing:
        failing.setattr("corelib.slicer_host.loaders.FolderLoader._report", None)
        click(app, ui, "register")
    assert ("could not be brought" in app.errors.pop(), scene_content(), mine.IsLinear()) == (True, before, True)
    assert np.array_equal(slicer.util.arrayFromVolume(volume), slicer.util.arrayFromVolume(moving))
    shutil.rmtree(tmp_path / "run")
    ui.consistency.checked = ui.uncertainty.checked = True
    click(app, ui, "register")
    result = panel.logic.lastResult()
    assert (app.errors, result.transform, result.warped) == ([], mine, volume)
    assert slicer.util.getNodesByClass("vtkMRMLTransformNode") == [mine]
    assert np.array_equal(volume_from_node(volume).array, corelib.read_volume(tmp_path / "run/warped.nrrd").array)
    assert {study_of(node) for node in (mine, volume, result.jacobian, result.checks)} == {study_of(result.fixed)}
    assert (cells(ui.checksTable, 0)[0], cells(ui.checksTable, 4)[0]) == ("Consistency, mm", "failed")
    assert result.checks.GetCellText(0, 2) == f"{result.record['quality']['checks']['consistency_mm']['after']:.2f}"

    layers = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    ui.fieldButton.click()
    assert (mine.GetDisplayNode().GetVisibility2D(), layers.GetForegroundVolumeID()) == (True, None)
    ui.jacobianButton.click()
    assert (mine.GetDisplayNode().GetVisibility2D(), layers.GetForegroundVolumeID()) == (False, result.jacobian.GetID())
    ui.applyButton.click()
    assert (moving.GetParentTransformNode(), ui.applyButton.text) == (mine, "Take transform off")

    reopen_without_temporary_files(app, tmp_path)
    ui.sourceStructures.setCurrentNode(load_structure_set(files / "structures.dcm", "RTSTRUCT"))
    click(app, ui, "propagate")
    assert "made on another series or phase than 'Daily'. Check the direction." in app.errors.pop()
    ui.direction.currentText, ui.propagationMargin.checked = "fixed to moving", True
    click(app, ui, "propagate")
    ui.applyButton.click()
    assert (app.errors, panel.logic.lastResult().moving.GetParentTransformNode()) == ([], None)
    source, out = files / "structures.dcm", tmp_path / "out.seg.nrrd"
    chronoreg("apply", tmp_path / "run", source, "--inverse", "--margin", "--out", out)
    grid, ours = corelib.read_volume(daily).grid, structures_from_node(panel.logic.lastPropagation().structures)
    theirs = read_structures(out, panel.logic.lastResult().record["inputs"]["moving"], "").structures
    assert [own.name for own in ours] == [own.name for own in theirs]
    assert min(dice(one.on(grid) > 0.5, other.on(grid) > 0.5) for one, other in zip(ours, theirs, strict=True)) > 0.995
    assert study_of(panel.logic.lastPropagation().structures) == study_of(panel.logic.lastResult().moving)
    assert_refers_to(written := exported(app, ui, "Propagation", tmp_path) / "structures.dcm", daily)
    monkeypatch.chdir(tmp_path)
    assert dice(masks_by_plastimatch(written, daily, "convert")["Heart"], ours[1].on(grid) > 0.5) > 0.99

    source = files / "fractions/01/dose.dcm"
    mapped = panel.logic.propagate(panel.logic.lastResult(), dose=load_dose(source, "Dose"))
    chronoreg("apply", tmp_path / "run", source, "--out", tmp_path / "dose.nrrd")
    assert_allclose(volume_from_node(mapped.dose).array, corelib.read_volume(tmp_path / "dose.nrrd").array, atol=1e-4)
    with pytest.raises(ChronoRegError, match="'Dose on Planning' was made on another"):
        panel.logic.propagate(panel.logic.lastResult(), dose=mapped.dose)
    moved = panel.logic.propagate(panel.logic.lastResult(), dose=slicer.util.getNode("Dose"), mapping="energy-mass")
    chronoreg("apply", tmp_path / "run", source, "--mapping", "energy-mass", "--out", tmp_path / "energy.nrrd")
    assert_allclose(volume_from_node(moved.dose).array, corelib.read_volume(tmp_path / "energy.nrrd").array, atol=1e-4)
    panel.logic.exportDicom(mapped, tmp_path / "dose")
    assert assert_refers_to(tmp_path / "dose/dose.dcm", files / "planning").DoseSummationType == "FRACTION_SESSION"
    with pytest.raises(ChronoRegError, match="not an empty folder"):
        panel.logic.exportDicom(mapped, tmp_path / "dose")

    written = exported(app, ui, "Registration", tmp_path) / "registration.dcm"
    entry = assert_refers_to(written, files / "planning").DeformableRegistrationSequence[0]
    assert entry.SourceFrameOfReferenceUID == read_series(daily, None)[1]["frame_uid"]
    assert np.array_equal(corelib.read_field(written).vectors_mm, corelib.read_field(tmp_path / "run").vectors_mm)


def test_a_plain_registration_names_its_series_and_refuses_the_other_ones_dose(logic, files, tmp_path):
    scans = load_series(files / "planning", "Planning"), load_series(files / "fractions/01/ct", "Daily")
    result = logic.register(*scans, transform="rigid", consistency=False, uncertainty=False)
    assert "Fraction 1" in result.report.GetText()
    with pytest.raises(ChronoRegError, match=r"'Plan': It was made in another frame .* choose 'Inverse'"):
        logic.propagate(result, dose=load_dose(files / "dose.dcm", "Plan"))
    logic.exportDicom(result, tmp_path / "out")
    assert assert_refers_to(tmp_path / "out/registration.dcm", files / "planning").RegistrationSequence


def test_an_awkward_pair_under_a_transform_propagates_both_ways_after_reopening(logic, nodes, awkward, tmp_path):
    """Its axes are left-handed, so Slicer reverses the slices of all that it reopens."""
    under_linear(nodes["moving"], rotation(-5, 0, 6))
    logic.register(nodes["fixed"], nodes["moving"], preset="fast", consistency=False)
    save_and_reopen(tmp_path / "scene.mrb")
    result, here = logic.lastResult(), np.array(CENTRE_MM)
    own, there = result.moving.GetParentTransformNode(), swirl(here[None])[0] @ TURN.T + SHIFT
    result.moving.SetAndObserveTransformNodeID(None)
    grids = {True: awkward.grid, False: volume_from_node(result.moving).grid}
    logic.applyTransform(result)
    for inverse, start, end in ((False, there, here), (True, here, there)):
        grid = grids[inverse]
        labels = volume_node(corelib.Volume(ball(grid, start, 14).astype("u1"), grid), "A", "vtkMRMLLabelMapVolumeNode")
        if not inverse:
            with pytest.raises(ChronoRegError, match="its place is unclear"):
                logic.propagate(result, labels)
            labels.SetAndObserveTransformNodeID(own.GetID())
        mapped = logic.propagate(result, labels, inverse=inverse, margin=True).structures
        assert mapped.GetParentTransformNode() is (result.transform if inverse else None)
        mapped.SetAndObserveTransformNodeID(None)
        plain, grown = (one.on(grids[not inverse]) > 0.5 for one in structures_from_node(mapped))
        assert np.linalg.norm(voxel_centres_mm(grids[not inverse])[plain].mean(axis=0) - end) < 1
        assert grown.sum() > plain.sum()
    logic.applyTransform(result, False)
    assert result.moving.GetParentTransformNode() is own

    result.transform.Inverse()
    with pytest.raises(ChronoRegError, match="changed, inverted or filled again"):
        logic.propagate(result, labels, inverse=True)
    result.transform.Inverse()
    result.moving.HardenTransform()
    with pytest.raises(ChronoRegError, match="moved, cropped or hardened"):
        logic.propagate(result, labels, inverse=True)


def test_another_patients_nodes_a_relative_dose_and_outputs_that_are_inputs_are_refused(logic, files, tmp_path):
    planning, dose = load_series(files / "planning", "Planning"), load_dose(files / "dose.dcm", "Plan")
    other = load_series(save_series(volume_from_node(planning), tmp_path / "other"), "Other")
    header = pydicom.dcmread(files / "dose.dcm")
    header.DoseUnits, header.SeriesInstanceUID, header.StudyInstanceUID = "RELATIVE", "1.5", "1.6"
    header.save_as(tmp_path / "relative.dcm")
    relative = load_dose(tmp_path / "relative.dcm", "Relative")
    (tmp_path / "relative.dcm").unlink()
    under_linear(other)
    before = scene_content()
    for start, message in (
        (lambda: logic.accumulateCourse(planning, [(other, dose)]), "'Other' and 'Planning' have different patient"),
        (lambda: logic.registerSequence([planning, other]), "different patient IDs"),
        (lambda: logic.accumulateCourse(planning, [(planning, relative)]), "unit of 'Relative' is relative"),
        (lambda: logic.accumulateCourse(planning, []), "list of"),
        (lambda: logic.propagate(None, dose=dose), "Give the result of register"),
        (lambda: logic.register(planning, other, outputVolume=other), "is an input"),
        (lambda: logic.register(other, planning, outputTransform=other.GetParentTransformNode()), "moves the fixed"),
    ):
        with pytest.raises(ChronoRegError, match=message):
            start()
    assert scene_content() == before


def test_a_node_stands_for_its_dicom_only_while_it_is_unchanged(files, tmp_path):
    scan, dose = load_series(files / "planning", "Planning"), load_dose(files / "dose.dcm", "Plan")
    exports = LastingExports(tmp_path / "inputs")
    assert (exports.scan(scan, "scan").is_dir(), exports.dose(dose, "dose")[0]) == (True, files / "dose.dcm")
    slicer.util.arrayFromVolume(scan)[5, 20, 20] += 100
    slicer.util.arrayFromVolume(dose)[:] /= 27
    for node, path in ((scan, exports.scan(scan, "scan")), (dose, exports.dose(dose, "dose")[0])):
        assert np.array_equal(corelib.read_volume(path).array, slicer.util.arrayFromVolume(node))


def test_phases_that_share_a_series_reach_the_job_as_dicom_in_slicers_order(tmp_path):
    grid, frames = corelib.Grid(shape=(5, 8, 8), spacing_mm=(2, 2, 2)), {}
    for name, time in (("00", 2), ("50", 1)):
        tags = {"SeriesInstanceUID": "1.9", "TemporalPositionIdentifier": time}
        folder = save_series(corelib.Volume(np.full(grid.shape, time, "i2"), grid), tmp_path / name, **tags)
        frames[name] = load_series(folder, name)
    phases = find_phases(*Exports(tmp_path / "job").study(frames))
    assert [(own.name, own.uids["series_uid"], own.load()[0].array.max()) for own in phases] == [
        ("00", "1.9", 2),
        ("50", "1.9", 1),
    ]


def test_contours_are_a_mask_and_surfaces_are_structures(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan, contours = load_series(files / "planning", "CT"), load_structure_set(files / "structures.dcm", "RTSTRUCT")
    for name in contours.GetSegmentation().GetSegmentIDs():
        contours.GetDisplayNode().SetSegmentVisibility(
            name, contours.GetSegmentation().GetSegment(name).GetName() == "Heart"
        )
    mask = corelib.read_volume(Exports(tmp_path).mask(contours, "mask", scan))
    assert (
        dice(mask.array, masks_by_plastimatch(files / "structures.dcm", files / "planning", "convert")["Heart"]) > 0.97
    )

    sphere = vtk.vtkSphereSource(radius=40, center=(20, -10, 5), theta_resolution=40, phi_resolution=40)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    sphere.Update()
    node.SetSourceRepresentationToClosedSurface()
    node.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "Ball")
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    motion = under_linear(node)
    labels = corelib.read_volume(Exports(tmp_path).structures(node, "ball"))
    assert dice(labels.array, ball(labels.grid, motion(np.array([-20, 10, 5])), 40)) > 0.95


def test_a_volume_is_found_again_however_its_axes_are_flipped(awkward):
    own = awkward.grid
    for signs in np.random.default_rng(0).choice((-1, 1), (6, 3)):
        grid = centred_grid(own.centre_mm, own.extent_mm, own.spacing_mm, own.direction * signs)
        place = corelib.Volume(voxel_centres_mm(own) @ (1, 2, 3), own)
        assert_allclose(on_lattice(place, grid).array, voxel_centres_mm(grid) @ (1, 2, 3), atol=1e-2)
    assert on_lattice(awkward, centred_grid(own.centre_mm + 0.5, own.extent_mm, own.spacing_mm, own.direction)) is None
