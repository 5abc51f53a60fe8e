"""How much memory the networks need."""

import math

from corelib.geometry import Grid
from corelib.settings.networks import NetworkTraining

# For each voxel, the bytes that autograd keeps in a training step: all activations, and with checkpointing.
KEPT_BYTES = {
    ("pyramid", "small"): (340, 160),
    ("pyramid", "full"): (700, 220),
    ("voxelmorph", "small"): (220, 170),
    ("voxelmorph", "full"): (720, 460),
    ("transmorph", "small"): (260, 140),
    ("transmorph", "full"): (1750, 470),
    ("hvit", "small"): (800, 200),
    ("hvit", "full"): (7700, 870),
}
_REFINING_BYTES = 300


def training_bytes(settings: NetworkTraining, grid: Grid) -> float:
    """What is kept, and a share of it again for the gradients of the largest block."""
    kept = KEPT_BYTES[settings.network, settings.size]
    return (kept[settings.activation_checkpointing] + 0.4 * kept[0]) * math.prod(grid.shape)


def registering_bytes(settings: NetworkTraining, grid: Grid) -> float:
    return max(0.4 * KEPT_BYTES[settings.network, settings.size][0], _REFINING_BYTES) * math.prod(grid.shape)
