"""Clicks through the real .ui file."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import slicer
from PySide6 import QtWidgets

from Testing.host.widgets import STAND_INS
from Testing.slicer_host.conftest import MODULES, save_and_reopen, scene_content, workers

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It uses a shell script and POSIX signals.")


@pytest.fixture
def panel(app):
    return app.open("OptFlowTuner")


@pytest.fixture
def ui(panel, nodes):
    for name, node in nodes.items():
        getattr(panel.ui, name).setCurrentNode(node)
    return panel.ui


def finish(app, ui):
    app.run_until(lambda: not ui.cancelButton.enabled)


def begin_long_search(app, ui):
    """Returns the job's processes, once its plot is live."""
    ui.evaluations.value = 2000
    ui.tuneButton.click()
    app.run_until(lambda: slicer.util.getNodesByClass("vtkMRMLPlotChartNode"))
    return workers()


def assert_gone_in_two_seconds(processes, action):
    def alive():
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    assert alive()
    deadline = time.monotonic() + 2
    action()
    while alive() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert time.monotonic() < deadline


@pytest.mark.parametrize("module", MODULES)
def test_it_opens_plain_with_a_tooltip_on_every_control(app, module):
    panel = app.open(module)
    kinds = (QtWidgets.QAbstractButton, QtWidgets.QComboBox, QtWidgets.QLineEdit, QtWidgets.QSpinBox, *STAND_INS[1:])
    named = {name: own.target for name, own in vars(panel.ui).items() if not name.startswith("qt_")}
    controls = {name: widget for name, widget in named.items() if isinstance(widget, kinds)}
    assert len(controls) > 25
    assert [name for name, widget in controls.items() if not widget.toolTip()] == []
    # A misspelt property in the .ui file would end up here.
    assert [name for own in named.values() for name in own.dynamicPropertyNames() if not name.startsWith(b"_")] == []
    assert (panel.ui.advancedSection.collapsed, panel.ui.device.currentText) == (True, "auto")
    panel.cleanup()


def test_it_opens_without_a_parent(app):
    assert not sys.modules["OptFlowTuner"].OptFlowTunerWidget().ui.registerButton.enabled


def test_a_disabled_button_says_what_is_missing(panel, nodes):
    ui = panel.ui
    assert (ui.reportButton.enabled, ui.reportButton.toolTip) == (False, "Register or tune first.")
    for selector, node, message in (
        ("fixed", None, "Choose the fixed and the moving volume."),
        ("fixed", "fixed", "Choose the moving volume."),
        ("moving", "fixed", "Choose two different volumes."),
        ("moving", "moving", ""),
        ("fixedLandmarks", "fixedLandmarks", "Choose the moving landmarks too, or neither."),
        ("fixedLandmarks", None, ""),
    ):
        getattr(ui, selector).setCurrentNode(nodes.get(node))
        assert (ui.registerButton.enabled, ui.obstacleLabel.text) == (not message, message)
        assert ui.registerButton.toolTip.startswith(message)
    ui.objective.currentText = "landmarks"
    assert (ui.registerButton.enabled, ui.tuneButton.enabled) == (True, False)


def test_tune_then_register_with_its_parameters_then_reopen(app, panel, ui, tmp_path):
    ui.evaluations.value, ui.vary.text, ui.preset.currentText = 12, "smoothness=0.2:2:0.1", "fast"
    ui.tuneButton.click()
    assert (ui.registerButton.enabled, ui.registerButton.toolTip) == (False, "A job is running.")
    finish(app, ui)
    tuned = panel.logic.lastResult()
    assert (app.errors, ui.statusLabel.text, tuned.trials.GetNumberOfRows()) == ([], "Finished.", 12)
    assert "Error at unseen landmarks" in ui.summaryLabel.text
    assert "best so far" in ui.logView.plainText
    assert slicer.util.getNode("vtkMRMLPlotViewNode*").GetPlotChartNode() is tuned.convergence

    ui.reuseButton.click()
    ui.preset.currentText = "paper"
    ui.registerButton.click()
    finish(app, ui)
    assert panel.logic.lastResult().record["tre_mm"] == tuned.record["tre_mm"]

    shown = ui.summaryLabel.text, ui.features_smoothness.value, ui.vary.text
    save_and_reopen(tmp_path / "scene.mrb")
    for again in (ui, app.open("OptFlowTuner").ui):
        assert (again.summaryLabel.text, again.features_smoothness.value, again.vary.text) == shown
        assert (again.moving.currentNode().GetName(), again.evaluations.value) == ("Moving <b>ü", 12)
        assert again.registerButton.enabled
    ui.reportButton.click()
    assert "Registration report" in (opened := Path(app.urls[0].toLocalFile())).read_text(encoding="utf-8")
    if sys.platform == "linux":
        # All that a snap's browser may read.
        assert not any(part.startswith(".") for part in opened.relative_to(Path.home()).parts)

    app.chooses_file = lambda suggested: ""
    ui.reportSaveButton.click()
    assert not (tmp_path / "Documents").exists()
    app.chooses_file = lambda suggested: suggested.removesuffix(".html")
    ui.reportSaveButton.click()
    (saved,) = (tmp_path / "Documents").iterdir()
    assert (saved.name, saved.read_bytes()) == ("Moving _b_ü report_1.html", opened.read_bytes())


