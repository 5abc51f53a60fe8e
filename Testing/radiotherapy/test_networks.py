"""A trained network in place of optical flow, in a batch and in a study."""

import os
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import corelib
from corelib.samples import organ_cohort
from Testing.radiotherapy.tools import chronoreg, record, refused

pytestmark = pytest.mark.unreported


@pytest.fixture
def organs(_in_its_own_folder):
    """Two subjects on one grid, as a study's phases are."""
    first, second = (row.image for row in organ_cohort(2, seed=7))
    volumes = [first, corelib.register(first, second, init="centre", params={"smoothness": 100}).field.warp(second)]
    for name, volume in zip(("00", "50"), volumes, strict=True):
        corelib.write_volume(volume, f"study/{name}.nrrd")
    Path("pairs.csv").write_text("name,fixed,moving\none,study/00.nrrd,study/50.nrrd\n")
    return volumes


@pytest.mark.usefixtures("unjudged")
def test_a_batch_gives_the_networks_field_and_notices_another_model(organs, trained_organs, batch_here):
    shutil.copytree(trained_organs, "model")
    command = "batch", "pairs.csv", "--no-uncertainty", "--out", "run", "--model", "model/model.json"
    chronoreg(*command)
    assert_array_equal(
        corelib.read_field("run/one").vectors_mm, corelib.register(*organs, model="model").field.vectors_mm
    )
    assert not Path("run/one/params.json").exists()
    batch_here()
    assert "still to do" not in chronoreg(*command)
    assert "refine was False" in refused(*command, "--refine")
    assert "model was" in refused(*command[:-2])
    os.utime(weights := Path("model/weights.safetensors"), (0, weights.stat().st_mtime + 5))
    assert "1 of 1 pairs are still to do" in chronoreg(*command)


def test_a_batch_refuses_a_bad_model_and_tuning_one_before_it_writes(organs, trained_organs):
    command = "batch", "pairs.csv", "--out", "run", "--model"
    assert "no model.json" in refused(*command, "study")
    assert "Only optical flow can be tuned" in refused(*command, trained_organs, "--tune")
    assert not Path("run").exists()


@pytest.mark.usefixtures("unjudged")
def test_a_studys_phases_get_the_networks_fields(organs, trained_organs):
    chronoreg("phases", "study", "--out", "run", "--model", trained_organs, "--refine")
    expected = corelib.register(*organs, model=trained_organs, refine=True, init="none").field
    assert_array_equal(corelib.read_field("run/50").vectors_mm, expected.vectors_mm)
    assert not corelib.read_field("run/00").vectors_mm.any()
    assert [record(Path("run", name))["settings"]["params"]["method"] for name in ("", "00", "50")] == ["network"] * 3
    assert record(Path("run/50"))["quality"]["checks"]["consistency_mm"]["status"] != "not measured"
