"""A curriculum that plugs into any training loop, and the registration networks. It needs the extra `learn`."""

from typing import TYPE_CHECKING

# First, because it says how to install torch.
import corelib.training  # noqa: F401
from corelib.curriculum.plugin import Curriculum
from corelib.lazy import lazy_names

if TYPE_CHECKING:
    from corelib.learned.evaluation import PairScore
    from corelib.learned.losses import diffusion, local_correlation
    from corelib.learned.model import Model, load
    from corelib.learned.networks import build_network
    from corelib.learned.trainer import Training, train
    from corelib.learned.warping import warp

__all__ = [
    "Curriculum",
    "Model",
    "PairScore",
    "Training",
    "build_network",
    "diffusion",
    "load",
    "local_correlation",
    "train",
    "warp",
]

# They import the plug-in.
__getattr__ = lazy_names(
    __name__,
    {
        "learned.evaluation": "PairScore",
        "learned.losses": "diffusion local_correlation",
        "learned.model": "Model load",
        "learned.networks": "build_network",
        "learned.trainer": "Training train",
        "learned.warping": "warp",
    },
)


def __dir__() -> list[str]:
    return list(__all__)
