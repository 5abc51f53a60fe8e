"""Learning from registered visits, whose dark core grows by less than a pixel of the network's view."""

import itertools
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import corelib
from corelib.longitudinal import compare, load, train
from corelib.longitudinal.deformation import FEATURES, Aligner, new_aligner, registrations
from corelib.longitudinal.viewport import Viewport
from corelib.settings import flow

OPTIONS = {"side": 16, "batch_size": 8, "epochs": 1, "device": "cpu", "intensities": "image", "deformation": "on"}


def head(subject, time):
    random = np.random.default_rng(subject)
    texture, core = ndimage.gaussian_filter(random.normal(size=(40, 40)), 1.5), random.uniform(4, 7) * 1.12**time
    distance = np.hypot(*np.indices((40, 40)) - 19.5)
    image = (17 - distance).clip(0, 1) * (1 + texture) * (distance - core).clip(0.3, 1)
    return image + np.random.default_rng([subject, time]).normal(0, 0.01, image.shape)


def heads():
    splits = ["train"] * 5 + ["val"] * 2 + ["test"] * 3
    return [
        corelib.CohortRow(subject=str(subject), image=head(subject, time), time=time, split=split)
        for subject, split in enumerate(splits)
        for time in (0, 1)
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deformation")
    return train(heads(), folder, **OPTIONS), folder


def test_it_learns_from_the_deformation_and_its_files_give_the_same_scores(trained):
    training, folder = trained
    assert training.evaluation["accuracy"]["value"] == 1
    untrained = training.evaluation["rivals"]["untrained"]
    assert (untrained["rises"], untrained["accuracy"]["value"], untrained["pairs"]) == (True, 1, 3)
    found = compare(load(folder), [one.row.image for one in training.predictions[:2]])
    assert found.scores == pytest.approx([one.score for one in training.predictions[:2]], rel=1e-4)
    assert np.hypot(*np.subtract(np.unravel_index(found.maps[1].array.argmax(), (40, 40)), 19.5)) < 10


def test_the_order_of_the_visits_changes_no_score(trained):
    images = [head(20, time) for time in range(3)]
    scores = compare(trained[0].model, images, map="paper").scores
    assert 0 < scores[1] < scores[2]
    turned = compare(trained[0].model, [images[k] for k in (2, 0, 1, 2)], map="paper").scores
    assert turned == pytest.approx([scores[k] - scores[2] for k in (2, 0, 1, 2)], abs=1e-12)


@pytest.mark.parametrize("count", [2, 5, 8])
def test_the_pairs_give_back_each_visits_own_value(count, monkeypatch):
    class Known:
        def __init__(self, first, other):
            # With a bias of the kind that registering one way has.
            self.features = lambda: np.full(FEATURES, other[0] - first[0] + 0.3)

    calls = itertools.count()
    monkeypatch.setattr(Aligner, "aligned", lambda _, *pair: (next(calls), Known(*pair))[1])
    values = np.random.default_rng(count).random((count, 1)) / 100
    found = new_aligner(Viewport((8, 8), 1, 8)).deformations(list(values)).features
    assert found[:, :1] == pytest.approx(values - values.mean(), abs=1e-6)
    assert next(calls) == registrations(count) <= 8 * count


def test_a_changed_preset_changes_no_score_and_a_changed_registration_is_reported(trained, monkeypatch, caplog):
    images, model = [head(21, 0), head(21, 1)], trained[0].model
    scores = compare(model, images, map="paper").scores
    monkeypatch.setitem(flow.PRESETS, "default", flow.PRESETS["fast"])
    assert (compare(model, images, map="paper").scores, "registers differently" in caplog.text) == (scores, False)
    monkeypatch.setattr("corelib.longitudinal.deformation._LARGE_GROWTH", 0.2)
    compare(model, images, map="paper")
    assert "registers differently" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [{"deformation": None}, {"mixes": [{"window": None, "weights": {}}]}, {"looks": 1}, {"limits": {"gain": 1}}],
)
def test_a_damaged_part_is_refused(trained, tmp_path, damage):
    path = shutil.copytree(trained[1], tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(corelib.ChronoRegError, match="damaged"):
        load(path.parent)


def test_the_test_subjects_do_not_reach_the_mix(trained, tmp_path):
    rows = [replace(row, time=-row.time) if row.split == "test" else row for row in heads()]
    training = train(rows, tmp_path, **OPTIONS)
    assert training.model.description["mixes"] == trained[0].model.description["mixes"]
    assert training.evaluation["accuracy"]["value"] == 0


def test_a_model_of_format_2_still_gives_its_scores(tmp_path, caplog):
    with tarfile.open(Path(__file__).parents[1] / "stored/comparison-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected, images = json.loads((tmp_path / "expected.json").read_text()), np.load(tmp_path / "images.npy")
    found = compare(load(tmp_path / "model"), list(images), covariates=expected["covariates"], map="paper")
    assert found.scores == pytest.approx(expected["scores"], rel=5e-3)
    assert "registers differently" not in caplog.text
