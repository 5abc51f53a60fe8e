import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from corelib.longitudinal import PaIRNet, maps


@pytest.mark.parametrize(("channels", "count"), [(3, 11_177_024), (1, 11_170_752)])
def test_resnet18_has_the_papers_parameters(channels, count):
    assert sum(weights.numel() for weights in PaIRNet(backbone="resnet18", channels=channels).parameters()) == count


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from(["small", "resnet18"]), st.integers(2, 3), st.integers(8, 21), st.integers(0, 99))
@torch.no_grad()
def test_reflexive_antisymmetric_and_transitive(backbone, dimensions, side, seed):
    torch.manual_seed(seed)
    network = PaIRNet(backbone=backbone, dimensions=dimensions).eval()
    a, b, c = torch.rand(3, 2, 1, *[side] * dimensions)
    assert (network(a, a).tolist(), network(a, b).tolist()) == ([0, 0], (-network(b, a)).tolist())
    assert network(a, b).abs().min() > 0
    assert torch.allclose(network(a, b) + network(b, c), network(a, c), atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "shape"), [("small", (32, 40)), ("small", (16, 20, 24)), ("resnet18", (160, 192))]
)
@torch.no_grad()
def test_evidence_lies_where_its_cause_does(backbone, shape):
    """With even, positive weights, the answer to one bright pixel is centred on it."""
    network, view = PaIRNet(backbone=backbone, dimensions=len(shape)).eval(), torch.zeros(1, *shape)
    for weights in network.parameters():
        weights.fill_(1 / weights[0].numel()) if weights.ndim > 1 else None
    view[(0, *(place := [side // 2 - 1 for side in shape]))] = 1
    found = torch.from_numpy(maps.evidence([network], view, flip=False))
    centre = [(found * index).sum() / found.sum() for index in torch.meshgrid(*map(torch.arange, shape), indexing="ij")]
    assert centre == pytest.approx(place, abs=network.stride / 7)
