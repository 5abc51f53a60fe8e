"""The curriculum against the paper's equations, written out plainly."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage

from corelib import ChronoRegError
from corelib.curriculum import Curriculum, local_correlation, schedules

IMAGE = torch.from_numpy(np.random.default_rng(0).random((1, 1, 5, 6, 7), np.float32))


class Scaling(torch.nn.Module):
    """The sum of its field depends on each fixed voxel by exactly `gain`."""

    gain = 1.0

    def forward(self, moving, fixed):
        return torch.cat([self.gain * fixed, moving, moving], 1)


def advanced(steps, total=500, **options):
    """At the epoch `steps` of the paper's 500."""
    curriculum = Curriculum(Scaling(), steps=total, **options)
    for _ in range(steps + 1):
        curriculum.step(IMAGE, "a")
    return curriculum


def gradient(curriculum, similarity):
    similarity = similarity.clone().requires_grad_()
    loss = curriculum.loss(similarity)
    return loss.item(), torch.autograd.grad(loss, similarity)[0]


@pytest.mark.parametrize(("epoch", "sigma"), [(0, 1), (75, 0.75), (150, 0.5), (300, 0), (499, 0)])
def test_blur_follows_equation_10(epoch, sigma):
    image = torch.zeros(1, 1, 21, 21, 21)
    image[0, 0, 10, 10, 10] = 1
    wanted = ndimage.gaussian_filter(image[0, 0].numpy(), sigma, truncate=5)
    assert_allclose(advanced(epoch, parts="blur").blur(image)[0, 0], wanted, atol=1e-5)


