"""A trained model on images that it has not seen."""

import itertools
import json
import shutil
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

import corelib
from corelib.longitudinal import Model, PaIRNet, compare, load, maps
from corelib.longitudinal.viewport import Viewport
from corelib.preprocessing.picture import as_picture
from corelib.samples import tumour_visits
from Testing.scenes import awkward_grid


@pytest.fixture(scope="module")
def model(trained_tumours):
    return load(trained_tumours)


@pytest.fixture(scope="module")
def visits():
    return list(tumour_visits(1, seed=2))


@pytest.mark.parametrize("kind", ["evidence", "paper"])
def test_identical_images_give_zero_and_an_empty_map(model, visits, kind):
    found = compare(model, [visits[0].image] * 2, map=kind)
    assert (found.scores, [change.array.any() for change in found.maps]) == ([0, 0], [False, False])


def test_scores_do_not_depend_on_order_or_company(model, visits):
    images = [visit.image for visit in visits[:3]]
    scores = compare(model, images).scores
    for a, b in itertools.permutations(range(3), 2):
        assert compare(model, [images[a], images[b]]).scores == [0, pytest.approx(scores[b] - scores[a], abs=1e-12)]


def test_each_map_peaks_in_its_own_images_tumour(model, visits):
    for order in (visits, visits[::-1]):
        found = compare(model, [order[0].image, order[-1].image])
        assert (found.scores[1] > 0) == (order is visits)
        for change, visit in zip(found.maps, (order[0], order[-1]), strict=True):
            assert ndimage.binary_dilation(visit.tumour.array, iterations=6).flat[change.array.argmax()]


class BrightArea(PaIRNet):
    """Its score is the area in mm² of what is brighter than tissue."""

    def score(self, images):
        return ((images - 1.1) / 0.2).clamp(0, 1).mean(dim=(1, 2, 3)) * 200**2


def test_a_stable_lesion_stays_dark_and_a_map_is_as_bright_as_the_change_is_large(model):
    # Not the trained network: it never saw two lesions, so its answer to them hangs on the CPU's rounding.
    viewport = asdict(Viewport((100, 100), 1, 100, pixel_mm=2, window=(0, 180)))
    known = Model(networks=[BrightArea()], description={**model.description, "frame": viewport, "usual_change": 600})
    brain = next(tumour_visits(1, seed=2, nuisance=False))
    distance = np.hypot(*(np.indices(brain.image.grid.shape).T - (55, 100)).T)
    before = np.roll(np.where(distance < 10, 240, brain.image.array), (8, -6), (0, 1))
    for radius in (13, 16, 20):
        after = np.where(distance < radius, 240, brain.image.array)
        found = compare(known, [corelib.Volume(array, brain.image.grid) for array in (before, after)])
        change, grown_mm2 = found.maps[1].array, np.pi * (radius**2 - 10**2)
        assert found.scores[1] == pytest.approx(grown_mm2, rel=0.15)
        assert change[distance < radius].max() == change.max() == pytest.approx(min(grown_mm2 / 600, 1), rel=0.15)
        assert change[brain.tumour.array > 0].max() < 0.1 * change.max()


def test_noise_stays_faint(model, visits):
    image = visits[0].image
    noisy = corelib.Volume(image.array + np.random.default_rng(0).normal(0, 2, image.grid.shape), image.grid)
    assert compare(model, [image, noisy]).maps[1].array.max() < 0.15


