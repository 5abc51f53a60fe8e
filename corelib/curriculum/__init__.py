"""Registration networks, and a curriculum that plugs into any training loop. It needs the extra `learn`."""

# First, because it says how to install torch.
import corelib.training  # noqa: F401

# isort: split
from corelib.curriculum.evaluation import PairScore
from corelib.curriculum.losses import diffusion, local_correlation
from corelib.curriculum.model import Model, load
from corelib.curriculum.networks import build_network
from corelib.curriculum.plugin import Curriculum
from corelib.curriculum.trainer import Training, train
from corelib.curriculum.warping import warp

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
