import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, ndimage

from corelib.curriculum import diffusion, local_correlation, warp
from corelib.curriculum.filters import enlarged
from corelib.learned.losses import soft_dice
from corelib.learned.warping import integrated, jacobian, voxel_indices


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).random(shape, np.float32))


def test_warping_agrees_with_scipy_and_a_zero_field_is_the_identity():
    image, field = noise(1, 1, 7, 10, 9), 6 * noise(1, 3, 7, 10, 9, seed=1) - 3
    wanted = ndimage.map_coordinates(image[0, 0], np.indices((7, 10, 9)) + field[0].numpy(), order=1, mode="nearest")
    assert_allclose(warp(image, field)[0, 0], wanted, atol=1e-5)
    assert_allclose(warp(image, 0 * field), image, atol=1e-6)


def test_enlarging_agrees_with_torch():
    stack = noise(2, 3, 4, 5, 6)
    wanted = torch.nn.functional.interpolate(stack, scale_factor=2, mode="trilinear")[..., :7, :, :11]
    assert_allclose(enlarged(stack, (7, 10, 11)), wanted, atol=1e-6)


def test_a_velocity_that_would_fold_integrates_to_its_exponential():
    matrix = np.array([[-1.3, 0.2, 0], [-0.2, -0.1, 0.1], [0, -0.1, -0.2]], np.float32)
    places = voxel_indices(torch.zeros(1, 1, 15, 15, 15)) - 7

    def linear(slopes):
        return torch.einsum("ab,nbzyx->nazyx", torch.tensor(slopes, dtype=torch.float32), places)

    field, inner = integrated(linear(matrix)), (..., *[slice(3, -3)] * 3)
    assert_allclose(field[inner], linear(linalg.expm(matrix) - np.eye(3))[inner], atol=0.05)
    assert_allclose(jacobian(linear(matrix)), np.linalg.det(np.eye(3) + matrix), atol=1e-4)
    assert jacobian(linear(matrix)).max() < 0 < jacobian(field).min()


def test_lncc_is_the_squared_correlation_in_each_window():
    first = noise(1, 1, 6, 7, 8)
    second = first + noise(1, 1, 6, 7, 8, seed=1)
    found = local_correlation(first, second, window=5)[0, 0]
    for index in np.ndindex(found.shape):
        box = (0, 0, *(slice(max(at - 2, 0), at + 3) for at in index))
        assert found[index] == pytest.approx(np.corrcoef(first[box].ravel(), second[box].ravel())[0, 1] ** 2, abs=1e-3)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-3, 4), st.floats(-30, 30), st.booleans())
def test_lncc_does_not_depend_on_units_or_precision_and_is_zero_where_flat(power, offset, half):
    first, second = noise(1, 1, 8, 8, 16), noise(1, 1, 8, 8, 16, seed=1)
    first[..., 8:] = 1
    scaled = ((first + offset) * 10**power).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        found = local_correlation(scaled, first + second, window=5)
    assert_allclose(found.detach(), local_correlation(first, first + second, window=5), atol=1e-3)
    assert 0 <= found.min() <= found[..., 11:].max() < 1e-4 < found.max() <= 1
    assert torch.autograd.grad(found.sum(), scaled)[0].isfinite().all()


def test_blank_images_score_zero():
    assert not local_correlation(torch.zeros(1, 1, 4, 4, 4), torch.ones(1, 1, 4, 4, 4)).any()


def test_diffusion_is_a_mean_over_components_and_axes():
    field = torch.zeros(1, 3, 4, 5, 6)
    field[:, 1] = 3 * torch.arange(6.0)
    assert diffusion(field) == pytest.approx(1)


def test_soft_dice_and_its_gradient_agree_with_one_hot_volumes():
    fixed, moving = ((5 * noise(6, 7, 8, seed=seed)).long() for seed in (0, 1))
    fixed[fixed == 2] = 0
    field = (4 * noise(1, 3, 6, 7, 8, seed=2) - 2).requires_grad_()
    warped = {label: warp((moving == label)[None, None], field) for label in (1, 3, 4)}
    wanted = sum(2 * (own * (fixed == k)).sum() / (own.sum() + (fixed == k).sum()) for k, own in warped.items()) / 3
    found = soft_dice(fixed, moving, voxel_indices(field) + field, 6)
    assert found.item() == pytest.approx(wanted.item())
    assert_allclose(*(torch.autograd.grad(value, field)[0] for value in (found, wanted)), atol=1e-7)
