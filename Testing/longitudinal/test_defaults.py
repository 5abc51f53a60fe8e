"""What validation chooses, covariates, and ImageNet weights."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import corelib
from corelib.longitudinal import PaIRNet, compare, load, train
from corelib.longitudinal.dataset import read_dataset
from corelib.longitudinal.mixing import Mixer
from corelib.longitudinal.pretrained import starting_weights
from corelib.progress import silent
from corelib.quality.ordering import ordered_pairs
from corelib.samples import tumour_visits
from corelib.settings.comparison import ComparisonTraining
from corelib.training.process_group import ProcessGroup
from corelib.training.tensor_files import read_tensors, write_tensors
from Testing.cli.test_comparison import record, run
from Testing.longitudinal.test_training import QUICK, discs

BRIEF = QUICK | {"epochs": 2}


def test_on_tumours_without_nuisance_it_does_not_lose_to_brightness_and_says_what_it_relies_on(tmp_path, caplog):
    visits = list(tumour_visits(20, side=48, nuisance=False))
    rows = [corelib.CohortRow(subject=own.subject, image=own.image, time=own.time, split=own.split) for own in visits]
    training = train(rows, tmp_path, **BRIEF | {"intensities": "auto"})
    rivals = {name: rival["accuracy"]["value"] for name, rival in training.evaluation["rivals"].items()}
    assert training.evaluation["accuracy"]["value"] >= rivals["brightness"] > rivals["network"]
    assert {row["intensities"] for row in training.history} == {"image", "cohort"}
    first, later = training.predictions[:2]
    assert compare(load(tmp_path), [first.row.image, later.row.image]).scores[1] == pytest.approx(later.score, rel=1e-4)
    assert "calibrated" not in caplog.text
    compare(training.model, [first.row.image, corelib.Volume(1.1 * first.row.image.array, first.row.image.grid)])
    assert "by 10% throughout" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_no_network_however_good_or_bad_makes_the_mix_lose_to_brightness(seed):
    visits, random = list(tumour_visits(40, side=48, nuisance=False, seed=seed)), np.random.default_rng(seed)
    rows = [corelib.CohortRow(subject=own.subject, image=own.image, time=own.time, split=own.split) for own in visits]
    dataset = read_dataset(rows, ComparisonTraining(side=16), ProcessGroup(torch.device("cpu")), silent)
    mixer, radii = Mixer(dataset, 0), np.array([own.radius_mm for own in visits])
    cue, (later, earlier) = (
        mixer.cue(dataset.brightness[:, None]),
        ordered_pairs([r.subject for r in rows], dataset.truth),
    )
    tested = np.array(dataset.splits[0])[later] == "test"

    def in_order(scores):
        return (scores[later] > scores[earlier])[tested].sum()

    for error in np.geomspace(0.03, 10, 20):
        network = 3 * (radii + random.normal(0, error, len(rows)))
        assert mixer.rivals(cue, network)
        mix = mixer.mix(network, {"brightness": cue})
        assert in_order(mix["network"] * network + mix["brightness"] * dataset.brightness) >= in_order(
            dataset.brightness
        )


def test_where_the_gain_drifts_each_image_keeps_its_own_scale(tmp_path):
    random = np.random.default_rng(0)
    rows = [replace(row, image=row.image * random.uniform(0.5, 2) + random.normal(0, 3)) for row in discs()]
    training = train(rows, tmp_path, **BRIEF | {"intensities": "auto"})
    assert training.model.description["mixes"] == [{"window": None, "weights": {"network": [1]}}]
    assert {row["intensities"] for row in training.history} == {"image"}


def test_a_checkpoint_from_before_these_settings_resumes(tmp_path, caplog):
    def interrupt(fraction, activity):
        if fraction > 0.5:
            raise KeyboardInterrupt

    options = {"side": 16, "batch_size": 9, "folds": 1, "epochs": 4}
    with pytest.raises(KeyboardInterrupt):
        train(discs(8), tmp_path, progress=interrupt, intensities="image", **options)
    tensors, notes = read_tensors(path := tmp_path / "checkpoint.safetensors")
    for name in ("deformation", "pretrained", "pretrained_file"):
        del notes["identity"][name]
    write_tensors(tensors, path, notes)
    with caplog.at_level("INFO"):
        assert train(discs(8), tmp_path, **options).model.description["settings"]["intensities"] == "image"
    assert "Resuming after epoch" in caplog.text


def test_age_and_sex_explain_what_the_images_cannot(tmp_path):
    random, lines = np.random.default_rng(0), ["subject,image,score,Age,Sex"]
    for subject in range(40):
        sex, age = "FM"[subject % 2], random.uniform(60, 80)
        for visit, years in enumerate((0, random.uniform(1, 4))):
            np.save(tmp_path / f"{subject}_{visit}.npy", random.random((16, 16)))
            lines.append(f"{subject},{subject}_{visit}.npy,{years * (3 if sex == 'M' else 1)},{age + years},{sex}")
    (tmp_path / "table.csv").write_text("\n".join([*lines, "40,0_0.npy,1,n/a,F"]))
    model, images = tmp_path / "model", [tmp_path / f"0_{visit}.npy" for visit in (0, 1)]
    options = "--target", "score", "--covariates", "age,sex", "--epochs", 1, "--folds", 1, "--deformation", "off"
    assert "line 82 has no age" in run(
        "train-comparison", tmp_path / "table.csv", "--out", model, "--side", 16, *options
    )
    assert "The covariates alone" in (model / "report.html").read_text()
    run("compare", model, *images, "--out", tmp_path / "out", "--covariate-values", "Age=70, 72; sex=M")
    assert record(tmp_path / "out")["scores"] == [0, pytest.approx(6, abs=0.6)]
    model, images = load(model), list(map(np.load, images))
    assert compare(model, images, covariates={"age": [72, 70], "sex": "f"}).scores[1] == pytest.approx(-2, abs=0.6)
    for covariates, message in (
        (None, "needs the covariates age, sex"),
        ({"age": [70, 71, 72], "sex": "F"}, "2 images, but 3 values of age"),
        ({"age": "old", "sex": "F"}, "age must be a number"),
        ({"age": [70, 72], "sex": "X"}, "one of f, m"),
        ({"age": [70, 72], "sex": ["F", "M"]}, "same at each"),
    ):
        with pytest.raises(corelib.ChronoRegError, match=message):
            compare(model, images, covariates=covariates)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (lambda row: {"age": 60 + row.time}, "gives the order of the visits away"),
        (lambda row: {"sex": row.subject < "s02"}, "would cancel"),
        (lambda row: {"dose": 1} if row.time else None, "It has no dose"),
    ],
)
def test_useless_covariates_are_refused(tmp_path, covariates, message):
    with pytest.raises(corelib.ChronoRegError, match=message):
        train([replace(row, covariates=covariates(row)) for row in discs(4)], tmp_path, **BRIEF)


def plain_resnet18(weights, images):
    """By the names in timm's file. What is missing from `weights` is drawn."""

    def unit(values, convolution, norm, width, side, stride=1):
        fan = values.shape[1] * side**2
        kernel = weights.setdefault(f"{convolution}.weight", torch.randn(width, values.shape[1], side, side) / fan**0.5)
        mean, bias = (weights.setdefault(f"{norm}.{part}", torch.randn(width) / 9) for part in ("running_mean", "bias"))
        spread, scale = (
            weights.setdefault(f"{norm}.{part}", torch.rand(width) + 1) for part in ("running_var", "weight")
        )
        return functional.batch_norm(
            functional.conv2d(values, kernel, None, stride, side // 2), mean, spread, scale, bias
        )

    values = functional.max_pool2d(unit(images, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
    for stage, block in np.ndindex(4, 2):
        name, width, stride = f"layer{stage + 1}.{block}", 64 << stage, 2 if stage and not block else 1
        inner = unit(values, f"{name}.conv1", f"{name}.bn1", width, 3, stride).relu()
        skip = values if stride == 1 else unit(values, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, 2)
        values = (unit(inner, f"{name}.conv2", f"{name}.bn2", width, 3) + skip).relu()
    return values


@torch.no_grad()
def test_a_file_of_imagenet_weights_gives_its_own_features(tmp_path):
    torch.manual_seed(0)
    weights, grey = {}, torch.rand(1, 1, 40, 40)
    expected = plain_resnet18(weights, grey.expand(-1, 3, -1, -1))
    write_tensors(weights, path := tmp_path / "model.safetensors")
    settings, network = (
        ComparisonTraining(backbone="resnet18", pretrained_file=path),
        PaIRNet(backbone="resnet18").eval(),
    )
    network.backbone.load_state_dict(starting_weights(settings, 2, 1))
    assert torch.allclose(network.activations(grey), expected, atol=1e-4)
    write_tensors({"conv1.weight": weights["conv1.weight"]}, path)
    with pytest.raises(corelib.ChronoRegError, match=r"not a ResNet-18: its bn1\.weight"):
        train(discs(4), tmp_path / "model", backbone="resnet18", pretrained_file=path)


def test_imagenet_weights_that_cannot_be_had_or_used(monkeypatch):
    settings = ComparisonTraining(backbone="resnet18", pretrained=True)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for dimensions, message in ((2, "the extra 'imagenet'"), (3, "for 2D images")):
        with pytest.raises(corelib.ChronoRegError, match=message):
            starting_weights(settings, dimensions, 1)
    with pytest.raises(corelib.ChronoRegError, match="for the backbone resnet18"):
        replace(settings, backbone="small")
