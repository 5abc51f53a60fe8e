"""What users stored with a release must open in every later one. Never regenerate these examples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import corelib
from corelib.io.params import read_params
from corelib.settings.flow import parameter_values
from corelib.settings.registration import RegistrationSettings

EXAMPLE = Path(__file__).parent / "stored/registration-1"


def test_a_result_folder_of_format_1_opens_whole():
    result = EXAMPLE / "result"
    field, record = corelib.read_field(result), json.loads((result / "result.json").read_text())
    warped = field.warp(corelib.read_volume(EXAMPLE / "moving.nrrd"))
    assert_allclose(warped.array, corelib.read_volume(result / "warped.nrrd").array, atol=0.01)
    assert_allclose(field.jacobian().array, corelib.read_volume(result / "jacobian.nrrd").array, atol=1e-4)
    assert_allclose(field.to_moving([[0, 0, 0]]), [[40, 0, 0]], atol=1e-6)
    fixed, moving = (corelib.read_landmarks(EXAMPLE / name).points_mm for name in ("fixed.csv", "moving.csv"))
    assert np.linalg.norm(field.to_moving(fixed) - moving, axis=1).mean() == pytest.approx(record["tre_mm"]["mean"])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_parameter_file_of_format_1_keeps_its_values(preset):
    path = EXAMPLE / "result/params.json"
    resolved = parameter_values(RegistrationSettings(preset=preset, params=read_params(path, preset)).parameters)
    assert resolved.items() >= json.loads(path.read_text())["params"].items()


def test_a_tuned_folder_of_format_1_opens_whole():
    result = EXAMPLE.parent / "tuning-1/result"
    field, record = corelib.read_field(result), json.loads((result / "result.json").read_text())
    fixed, moving = (corelib.read_landmarks(EXAMPLE / name).points_mm for name in ("fixed.csv", "moving.csv"))
    assert np.linalg.norm(field.to_moving(fixed) - moving, axis=1).mean() == pytest.approx(record["tre_mm"]["mean"])
    warped = field.warp(corelib.read_volume(EXAMPLE / "moving.nrrd"))
    assert_allclose(warped.array, corelib.read_volume(result / "warped.nrrd").array, atol=0.01)
    assert_allclose(field.jacobian().array, corelib.read_volume(result / "jacobian.nrrd").array, atol=1e-4)
    assert read_params(result / "params.json", "default").items() >= record["tuning"]["best"]["params"].items()


def test_a_model_of_format_1_gives_the_same_field_and_its_checkpoint_resumes(tmp_path, caplog):
    """Its tensors were rounded coarsely, so that they compress."""
    shutil.unpack_archive(EXAMPLE.parent / "model-1.tar.xz", tmp_path, filter="data")
    fixed, moving = (corelib.read_volume(tmp_path / name) for name in ("003.nrrd", "004.nrrd"))
    points, wanted = np.hsplit(np.loadtxt(tmp_path / "points.txt"), 2)
    field = corelib.register(fixed, moving, model=tmp_path / "model", device="cpu").field
    assert_allclose(field.to_moving(points), wanted, atol=0.1)
    settings = corelib.curriculum.load(tmp_path / "model").description["settings"]
    with caplog.at_level("INFO", "corelib"):
        training = corelib.curriculum.train(
            corelib.read_cohort(tmp_path / "cohort.csv"), tmp_path / "model", **settings
        )
    assert ("Resuming after epoch 18" in caplog.text, training.history[-1]["epoch"]) == (True, 20)