def test_voxel_weights_follow_equations_5_to_9():
    network, gains = Scaling(), np.random.default_rng(1).random((4, *IMAGE.shape[2:]), np.float32)
    gains[:, 0] = 0.5
    variance = np.sqrt(((gains - gains.mean(0)) ** 2).sum(0) / 4).ravel()
    ranks = np.array([(variance > own).sum() + ((variance == own).sum() + 1) / 2 for own in variance])
    first = ranks / ranks.sum()
    factor, weights = (1 / len(ranks) / first) ** (1 / 200), first
    curriculum = Curriculum(network, steps=500, parts="voxel")
    for epoch in range(320):
        network.gain = torch.from_numpy(gains[epoch // 25 % 4])
        curriculum.step(IMAGE, "a")
        wanted = weights / weights.sum() if 100 <= epoch <= 300 else np.full(len(ranks), 1 / len(ranks))
        assert_allclose(-gradient(curriculum, IMAGE)[1].flatten(), wanted, rtol=1e-4)
        weights = weights * factor if epoch >= 100 else weights
    assert_allclose(curriculum.difficulty("a").flatten(), variance, atol=1e-6)


def test_a_large_images_difficulty_is_kept_coarse_and_stays_in_place():
    network, image = Scaling(), torch.ones(1, 1, 70, 61, 50)
    curriculum = Curriculum(network, steps=10, parts="voxel")
    for step in range(3):
        network.gain = 1 + step * torch.arange(50.0)
        curriculum.step(image, 0)
    weights = -gradient(curriculum, image)[1][0, 0] * image.numel()
    assert curriculum.difficulty(0).shape == (35, 31, 25)
    assert_allclose(weights[33, 30, 1:-1], np.linspace(2, 0, 101)[1::2][1:-1], atol=0.01)


def test_the_papers_table_of_tolerances():
    ends, values = (3, 5, 30, 100, 200, 300, 400, 500), (0.24, 0.26, 0.28, 0.3, 0.31, 0.32, 0.34, 0.38)
    wanted = [next(value for end, value in zip(ends, values, strict=True) if epoch < end) for epoch in range(500)]
    assert [schedules.paper_tolerance(epoch / 500) for epoch in range(500)] == wanted


def test_each_pair_has_a_hinge_of_its_own_as_in_equation_11():
    curriculum = Curriculum(Scaling(), steps=500, parts="tolerance", tolerance_schedule="paper")
    curriculum.step(IMAGE.expand(2, -1, -1, -1, -1), torch.tensor([4, 5]))
    loss, slopes = gradient(curriculum, torch.cat([0.2 * IMAGE, IMAGE]))
    assert loss == pytest.approx((max(0.24 - 0.2 * IMAGE.mean(), 0) + max(0.24 - IMAGE.mean(), 0)) / 2)
    assert (bool(slopes[0].all()), bool(slopes[1].any())) == (True, False)


def test_with_squared_errors_the_hinge_is_equation_12():
    curriculum = advanced(0, parts="tolerance", similarity="mse")
    for error in np.linspace(0.1, 0.6, 51):
        curriculum.loss(torch.full_like(IMAGE, error))
    assert curriculum.tolerance == pytest.approx(0.2)
    assert gradient(curriculum, torch.full_like(IMAGE, 0.5))[0] == pytest.approx(0.3)
    assert gradient(curriculum, torch.full_like(IMAGE, 0.1))[0] == 0


def test_the_gate_ignores_the_voxel_weights():
    network = Scaling()
    curriculum = Curriculum(network, steps=10, tolerance_schedule="paper")
    for step in range(3):
        network.gain = step * IMAGE
        curriculum.step(IMAGE, "a")
    # Hard voxels match well and weigh little, so only the plain mean meets the tolerance of 0.31.
    assert not gradient(curriculum, 0.33 * IMAGE / IMAGE.mean())[1].any()
    assert gradient(curriculum, 0.29 * (1 - IMAGE) / (1 - IMAGE).mean())[1].all()


def test_the_calibrated_hinge_idles_on_a_fifth_at_first_and_never_at_the_end(caplog):
    curriculum, idle = Curriculum(Scaling(), steps=2000, parts="tolerance"), []
    for level in np.random.default_rng(2).uniform(0.6, 0.9, 2000):
        curriculum.step(IMAGE, "a")
        idle.append(not gradient(curriculum, torch.full_like(IMAGE, level))[1].any())
    assert [np.mean(idle[20:420]), np.mean(idle[800:1200])] == pytest.approx([0.18, 0.1], abs=0.04)
    assert not any(idle[-90:])
    assert caplog.text == ""


def test_a_mostly_idle_hinge_and_too_short_a_run_are_reported_once(caplog):
    curriculum = Curriculum(Scaling(), steps=300, tolerance_schedule="paper")
    for step in range(150):
        curriculum.step(IMAGE, step)
        curriculum.loss(IMAGE)
    assert [caplog.text.count(text) for text in ("already meet the tolerance", "at least 10 epochs")] == [1, 1]


def test_without_parts_nothing_changes():
    curriculum = advanced(120, parts="none")
    assert curriculum.blur(IMAGE) is IMAGE
    assert curriculum.loss(IMAGE) == pytest.approx(-IMAGE.mean())


def test_a_probe_leaves_the_network_alone():
    network = torch.nn.Sequential(torch.nn.BatchNorm3d(1), torch.nn.Dropout(), torch.nn.Conv3d(1, 3, 1).eval())
    state = torch.get_rng_state()
    Curriculum(network, steps=10, predict=lambda moving, fixed: network(moving - fixed)).step(IMAGE, "a")
    assert [layer.training for layer in network] == [True, True, False]
    assert (network[0].num_batches_tracked, network[2].weight.grad) == (0, None)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda own: own.step(IMAGE.flip(2), "a"), "before any augmentation"),
        (lambda own: own.step(IMAGE, ["a", "b"]), "a key for each image"),
        (lambda own: Curriculum(Scaling(), steps=5, predict=lambda *pair: pair).step(IMAGE, 1), "Give a predict"),
        (lambda own: own.loss(IMAGE.mean()), "Do not average"),
        (lambda own: Curriculum(Scaling(), steps=5).loss(IMAGE), "Call step"),
        (lambda own: Curriculum(Scaling(), steps=5, parts="blur,voxle"), "some of voxel,blur,tolerance"),
        (lambda own: Curriculum(Scaling(), steps=5, similarity="mse", tolerance_schedule="paper"), "values of LNCC"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ChronoRegError, match=message):
        misuse(advanced(0, total=10))


@pytest.mark.filterwarnings("ignore:monai")
def test_the_manuals_example_trains_monais_network():
    manual = (Path(__file__).parents[2] / "docs/curriculum.md").read_text(encoding="utf-8")
    distance = (torch.stack(torch.meshgrid([torch.arange(16.0)] * 3, indexing="ij")) - 7.5).norm(dim=0)
    balls = [torch.sigmoid(radius - distance)[None] for radius in (3, 4, 5, 6)]
    dataset = [(f"scan {number}", balls[number - 2], balls[number]) for number in range(4)]
    torch.manual_seed(0)
    names = {"loader": torch.utils.data.DataLoader(dataset, 2), "epochs": 15}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    moving, fixed = balls[0][None], balls[2][None]
    before, after = (local_correlation(image, fixed).mean() for image in (moving, names["network"](moving, fixed)[0]))
    assert 1 - after < 0.7 * (1 - before)
    assert names["curriculum"].difficulty("scan 3").std() > 0


def test_the_plateau_pace_waits_while_the_similarity_rises_and_survives_a_checkpoint():
    def sigmas(level):
        found, curriculum = [], Curriculum(Scaling(), steps=200, parts="blur", pace="plateau")
        for step in range(200):
            if step == 47:
                state, curriculum = (
                    curriculum.state_dict(),
                    Curriculum(Scaling(), steps=200, parts="blur", pace="plateau"),
                )
                curriculum.load_state_dict(state)
            curriculum.step(IMAGE, "a")
            found.append(curriculum.blur_sigma)
            curriculum.loss(torch.full_like(IMAGE, level(step)))
        return found

    # A stage lasts at least two windows of 5 steps, and at most 30 steps.
    assert_allclose(sigmas(lambda step: 0.5), (1 - np.arange(200) // 10 / 6).clip(0))
    assert_allclose(sigmas(lambda step: step / 200), (1 - np.arange(200) // 30 / 6).clip(0))
    with pytest.raises(ChronoRegError, match="another pace than plateau"):
        advanced(0, pace="plateau").load_state_dict(advanced(0).state_dict())
