"""Optimising a network's field for the pair at hand."""

import torch
from torch import Tensor

from corelib.curriculum.filters import blurred, local_mean
from corelib.learned.losses import diffusion, local_correlation
from corelib.learned.preprocessing import Pair
from corelib.learned.warping import jacobian
from corelib.progress import Progress

_STEPS = 40
_RATE_VOXELS = 0.7
_SIGMA_VOXELS = 1.3
_CORRELATION_WEIGHT = 0.5
_CORRELATION_WINDOW = 5
_SHADING_WINDOW = 21
_SMOOTHNESS = 0.3
_STIFFENS_BELOW = 0.3
_STIFFENING = 10.0


def refined(pair: Pair, field: Tensor, progress: Progress) -> Tensor:
    """Adam on a blurred correction, with a penalty on coming near to a fold."""
    with torch.enable_grad():
        correction, wanted = torch.zeros_like(field, requires_grad=True), _unshaded(pair.fixed, pair.usable)
        # The loss is a mean over voxels, so its gradients are far below Adam's usual floor in a large image.
        optimiser = torch.optim.Adam([correction], eps=1e-4 / field.numel())
        for step in range(_STEPS):
            progress(step / _STEPS, "Refining")
            corrected = field + blurred(correction, _SIGMA_VOXELS)
            warped, usable = pair.warped(corrected)
            # Correlation matches any edge to any other. The difference tells which tissues meet there.
            difference = ((_unshaded(warped, pair.usable) - wanted).square() + 0.01).sqrt()
            correlation = local_correlation(warped, pair.fixed, window=_CORRELATION_WINDOW)
            mismatch = ((difference - _CORRELATION_WEIGHT * correlation) * usable).mean()
            squeezing = (_STIFFENS_BELOW - jacobian(corrected)).relu().square().mean()
            optimiser.zero_grad()
            (mismatch + _SMOOTHNESS * diffusion(corrected) + _STIFFENING * squeezing).backward()
            optimiser.param_groups[0]["lr"] = _RATE_VOXELS * min(1, 2 * (1 - step / _STEPS))
            optimiser.step()
    return field + blurred(correction.detach(), _SIGMA_VOXELS)


def _unshaded(image: Tensor, usable: Tensor) -> Tensor:
    """Without its slow changes of brightness, and with a spread of 1 where it is compared."""
    detail = image - local_mean(image, _SHADING_WINDOW)
    return detail * ((detail.square() * usable).sum() / usable.sum().clamp(min=1) + 1e-8).rsqrt()
