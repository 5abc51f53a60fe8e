"""Parameters and numbers in the panel. No job runs here."""

import json

import pytest
from PySide6 import QtWidgets

from corelib.io.params import read_params
from corelib.settings.flow import PRESETS, overridden, parameter_values
from Testing.slicer_host.conftest import ROOT, save_and_reopen


@pytest.fixture
def panel(app, monkeypatch):
    monkeypatch.setattr("corelib.slicer_host.panel.has_packages", lambda learning: False)
    opened = app.open("OptFlowTuner")
    app.processEvents()
    return opened


def used(panel):
    return overridden(PRESETS[panel.value("preset")], panel.registering("register")["params"])


def test_a_set_is_saved_chosen_imported_and_deleted_as_a_params_json(app, panel, tmp_path):
    ui, logic = panel.ui, panel.logic
    ui.preset.currentText = "fast"
    assert (ui.features_warps.value, ui.deleteSetButton.enabled) == (2, False)
    ui.features_smoothness.value, app.types = 1.25, "Liver, soft"
    ui.saveSetButton.click()
    path = ui.statusLabel.text.removeprefix("Saved ")
    assert read_params(path, "default") == parameter_values(overridden(PRESETS["fast"], {"smoothness": 1.25}))
    ui.resetButton.click()
    ui.preset.currentText = "paper"
    assert (ui.intensity_iterations.visible, ui.features_warps.visible, used(panel)) == (True, False, PRESETS["paper"])
    ui.parameterSet.currentText = "Liver, soft"
    save_and_reopen(tmp_path / "scene.mrb")
    assert (ui.parametersSection.text, ui.features_warps.value, used(panel).smoothness) == (
        "Parameters: Liver, soft",
        2,
        1.25,
    )
    assert logic._request("register", {"params": "Liver, soft"})["settings"].parameters == used(panel)
    ui.features_warps.value = 5
    assert (ui.parameterSet.currentText, ui.parametersSection.text) == ("(none)", "Parameters: changed")

    app.agrees = False
    ui.saveSetButton.click()
    assert (app.questions, read_params(path, "default")["warps"]) == (["Replace 'Liver, soft'?"], 2)
    app.agrees, app.types = True, "a/b"
    ui.saveSetButton.click()
    assert "cannot name a parameter set" in app.errors.pop()
    app.chooses_file = lambda _: str(ROOT / "Testing/stored/tuning-1/result/params.json")
    ui.importSetButton.click()
    assert used(panel) == overridden(PRESETS["default"], read_params(app.chooses_file(""), "default"))
    assert logic.parameterSets() == ["Liver, soft", "result"]
    ui.deleteSetButton.click()
    assert (logic.parameterSets(), app.errors) == (["Liver, soft"], [])


def test_changing_every_parameter_in_turn_changes_only_that_one(panel):
    for name, value in parameter_values(PRESETS["default"]).items():
        if not isinstance(value, str):
            expected = parameter_values(used(panel)) | {name: value + 1 if value > 0.5 else 0.5}
            getattr(panel.ui, f"features_{name}").value = expected[name]
            assert parameter_values(used(panel)) == expected


def test_a_scene_that_stored_free_text_opens_whole(panel, tmp_path):
    typed = {
        "params": "Smoothness=1.23456; warps=4",
        "min_dice": " 0.85",
        "max_distance_mm": "2,5",
        "guide_reach_mm": "",
    }
    for name, text in typed.items():
        panel.state.SetParameter(name, json.dumps(text))
    save_and_reopen(tmp_path / "scene.mrb")
    ui, settings = panel.ui, panel.settings("register")
    assert (ui.features_smoothness.value, ui.features_warps.value) == (used(panel).smoothness, 4) == (1.23456, 4)
    assert (ui.min_dice.value, ui.max_distance_mm.value, ui.guide_reach_mm.target.text()) == (0.85, 2.5, "automatic")
    assert [settings[name] for name in list(typed)[1:]] == [0.85, 2.5, None]
    panel.state.SetParameter("params", json.dumps("smoothnes=2"))
    assert (ui.parametersProblem.visible, "'smoothnes=2'" in ui.parametersProblem.text) == (True, True)
    ui.resetButton.click()
    assert (ui.parametersProblem.visible, used(panel)) == (False, PRESETS["default"])


def test_the_first_screen_is_simple(panel):
    """The first release showed nine choices and eight buttons."""

    def shown(kind):
        found = panel.parent.target.findChildren(kind)
        return [one for one in found if one.isVisible() and not _is_folded_away(one)]

    assert (len(shown(QtWidgets.QComboBox)), len(shown(QtWidgets.QPushButton))) == (7, 3)
    assert shown(QtWidgets.QLineEdit) == shown(QtWidgets.QTableWidget) == []


def _is_folded_away(widget):
    return bool(widget) and (bool(widget.property("collapsed")) or _is_folded_away(widget.parent()))
