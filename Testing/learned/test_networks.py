import hashlib
import itertools

import pytest
import torch
from torch.testing import assert_close

from corelib.curriculum import build_network
from corelib.learned.footprint import KEPT_BYTES
from corelib.learned.networks.hvit import HViT, _CrossLayer
from corelib.learned.networks.parts import Convolution, Head
from corelib.learned.networks.transmorph import TransMorph, _SwinBlock
from corelib.learned.warping import jacobian

NAMES = ("pyramid", "voxelmorph", "transmorph", "hvit")
WINDOW, ENCODER = (5, 6, 7), (32, 64, 128, 256, 512)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def moving_network(name, **options):
    """Untrained, but with a field that is far from zero."""
    network = build_network(name, **options).eval()
    for module in network.modules():
        if isinstance(module, Head):
            torch.nn.init.normal_(module.weight, std=0.1)
    return network


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: build_network("voxelmorph", size="full"), 300_547),
        (lambda: build_network("transmorph", size="full"), 46_771_251),
        (lambda: TransMorph(6, (2, 2, 4, 2), (2, 2, 4, 4), WINDOW), 244_527),
        (lambda: TransMorph(48, (2, 2, 4, 2), (4, 4, 4, 4), WINDOW), 11_757_195),
        (lambda: TransMorph(128, (2, 2, 12, 2), (4, 4, 8, 16), WINDOW), 108_343_907),
        (lambda: build_network("hvit", size="full"), 29_274_371),
        (lambda: HViT(ENCODER, 128, 32), 21_217_091),
        (lambda: HViT(ENCODER, 64, 32), 16_014_595),
    ],
)
def test_the_published_parameter_counts(build, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build().parameters()) == count


def test_the_weights_of_stored_models_still_have_their_places():
    with torch.device("meta"):
        states = [build_network(name, size=size).state_dict() for name in NAMES for size in ("small", "full")]
    shapes = repr([sorted((name, *tensor.shape) for name, tensor in state.items()) for state in states])
    assert hashlib.sha256(shapes.encode()).hexdigest()[:16] == "657688a75cd41f3c"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("size", "shape"), [("small", (4, 37, 45)), ("small", (5, 4, 6)), ("full", (9, 33, 17))])
def test_any_size_starts_from_almost_no_motion(name, size, shape):
    with torch.no_grad():
        field = build_network(name, size=size)(*torch.rand(2, 1, 1, *shape))
    assert field.shape == (1, 3, *shape)
    assert 0 < field.abs().max() < 0.1


@pytest.mark.parametrize("name", NAMES)
def test_pairs_in_a_batch_do_not_mix_and_half_precision_is_close(name):
    network, (moving, fixed) = moving_network(name, fold_free=False), torch.rand(2, 2, 1, 10, 13, 18)
    with torch.no_grad():
        alone = network(moving[1:], fixed[1:])
        assert_close(network(moving, fixed)[1:], alone, atol=2e-3 * alone.std(), rtol=0)
        with torch.autocast("cpu", torch.bfloat16):
            # Of one small volume, torch would convolve very slowly.
            half = network(moving, fixed)[1:]
    assert half.dtype == torch.float32
    assert (half - alone).std() < 0.2 * alone.std()


@pytest.mark.parametrize("name", NAMES)
def test_checkpointing_keeps_every_gradient_and_the_memory_estimate_holds(name):
    network, pair, gradients = moving_network(name).train(), torch.rand(2, 1, 1, 48, 48, 48), []
    for recompute, estimate in enumerate(KEPT_BYTES[name, "small"]):
        kept = {}

        def keep(tensor, kept=kept):
            kept[tensor.data_ptr() if not tensor.is_mkldnn else id(tensor)] = tensor
            return tensor

        network.recompute_activations(bool(recompute))
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            field = network(*pair)
        assert 0.15 < sum(own.numel() * own.element_size() for own in kept.values()) / 48**3 / estimate < 1.2
        gradients.append(torch.autograd.grad(field.square().mean(), list(network.parameters())))
    assert_close(*gradients)


@pytest.mark.parametrize("name", NAMES)
def test_integration_takes_out_most_folds(name):
    network, pair, folded = moving_network(name), torch.rand(2, 1, 1, 32, 32, 32), []
    with torch.no_grad():
        network.fold_free = False
        while (jacobian(network(*pair)) <= 0).float().mean() < 0.02:
            for head in (module for module in network.modules() if isinstance(module, Head)):
                head.weight *= 1.5
        for network.fold_free in (False, True):
            folded.append((jacobian(network(*pair)) <= 0).sum())
    assert folded[1] < folded[0] / 2


def test_the_quick_convolution_is_torchs():
    layer, image = Convolution(3, 4, 3, 2), torch.rand(1, 3, 7, 8, 9, requires_grad=True)
    results = layer(image), torch.nn.functional.conv3d(image, layer.weight, layer.bias, 2, 1)
    assert_close(*((own, *torch.autograd.grad(own.square().sum(), [image, layer.weight])) for own in results))


@pytest.mark.parametrize("shifted", [False, True])
def test_a_swin_block_agrees_with_attention_over_all_voxels_under_a_mask(shifted):
    window, shape = torch.tensor([2, 3, 4]), (4, 3, 8)
    block, stack = _SwinBlock(4, 2, window.tolist(), shifted, 0), torch.randn(1, 4, *shape)
    torch.nn.init.normal_(block.position_bias)
    places, tokens = torch.tensor([*itertools.product(*map(range, shape))]), stack[0].flatten(1).T
    cells = (places - shifted * (window // 2)) // window
    offsets = (places[:, None] - places + window - 1).clamp(0 * window, 2 * window - 2)
    bias = block.position_bias.view(2, 3, 5, 7)[:, *offsets.unbind(-1)]
    bias = bias.masked_fill((cells[:, None] != cells).any(-1), -torch.inf)
    parts = block.split(block.norm(tokens)).view(-1, 3, 2, 2).permute(1, 2, 0, 3)
    tokens = tokens + block.join(
        torch.nn.functional.scaled_dot_product_attention(*parts, bias).transpose(0, 1).flatten(1)
    )
    assert_close(block(stack)[0].flatten(1).T, tokens + block.perceptron(tokens))


def test_cross_attention_asks_the_coarse_window_that_covers_the_fine_one():
    layer, fine, coarse = _CrossLayer(4, 2, 2), torch.randn(1, 4, 4, 4, 16), torch.randn(1, 4, 2, 2, 8)
    coarse.requires_grad_()
    reach = torch.autograd.grad(layer(fine, coarse)[..., 8:10].sum(), coarse)[0].abs().sum((0, 1, 2, 3))
    # Voxels 4 and 5, and one more on each side through the embedding.
    assert reach.nonzero().flatten().tolist() == [3, 4, 5, 6]