def test_the_way_an_image_is_stored_changes_nothing(model, visits):
    first, last = visits[0].image, visits[-1].image
    plain = compare(model, [first, last])
    grid = corelib.Grid(shape=(1, 200, 200), spacing_mm=(1, 1, 5), direction=[[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    turned = compare(model, [first, corelib.Volume(3.0 * last.array[:, ::-1].T[None] - 100, grid)])
    assert turned.scores == pytest.approx(plain.scores, rel=1e-3)
    assert turned.maps[1].grid == grid
    assert abs(turned.maps[1].array[0].T[:, ::-1] - plain.maps[1].array).max() < 0.02
    fine = corelib.Volume(last.array.repeat(2, 0), corelib.Grid(shape=(400, 200), spacing_mm=(1, 0.5)))
    assert compare(model, [first, fine]).scores == pytest.approx(plain.scores, rel=0.02)


def test_a_view_goes_back_to_any_grid():
    grid = awkward_grid()
    place = np.array(grid.shape) // 2 + (2, -3, 4)
    blob = np.exp(-np.square(np.indices(grid.shape).T - place).sum(-1).T / 18)
    picture = as_picture(corelib.Volume(blob, grid))
    viewport = Viewport((32, 36, 40), 1, 40, pixel_mm=grid.extent_mm.max() / 36, window=(0, 1))
    back = viewport.returned(viewport.view(picture)[0], picture)
    assert (back.grid, ndimage.center_of_mass(back.array)) == (grid, pytest.approx(place, abs=0.1))


def test_a_small_dark_lesion_does_not_change_the_window_as_it_grows():
    distance, noise = np.hypot(*np.indices((256, 256)) - 128), np.random.default_rng(0).normal(0, 4, (256, 256))
    small, large = (
        Viewport((64, 64), 1, 64).own_window(as_picture(200 - 120 * (distance < r) + noise)) for r in (12, 40)
    )
    assert small == pytest.approx(large, abs=4)


def test_the_papers_map_is_its_formula(model):
    views, network = torch.rand(2, 1, 32, 32, generator=torch.manual_seed(0)), model.networks[0]
    own, other = network.backbone(views).numpy()
    weights = abs(network.head.weight[0].numpy() * (own - other).mean(axis=(1, 2)))
    plain = ndimage.zoom(np.einsum("c,cyx->yx", weights, own), 4, order=1, mode="nearest", grid_mode=True)
    assert maps.paper_map([network], views[:1], views[1:]) == pytest.approx(
        (plain - plain.min()) / np.ptp(plain), abs=1e-3
    )


def test_it_warns_of_what_may_pass_for_change(model, visits, caplog):
    image = visits[0].image
    # Like the model's own, which have no nuisance.
    compare(model, [visit.image for visit in tumour_visits(1, seed=2, nuisance=False)][:2])
    assert "Image" not in caplog.text
    cut = corelib.Volume(image.array[:150], corelib.Grid(shape=(150, 200), spacing_mm=(1, 1)))
    metres = corelib.Volume(image.array, corelib.Grid(shape=(200, 200), spacing_mm=(0.3, 0.3)))
    noise = corelib.Volume(np.random.default_rng(0).random((200, 200)), image.grid)
    compare(model, [image, cut, metres, image.array, noise])
    for text in (
        "2 differs from the first image in coverage",
        "3 is 0.3 times as long",
        "4 has no pixel size",
        "5 looks unlike",
    ):
        assert f"Image {text}" in caplog.text


def test_mistakes(model, visits, awkward):
    image = visits[0].image
    for images, message in (
        ([image], "at least two"),
        ([image, awkward], "Image 2: It is 3D, but the model's images are 2D"),
        ([image, np.ones((9, 9))], "Image 2: The image has one value everywhere"),
        (["a.png", "b.png"], "a.png: There is no such file"),
    ):
        with pytest.raises(corelib.ChronoRegError, match=message):
            compare(model, images)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"kind": "registration"}, "not a model for comparison"),
        ({"frame": {}}, "damaged"),
    ],
)
def test_a_wrong_model_is_refused(trained_tumours, tmp_path, change, message):
    path = shutil.copytree(trained_tumours, tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(corelib.ChronoRegError, match=message):
        load(path.parent)


def test_a_model_and_a_result_of_format_1_still_agree(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/comparison-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    found = compare(load(tmp_path / "model"), [corelib.read_image(tmp_path / f"{k}.png") for k in (1, 2)])
    assert found.scores == pytest.approx(json.loads((tmp_path / "result/result.json").read_text())["scores"], rel=1e-4)
    assert abs(found.maps[1].array - corelib.read_volume(tmp_path / "result/change_2.nrrd").array).max() < 0.02


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no usable GPU.")
def test_the_gpu_agrees(tmp_path, visits):
    rows = [corelib.CohortRow(subject=v.subject, image=v.image, time=v.time) for v in tumour_visits(12, side=32)]
    model = corelib.longitudinal.train(rows, tmp_path, epochs=20, folds=1, device="cuda").model
    cpu, gpu = (compare(model, [visits[0].image, visits[-1].image], device=name) for name in ("cpu", "cuda"))
    assert gpu.scores == pytest.approx(cpu.scores, rel=0.02)
    assert abs(gpu.maps[1].array - cpu.maps[1].array).max() < 0.05
