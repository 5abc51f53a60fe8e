"""Optimising a network's field for the pair at hand."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from corelib.curriculum.filters import blurred, enlarged, local_mean
from corelib.learned.losses import diffusion, local_correlation
from corelib.learned.preprocessing import Pair
from corelib.learned.warping import jacobian, sampled
from corelib.progress import Progress
from corelib.settings.networks import NetworkTraining

NONE, INTENSITIES, LABELS = "none", "intensities", "labels"

_CORRELATION_WEIGHT = 0.5
_CORRELATION_WINDOW = 5
_SHADING_WINDOW = 21
_SMOOTHNESS = 0.3
_STIFFENS_BELOW = 0.3
_STIFFENING = 10.0
_LEAST_BELIEF = 0.02


@dataclass(frozen=True)
class Refinement:
    """With `halved`, the correction has a node for every other voxel, and `sigma_voxels` counts those."""

    intensity_weight: float
    label_weight: float
    steps: int
    rate_voxels: float
    sigma_voxels: float
    halved: bool = False
    momentum: float = 0.8


# Stored models name one of these, so none may change.
REFINEMENTS = {
    INTENSITIES: Refinement(1, 0, 40, 0.7, 1.3, momentum=0.9),
    LABELS: Refinement(0, 20, 30, 0.5, 0.7),
    # A few smooth structures bear this. Many small ones would be torn.
    "close": Refinement(0, 200, 30, 0.5, 0.7),
    "both": Refinement(1, 2, 20, 0.5, 0.5, halved=True),
}


def refinements_for(*, has_labeller: bool) -> list[str]:
    return [kind for kind, own in REFINEMENTS.items() if bool(own.label_weight) == has_labeller]


def unmeasured_refinement(settings: NetworkTraining) -> str:
    """Intensities alone can undo what labels taught."""
    if settings.labeller_steps:
        return LABELS
    return NONE if settings.dice_weight else INTENSITIES


def refined(
    pair: Pair, field: Tensor, kind: Refinement, beliefs: tuple[Tensor, Tensor] | None, progress: Progress
) -> Tensor:
    """Adam on a blurred correction, with a penalty on coming near to a fold. `beliefs` lie on each scan's own grid."""
    terms = [(kind.intensity_weight, _intensity_mismatch(pair))] if kind.intensity_weight else []
    terms += [(kind.label_weight, _label_mismatch(pair, *beliefs))] if beliefs else []
    scale = 1 + kind.halved
    nodes = functional.avg_pool3d(field, [min(scale, side) for side in field.shape[2:]], ceil_mode=True)

    def corrected(change: Tensor) -> Tensor:
        return field + (enlarged(change, field.shape[2:]) if kind.halved else change)

    with torch.enable_grad():
        correction = torch.zeros_like(nodes, requires_grad=True)
        # The loss is a mean over voxels, so its gradients are far below Adam's usual floor in a large image.
        optimiser = torch.optim.Adam([correction], betas=(kind.momentum, 0.999), eps=1e-4 / field.numel())
        for step in range(kind.steps):
            progress(step / kind.steps, "Refining")
            change = blurred(correction, kind.sigma_voxels)
            moved, on_nodes = corrected(change), (nodes + change) / scale
            mismatch = sum(weight * term(moved) for weight, term in terms)
            squeezing = (_STIFFENS_BELOW - jacobian(on_nodes)).relu().square().mean()
            optimiser.zero_grad()
            (mismatch + _SMOOTHNESS * diffusion(on_nodes) + _STIFFENING * squeezing).backward()
            optimiser.param_groups[0]["lr"] = kind.rate_voxels * min(1, 2 * (1 - step / kind.steps))
            optimiser.step()
    return corrected(blurred(correction.detach(), kind.sigma_voxels))


def _intensity_mismatch(pair: Pair) -> Callable[[Tensor], Tensor]:
    wanted = _unshaded(pair.fixed, pair.usable)

    def mismatch(field: Tensor) -> Tensor:
        warped, usable = pair.warped(field)
        # Correlation matches any edge to any other. The difference tells which tissues meet there.
        difference = ((_unshaded(warped, pair.usable) - wanted).square() + 0.01).sqrt()
        correlation = local_correlation(warped, pair.fixed, window=_CORRELATION_WINDOW)
        return ((difference - _CORRELATION_WEIGHT * correlation) * usable).mean()

    return mismatch


def _label_mismatch(pair: Pair, fixed: Tensor, moving: Tensor) -> Callable[[Tensor], Tensor]:
    """Only the voxels near a label are looked at."""
    is_near = local_mean(fixed.abs().sum(1, keepdim=True), 5) > _LEAST_BELIEF
    near = (is_near & (pair.usable > 0.5)).flatten().nonzero()[:, 0]
    wanted = fixed.flatten(2)[..., near, None, None]

    def mismatch(field: Tensor) -> Tensor:
        places = pair.places(field).flatten(2).index_select(2, near)
        return (sampled(moving, places[..., None, None]) - wanted).square().sum() / pair.fixed.numel()

    return mismatch


def _unshaded(image: Tensor, usable: Tensor) -> Tensor:
    """Without its slow changes of brightness, and with a spread of 1 where it is compared."""
    detail = image - local_mean(image, _SHADING_WINDOW)
    return detail * ((detail.square() * usable).sum() / usable.sum().clamp(min=1) + 1e-8).rsqrt()
