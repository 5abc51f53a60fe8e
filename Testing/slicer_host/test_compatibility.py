"""The logic classes of the first release keep working. See ../test_compatibility.py."""

import json
import re
import sys
from pathlib import Path

import pytest
import slicer

import corelib
from corelib.tuning import Range
from Testing.slicer_host.conftest import ROOT, markups_node, volume_node
from Testing.test_compatibility import (
    INTERFACE,
    NEW_DEFAULTS,
    assert_takes_the_same_calls,
    blob,
    defaults_of,
    parameters_of,
)

METHODS, MEMBERS = INTERFACE["slicer methods"], INTERFACE["slicer members"]
STARTS = [path for path in METHODS if ".start" in path]


def logic_of(path):
    name = path.partition(".")[0]
    return getattr(sys.modules[name.removesuffix("Logic")], name)()


def method_of(path):
    return getattr(logic_of(path), path.partition(".")[2])


def waiting(start):
    """The path of `register` from that of `startRegister`."""
    return re.sub(r"\.start(.)", lambda found: f".{found[1].lower()}", start)


def missing(thing, kind):
    return [name for name in MEMBERS[kind].split() if not hasattr(thing, name)]


@pytest.fixture
def values(tmp_path):
    """One for each parameter that is required, or that means nothing by default."""
    volumes = [volume_node(blob(radius)) for radius in (4, 5)]
    ball = corelib.Volume((blob(5).array > 50).astype("uint8"), blob(5).grid)
    found = {"fixed": volumes[0], "moving": volumes[1], "volumes": volumes, "images": volumes}
    for name in ("fixedMask", "movingMask", "fixedStructures", "movingStructures", "structures"):
        found[name] = volume_node(ball, name, "vtkMRMLLabelMapVolumeNode")
    for name in ("fixedLandmarks", "movingLandmarks"):
        found[name] = markups_node(corelib.Landmarks([[16, 16, 10], [16, 10, 16]]).points_mm, name)
    found |= {name: tmp_path / name for name in ("cohort", "model", "modelFolder", "outputFolder")}
    found |= {"atlas": tmp_path / "atlas.nrrd", "atlasLabel": tmp_path / "labels.nrrd", "reference": "inhale"}
    return found | {"params": {"smoothness": 1}, "vary": {"smoothness": Range(0.5, 2)}, "lung": "left"}


def required_values(path, values):
    return {name: values[name] for name in parameters_of(METHODS[path]) if name not in defaults_of(METHODS[path])}


def all_values(path, values):
    return {name: values.get(name, one.default) for name, one in parameters_of(METHODS[path]).items()}


def settings_given(app, job):
    """Each value in the JSON of the job's folder, with the keys that lead to it. The job is then cancelled."""

    def flat(content, keys):
        if not isinstance(content, dict):
            return {(*keys, re.sub(r"tmp\w{8}", "", json.dumps(content)))}
        return {leaf for key, value in content.items() for leaf in flat(value, (*keys, key))}

    contents = [json.loads(file.read_bytes()) for file in Path(app.temporaryPath).rglob("*.json")]
    job.cancel()
    return {leaf for content in contents if isinstance(content, dict) for leaf in flat(content, ())}


def test_each_method_keeps_its_parameters():
    for path, signature in METHODS.items():
        unnamed = assert_takes_the_same_calls(method_of(path), signature)
        assert not unnamed or path in STARTS, f"{path} takes **options now, and no test calls it with them."
    for path in STARTS:
        assert_takes_the_same_calls(method_of(waiting(path)), METHODS[path])


@pytest.mark.parametrize("path", STARTS)
def test_a_job_starts_with_every_keyword_and_keeps_its_defaults(app, values, path):
    start, required = method_of(path), required_values(path, values)
    job = start(**all_values(path, values))
    assert (missing(job, "job"), job.running) == ([], True)
    job.cancel()
    assert (job.running, job.result) == (False, None)

    plain = settings_given(app, start(**required))
    defaults = {name: NEW_DEFAULTS.get(name, value) for name, value in defaults_of(METHODS[path]).items()}
    assert set() < plain <= settings_given(app, start(**required, **defaults))
    # Otherwise, a keyword that it has forgotten could pass.
    with pytest.raises((TypeError, corelib.ChronoRegError), match="no_such_option"):
        start(**required, no_such_option=1)


@pytest.mark.parametrize("path", STARTS)
def test_the_method_that_waits_takes_every_keyword_too(app, values, path, monkeypatch):
    monkeypatch.setattr(app, "processEvents", slicer.mrmlScene.Clear)
    with pytest.raises(corelib.ChronoRegError, match="cancelled"):
        method_of(waiting(path))(**all_values(path, values))


@pytest.mark.parametrize(
    ("scene", "path", "kind"),
    [
        ("scene-1", "OptFlowTunerLogic.lastResult", "registration"),
        ("scene-curriculum-1", "CurriculumRegLogic.lastResult", "registration"),
        ("scene-curriculum-1", "CurriculumRegLogic.lastTraining", "training"),
        ("scene-comparison-1", "LongitudinalCompareLogic.lastResult", "comparison"),
        ("scene-comparison-1", "LongitudinalCompareLogic.lastTraining", "training"),
    ],
)
def test_a_stored_scenes_results_keep_their_members(scene, path, kind):
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / f"Testing/stored/{scene}.mrb"), True)
    assert (missing(method_of(path)(), kind), missing(logic_of(path), "logic")) == ([], [])


def test_a_sequences_result_keeps_its_members(logic, values):
    assert missing(logic.registerSequence(values["volumes"], preset="fast", consistency=False), "sequence") == []
