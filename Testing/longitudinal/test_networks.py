from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from corelib.longitudinal import PaIRNet, maps
from corelib.longitudinal.model import scores_of


@pytest.mark.parametrize(("channels", "count"), [(3, 11_177_024), (1, 11_170_752)])
def test_resnet18_has_the_papers_parameters(channels, count):
    assert sum(weights.numel() for weights in PaIRNet(backbone="resnet18", channels=channels).parameters()) == count


@cache
def built(backbone, dimensions):
    torch.manual_seed(0)
    return PaIRNet(backbone=backbone, dimensions=dimensions).eval()


@pytest.fixture(scope="module", autouse=True)
def _freed():
    yield
    built.cache_clear()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from(["small", "resnet18"]), st.integers(2, 3), st.integers(8, 21), st.integers(0, 99))
@torch.no_grad()
def test_reflexive_antisymmetric_and_transitive(backbone, dimensions, side, seed):
    network = built(backbone, dimensions)
    torch.manual_seed(seed)
    a, b, c = torch.rand(3, 2, 1, *[side] * dimensions)
    assert (network(a, a).tolist(), network(a, b).tolist()) == ([0, 0], (-network(b, a)).tolist())
    assert network(a, b).abs().min() > 0
    assert torch.allclose(network(a, b) + network(b, c), network(a, c), atol=1e-5)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("backbone", "shape"), [("small", (32, 40)), ("small", (16, 20, 24)), ("resnet18", (64, 96))])
@torch.no_grad()
def test_evidence_lies_where_its_cause_does_and_adds_up_to_the_change_in_score(backbone, shape, flip):
    torch.manual_seed(0)
    network, other = PaIRNet(backbone=backbone, dimensions=len(shape)).eval(), torch.rand(1, *shape)
    view = other.clone()
    view[..., 3:12, 4:14] += 1
    found = maps.evidence([network], view.numpy(), other.numpy(), flip=flip)
    first, second = scores_of(network, torch.stack([view, other]), flip=flip)
    assert (found[(view == other)[0]].any(), found.sum()) == (False, pytest.approx(first - second, rel=0.2))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_network_has_a_channel_that_answers_to_a_bright_lesion_alone(dimensions, seed):
    distance = torch.stack(torch.meshgrid([torch.arange(40.0) - 20] * dimensions, indexing="ij")).norm(dim=0)
    image = (distance < 18) + 0.4 * (distance < 5)
    torch.manual_seed(seed)
    channels = PaIRNet(dimensions=dimensions).backbone[:3](image[None, None])[0].detach()
    assert ((channels[:, distance < 3].amin(1) > 0) & (channels[:, distance > 7].amax(1) == 0)).any()
