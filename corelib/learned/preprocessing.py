"""From scans as users have them to the pair of tensors that a network sees."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from corelib.alignment import Start, find_start
from corelib.errors import ChronoRegError
from corelib.geometry import Grid
from corelib.geometry.arrays import Doubles
from corelib.geometry.grid import axes_along_lps, centred_grid, respaced
from corelib.geometry.regridding import long_axes
from corelib.kernels import Stack, cpu_kernels
from corelib.learned.warping import sampled, voxel_indices
from corelib.preprocessing.prepared_image import PreparedImage

_FEWEST_VOXELS = 4
# Resampling for less than this would blur more than it matters.
_SAME_SPACING = 0.05


def dimensions(grid: Grid) -> int:
    """2 for a 2D image or a single slice, and 3 for a volume."""
    count = sum(side > 1 for side in grid.shape)
    if count < 2 or any(1 < side < _FEWEST_VOXELS for side in grid.shape):
        raise ChronoRegError(
            f"Networks register 2D images and volumes of at least {_FEWEST_VOXELS} voxels a side, "
            f"not the shape {grid.shape}."
        )
    return count


def upright(grid: Grid) -> Grid:
    """The same voxels, with the axes reordered and reversed to come nearest to L, P and S. A slice's normal is last."""
    order = axes_along_lps(grid)
    direction = grid.direction * np.where(grid.direction[np.argsort(order), range(3)] < 0, -1, 1)
    order.sort(key=lambda axis: grid.shape[2 - axis] == 1)
    direction = direction[:, order]
    return centred_grid(grid.centre_mm, grid.extent_mm[order], grid.spacing_mm[order], direction)


def network_grid(grid: Grid, spacing_mm: Doubles) -> Grid:
    """The grid on which a network with this spacing along L, P and S sees an image."""
    turned = upright(grid)
    stays = (abs(turned.spacing_mm / spacing_mm - 1) < _SAME_SPACING) | ~long_axes(turned)
    wanted = respaced(turned, np.where(stays, turned.spacing_mm, spacing_mm))
    if min(wanted.shape[-dimensions(grid) :]) < _FEWEST_VOXELS:
        raise ChronoRegError(
            f"The image is {sizes(turned.extent_mm)} mm, too small for the network's voxels of {sizes(spacing_mm)} mm.",
            "Check the units of its spacing.",
        )
    return wanted


def like_stored(seen: Grid, stored: Grid) -> Grid:
    """The voxels of `seen`, with the axes in the order and sense of `stored`."""
    order = abs(np.linalg.solve(seen.direction, stored.direction)).argmax(axis=0)
    return centred_grid(seen.centre_mm, seen.extent_mm[order], seen.spacing_mm[order], stored.direction)


def reordered(stack: Stack, source: Grid, target: Grid) -> Stack:
    """Between two orders of the same voxels."""
    return cpu_kernels().warp(stack, target.shape, np.round(source.world_to_index @ target.index_to_world))


def standardised(scan: PreparedImage, spacing_mm: Doubles) -> PreparedImage:
    grid = network_grid(scan.grid, spacing_mm)
    scan = scan.on(cpu_kernels(), like_stored(grid, scan.grid))
    return PreparedImage(grid, *(None if layer is None else reordered(layer, scan.grid, grid) for layer in scan.layers))


def network_start(fixed: PreparedImage, moving: PreparedImage, init: str) -> Start:
    """Patients differ in size, so where auto moves the image at all, it does so affinely."""
    return find_start(fixed, moving, init, auto_affine=True, search=False)


def usual_spacing(grids: list[Grid], most_voxels: int) -> Doubles:
    """The median along L, P and S, with the finer axes coarsened until the median image has at most so many voxels."""
    spacing = np.median([upright(grid).spacing_mm for grid in grids], axis=0)
    along = spacing[: dimensions(grids[0])]
    volume = np.median([math.prod(grid.extent_mm[long_axes(grid)]) for grid in grids])
    while volume / along.prod() > 1.05 * most_voxels:
        np.maximum(along, 1.02 * along.min(), out=along)
    return spacing.round(6)


@dataclass(frozen=True)
class Pair:
    """Tensors on the fixed scan's grid. `moving` has been aligned, and `usable` is 1 where both may be compared."""

    fixed: Tensor
    moving: Tensor
    usable: Tensor
    _fixed_usable: Tensor
    _source: Tensor
    _to_source: Tensor

    @classmethod
    def of(cls, fixed: PreparedImage, moving: PreparedImage, start: Doubles, device: torch.device) -> "Pair":
        target, source = _tensor(fixed, device), _tensor(moving, device)
        matrix = np.round(moving.grid.world_to_index @ start @ fixed.grid.index_to_world, 9)
        to_source = torch.tensor(matrix[[2, 1, 0]][:, [2, 1, 0, 3]], dtype=torch.float32, device=device)
        fixed_usable = target[:, 1:].prod(1, keepdim=True)
        aligned, usable = _seen(source, _mapped(to_source, voxel_indices(target)))
        return cls(target[:, :1], aligned, usable * fixed_usable, fixed_usable, source, to_source)

    @property
    def unaligned(self) -> Tensor:
        """The moving scan on its own grid."""
        return self._source[:, :1]

    def places(self, field: Tensor) -> Tensor:
        """Where the field and the start take each voxel, as indices of the moving scan."""
        return _mapped(self._to_source, voxel_indices(field) + field)

    def warped(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """The moving scan, interpolated only once, and where it may be compared."""
        values, usable = _seen(self._source, self.places(field))
        return values, usable * self._fixed_usable


def _tensor(scan: PreparedImage, device: torch.device) -> Tensor:
    """The intensities, then any masks."""
    return torch.from_numpy(np.concatenate([layer for layer in scan.layers if layer is not None]))[None].to(device)


def _mapped(matrix: Tensor, places: Tensor) -> Tensor:
    return (matrix[:, :3] @ places.flatten(2) + matrix[:, 3:]).reshape(places.shape)


def _seen(source: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    layers, usable = sampled(source, places), torch.ones_like(places[:, :1])
    for along, side in zip(places.detach().split(1, 1), source.shape[2:], strict=True):
        usable *= (along > -0.5) & (along < side - 0.5)
    return layers[:, :1], usable * layers[:, 1:].detach().prod(1, keepdim=True)


def sizes(values: Doubles) -> str:
    return " x ".join(f"{value:.3g}" for value in values)
