"""Nuisance that is drawn for each image by itself, so that it says nothing about time."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from corelib.settings.comparison import ComparisonTraining


def disturbed(images: Tensor, subjects: Tensor, settings: ComparisonTraining) -> Tensor:
    """`subjects` numbers each image's subject from 0. A subject is mirrored as a whole."""
    count, dimensions, device = len(images), images.ndim - 2, images.device

    def drawn(most: float, *shape: int) -> Tensor:
        return (torch.rand(count, *shape, device=device) * 2 - 1) * most

    angles = drawn(math.radians(settings.rotation_degrees), dimensions, dimensions).triu(1)
    linear = torch.linalg.matrix_exp(angles - angles.mT) * drawn(math.log1p(settings.zoom), 1, 1).exp()
    if settings.flip:
        linear[:, :, 0] *= drawn(1, 1).sign()[subjects]
    # The sampling grid runs from -1 to 1 along each side, whatever its length.
    sides = torch.tensor(images.shape[:1:-1], device=device)
    motion = torch.cat([linear * sides / sides[:, None], drawn(2 * settings.shift, dimensions, 1)], 2)
    grid = functional.affine_grid(motion, list(images.shape), align_corners=False)
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    each, amount = [1] * (dimensions + 1), settings.contrast
    images = images.sign() * images.abs() ** drawn(amount, *each).exp()
    gains = drawn(amount / 2, images.shape[1], *each[1:]).exp()
    return images * gains + drawn(amount / 4, *each) + torch.randn_like(images) * drawn(settings.noise, *each)
