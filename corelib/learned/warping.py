"""Fields as tensors: (batch, 3, z, y, x), in voxels and in the order of the array's axes. A 2D image is one slice."""

import torch
from torch import Tensor
from torch.nn import functional

from corelib.settings.checking import checked


@checked
def warp(image: Tensor, field: Tensor) -> Tensor:
    """`image(p + field(p))`, by linear interpolation and in float32. Beyond the image, its faces continue.

    warped = warp(moving, network(moving, fixed))
    """
    return sampled(image, voxel_indices(field) + field)


def voxel_indices(like: Tensor) -> Tensor:
    """The place of each voxel of `like`, as (1, 3, z, y, x)."""
    lines = [torch.arange(side, dtype=torch.float32, device=like.device) for side in like.shape[2:]]
    return torch.stack(torch.meshgrid(lines, indexing="ij"))[None]


def sampled(image: Tensor, places: Tensor) -> Tensor:
    """The image at fractional voxel indices."""
    lines = [(2 * places[:, axis] + 1) / image.shape[2 + axis] - 1 for axis in (2, 1, 0)]
    return functional.grid_sample(image.float(), torch.stack(lines, -1), padding_mode="border", align_corners=False)


def composed(outer: Tensor, inner: Tensor) -> Tensor:
    """The field that moves a point by `inner`, and then by `outer`."""
    return inner + warp(outer, inner)


def integrated(velocity: Tensor, squarings: int = 5) -> Tensor:
    """Where a stationary velocity carries each voxel in unit time, by scaling and squaring."""
    field = velocity.float() / 2**squarings
    for _ in range(squarings):
        field = composed(field, field)
    return field


def jacobian(field: Tensor) -> Tensor:
    """By central differences, as (batch, z, y, x)."""
    along_z, along_y, along_x = slopes(voxel_indices(field) + field)
    if field.shape[2] == 1:
        return along_y[:, 1] * along_x[:, 2] - along_y[:, 2] * along_x[:, 1]
    return (torch.linalg.cross(along_z, along_y, dim=1) * along_x).sum(1)


def slopes(stack: Tensor) -> list[Tensor]:
    """Central differences along z, y and x. Across a slice they are 0."""
    return [
        torch.gradient(stack, dim=axis)[0] if stack.shape[axis] > 1 else torch.zeros_like(stack) for axis in (2, 3, 4)
    ]
