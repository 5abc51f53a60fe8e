"""Optimising a network's field for the pair at hand."""

import torch
from torch import Tensor

from corelib.curriculum.filters import blurred, enlarged
from corelib.curriculum.losses import diffusion, local_correlation
from corelib.curriculum.preprocessing import Pair
from corelib.curriculum.warping import jacobian
from corelib.progress import Progress

_STEPS = 40
_RATE_VOXELS = 0.4
_WINDOW = 5
_SMOOTHNESS = 0.5
_STIFFENS_BELOW = 0.3
_STIFFENING = 10.0


def refined(pair: Pair, field: Tensor, progress: Progress) -> Tensor:
    """Adam on a smooth correction at half the size, with a penalty on coming near to a fold."""
    shape = field.shape[2:]
    with torch.enable_grad():
        nodes = field.new_zeros(1, 3, *((side + 1) // 2 for side in shape), requires_grad=True)
        # The loss is a mean over voxels, so its gradients are far below Adam's usual floor in a large image.
        optimiser = torch.optim.Adam([nodes], eps=1e-4 / field.numel())
        for step in range(_STEPS):
            progress(step / _STEPS, "Refining")
            corrected = field + enlarged(blurred(nodes, 1.0), shape)
            warped, usable = pair.warped(corrected)
            similarity = (local_correlation(warped, pair.fixed, window=_WINDOW) * usable).mean()
            squeezing = (_STIFFENS_BELOW - jacobian(corrected)).relu().square().mean()
            optimiser.zero_grad()
            (_SMOOTHNESS * diffusion(corrected) + _STIFFENING * squeezing - similarity).backward()
            optimiser.param_groups[0]["lr"] = _RATE_VOXELS * min(1, 2 * (1 - step / _STEPS))
            optimiser.step()
    return field + enlarged(blurred(nodes.detach(), 1.0), shape)
