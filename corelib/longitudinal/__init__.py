"""PaIRNet, which learns to measure and locate change over time. It needs the extra `learn`."""

# First, because it says how to install torch.
import corelib.training  # noqa: F401

# isort: split
from corelib.longitudinal.comparing import Comparison, compare
from corelib.longitudinal.model import Model, load
from corelib.longitudinal.networks import PaIRNet
from corelib.longitudinal.trainer import Prediction, Training, train

__all__ = ["Comparison", "Model", "PaIRNet", "Prediction", "Training", "compare", "load", "train"]
