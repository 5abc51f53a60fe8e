"""What a pair must meet before any work is done on it."""

import math

import numpy as np

from corelib.errors import ChronoRegError
from corelib.flow import working_bytes
from corelib.geometry import Grid, Volume
from corelib.geometry.grid import grid_in_3d
from corelib.geometry.regridding import long_axes
from corelib.kernels import Kernels
from corelib.memory import free_host_bytes, require_memory
from corelib.settings.flow import FlowParameters

# For each voxel of either image: the prepared scan. For each of the fixed one: the field and what is made of it.
_SCAN_BYTES = 16
_RESULT_BYTES = 48
_SIDE_BY_SIDE_BYTES = 400
_MOST_EXTENT_RATIO = 30


def check_volumes(fixed: object, moving: object, **masks: object) -> None:
    given = {"fixed": fixed, "moving": moving, **{name: mask for name, mask in masks.items() if mask is not None}}
    for name, value in given.items():
        if not isinstance(value, Volume):
            raise ChronoRegError(f"{name} must be a corelib.Volume, not {type(value).__name__}.", "See read_volume.")


def check_grids(fixed: Grid, moving: Grid) -> None:
    if fixed.ndim != moving.ndim:
        raise ChronoRegError(f"The fixed image is {fixed.ndim}D and the moving one {moving.ndim}D. They must match.")
    grids = {"fixed": grid_in_3d(fixed), "moving": grid_in_3d(moving)}
    for role, grid in grids.items():
        if sum(side >= 4 for side in grid.shape) < 2:
            raise ChronoRegError(f"The {role} image, of shape {grid.shape}, needs at least 4 voxels along two axes.")
    slices = {role: grid for role, grid in grids.items() if not long_axes(grid).all()}
    if len(slices) == 1:
        raise ChronoRegError(
            f"The {min(slices)} image is a single slice and the other a volume.", "For DICOM, give the series' folder."
        )
    if slices and abs(np.dot(*(grid.direction[:, ~long_axes(grid)][:, 0] for grid in slices.values()))) < 0.9999:
        raise ChronoRegError("The images are single slices that are not parallel.", "Save both as 2D images.")
    fixed_mm, moving_mm = (grid.extent_mm[long_axes(grid)].max() for grid in grids.values())
    if max(fixed_mm, moving_mm) > _MOST_EXTENT_RATIO * min(fixed_mm, moving_mm):
        raise ChronoRegError(
            f"The fixed image is {fixed_mm:.3g} mm long and the moving one {moving_mm:.3g} mm.",
            "Check the units of their spacing, or crop the larger.",
        )


def check_memory(kernels: Kernels, fixed: Grid, moving: Grid, parameters: FlowParameters) -> None:
    scans, result, working = _estimates(fixed, moving, parameters)
    needed = scans + max(result, working)
    if kernels.device == "cpu":
        require_memory(needed, kernels.free_bytes(), "This registration")
    else:
        require_memory(needed, kernels.free_bytes(), "This registration", "GPU memory")
        require_memory(scans + result, free_host_bytes(), "This registration")


def spare_bytes(kernels: Kernels, fixed: Grid, moving: Grid, parameters: FlowParameters) -> float:
    """What may be kept on the device only to save time."""
    return max(kernels.free_bytes() - sum(_estimates(fixed, moving, parameters)), 0) / 2


def has_room_beside(fixed: Grid, moving: Grid) -> bool:
    """Whether a result can be assessed and written while the pair is registered the other way."""
    return free_host_bytes() > _SIDE_BY_SIDE_BYTES * max(math.prod(fixed.shape), math.prod(moving.shape))


def _estimates(fixed: Grid, moving: Grid, parameters: FlowParameters) -> tuple[float, float, float]:
    fixed_voxels, moving_voxels = math.prod(fixed.shape), math.prod(moving.shape)
    working = working_bytes(grid_in_3d(fixed), grid_in_3d(moving), parameters)
    return _SCAN_BYTES * (fixed_voxels + moving_voxels), _RESULT_BYTES * fixed_voxels, working