def test_cancel_ends_the_process_and_leaves_the_scene_as_it_was(app, ui):
    before = scene_content()
    processes = begin_long_search(app, ui)
    table = slicer.util.getNode("*convergence data")
    rows = table.GetNumberOfRows()
    app.run_until(lambda: table.GetNumberOfRows() > rows and "; best" in ui.statusLabel.text)
    assert_gone_in_two_seconds(processes, ui.cancelButton.click)
    assert (scene_content(), app.errors, ui.statusLabel.text, ui.tuneButton.enabled) == (before, [], "Cancelled.", True)


@posix_only
def test_cancel_ends_a_hung_worker_behind_a_launcher(app, ui, tmp_path):
    (launcher := tmp_path / "my python").write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    ui.python.currentPath = str(launcher)
    processes = begin_long_search(app, ui)
    assert len(processes) == 2
    os.kill(processes[-1].pid, signal.SIGSTOP)
    assert_gone_in_two_seconds(processes, ui.cancelButton.click)
    assert app.open("OptFlowTuner").ui.python.currentPath == str(launcher)


def test_closing_the_scene_cancels(app, ui):
    assert_gone_in_two_seconds(begin_long_search(app, ui), slicer.mrmlScene.Clear)
    finish(app, ui)
    assert (scene_content(), app.errors, ui.evaluations.value, ui.fixed.currentNode()) == ({}, [], 0, None)


def test_a_job_outlives_its_inputs(app, panel, ui, nodes):
    ui.registerButton.click()
    for node in nodes.values():
        slicer.mrmlScene.RemoveNode(node)
    finish(app, ui)
    assert panel.logic.lastResult().record["tre_mm"]["mean"] < 0.5
    assert (app.errors, ui.registerButton.toolTip) == ([], "Choose the fixed and the moving volume.")


def test_deleting_an_input_disables_the_buttons(ui, nodes):
    slicer.mrmlScene.RemoveNode(nodes["movingLandmarks"])
    assert (ui.movingLandmarks.currentNode(), ui.tuneButton.enabled) == (None, False)
    slicer.mrmlScene.RemoveNode(nodes["moving"])
    assert (ui.registerButton.enabled, ui.obstacleLabel.text) == (False, "Choose the moving volume.")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ui: slicer.util.arrayFromVolume(ui.moving.currentNode()).fill(7), "'Moving <b>ü': "),
        (lambda ui: ui.fixedLandmarks.currentNode().RemoveNthControlPoint(0), "'F' and 'M': There are 19 fixed"),
        (lambda ui: ui.movingLandmarks.setCurrentNode(ui.fixedLandmarks.currentNode()), "the same list"),
        (lambda ui: slicer.util.getNode("OptFlowTuner").SetParameter("params", '"smoothness=1,5"'), "decimal point"),
        (lambda ui: setattr(ui.python, "currentPath", "no such python"), "cannot be started"),
    ],
)
def test_a_failure_is_one_message_and_changes_nothing(app, ui, spoil, message):
    spoil(ui)
    before = scene_content()
    ui.registerButton.click()
    finish(app, ui)
    (shown,) = app.errors
    assert (message in shown, "\n" in shown, app.temporaryPath in shown) == (True, False, False)
    assert (scene_content(), ui.registerButton.enabled) == (before, True)
    assert list(Path(app.temporaryPath).glob("ChronoReg*/*")) == []


def test_a_fault_while_adding_nodes_is_no_cancel(app, ui, monkeypatch):
    before = scene_content()
    monkeypatch.setattr(slicer.util, "updateVolumeFromArray", None)
    ui.registerButton.click()
    finish(app, ui)
    assert (len(app.errors), "could not be brought" in app.errors[0], scene_content()) == (1, True, before)


def test_a_crash_is_one_message_and_changes_nothing(app, ui):
    before = scene_content()
    begin_long_search(app, ui)[0].kill()
    finish(app, ui)
    assert (len(app.errors), "ended without a result" in app.errors[0], scene_content()) == (1, True, before)


@pytest.mark.parametrize("module", MODULES)
def test_every_path_can_be_cleared(app, module):
    panel = app.open(module)
    fields = {name: own for name, own in vars(panel.ui).items() if own.className() == "ctkPathLineEdit"}
    assert {"python", "outputFolder"} <= set(fields)
    for name, field in fields.items():
        field.currentPath = "/a"
        field.target.backspace()
        field.target.backspace()
        panel.show_state()
        assert (field.currentPath, panel.logic.python if name == "python" else panel.value(name)) == ("", "")


@posix_only
def test_browsing_stays_in_a_virtual_environment(panel, tmp_path):
    (link := tmp_path / "python").symlink_to(sys.executable)
    panel.ui.python.target.browse_to(link)
    assert panel.logic.python == str(link)


@pytest.mark.own_worker
def test_the_worker_that_the_panel_started_does_every_job_and_ends_with_slicer(app, panel, ui, nodes):
    started = workers()
    assert len(started) == 1
    ui.registerButton.click()
    finish(app, ui)
    first = panel.logic.lastResult().record
    ui.fixedLandmarks.currentNode().RemoveNthControlPoint(0)
    ui.registerButton.click()
    finish(app, ui)
    ui.movingLandmarks.currentNode().RemoveNthControlPoint(0)
    slicer.mrmlScene.RemoveNode(panel.logic.lastResult().transform)
    ui.registerButton.click()
    finish(app, ui)
    assert (len(app.errors), workers()) == (1, started)
    assert (panel.logic.lastResult().record["match"], first["warnings"]) == (first["match"], [])
    assert_gone_in_two_seconds(started, app.quit)


def test_after_a_cancel_another_worker_gets_ready(app, ui):
    (cancelled,) = begin_long_search(app, ui)
    ui.cancelButton.click()
    (ready,) = workers()
    assert ready != cancelled
