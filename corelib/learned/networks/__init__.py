"""The registration networks, by name."""

from collections.abc import Callable
from functools import partial

from corelib.learned.networks.hvit import HViT
from corelib.learned.networks.parts import Network
from corelib.learned.networks.pyramid import Pyramid
from corelib.learned.networks.transmorph import TransMorph
from corelib.learned.networks.voxelmorph import VoxelMorph
from corelib.settings.checking import checked
from corelib.settings.networks import NetworkTraining

__all__ = ["Network", "build_network"]

# Stored models name one of these, so none may change.
_ARCHITECTURES: dict[tuple[str, str], Callable[[], Network]] = {
    ("pyramid", "small"): partial(Pyramid, (16, 32, 32), (2, 1, 1, 0)),
    ("pyramid", "full"): partial(Pyramid, (32, 48, 64, 64), (3, 2, 1, 1, 0, 0)),
    ("voxelmorph", "small"): partial(VoxelMorph, (16, 32, 32, 32), 32, (32, 16), ()),
    ("voxelmorph", "full"): partial(VoxelMorph, (16, 32, 32, 32), 32, (32, 32), (16, 16)),
    ("transmorph", "small"): partial(
        TransMorph, 16, (2, 2, 2, 2), (2, 2, 4, 4), (3, 3, 3), most_skipping=0, half_size=True
    ),
    ("transmorph", "full"): partial(TransMorph, 96, (2, 2, 4, 2), (4, 4, 8, 8), (5, 6, 7)),
    ("hvit", "small"): partial(HViT, (4, 16, 32, 32, 32), 16, 2),
    ("hvit", "full"): partial(HViT, (32, 64, 128, 256, 512), 192, 32),
}


@checked
def build_network(
    name: str, *, size: str = NetworkTraining.size, fold_free: bool = NetworkTraining.fold_free
) -> Network:
    """An untrained network. With `fold_free`, it predicts a velocity and returns the integral.

    >>> import torch
    >>> moving, fixed = torch.rand(2, 1, 1, 9, 20, 13)
    >>> build_network("voxelmorph")(moving, fixed).shape
    torch.Size([1, 3, 9, 20, 13])
    """
    settings = NetworkTraining(network=name, size=size, fold_free=fold_free)
    network = _ARCHITECTURES[settings.network, settings.size]()
    network.fold_free = settings.fold_free
    return network
